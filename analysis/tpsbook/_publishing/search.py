"""A Sphinx extension that keeps what a reader cannot see, hidden code and TeX, out of search."""

from typing import Any

from docutils import nodes


def setup(app: Any) -> dict[str, bool]:
    app.connect("builder-inited", _index_what_is_seen)
    return {"parallel_read_safe": True}


def _index_what_is_seen(app: Any) -> None:
    index_page = app.builder.index_page

    def index_seen(name: str, page: nodes.document, title: str) -> None:
        page = page.deepcopy()
        is_notebook = "tps-code-toggle" in page.astext()
        for node in list(page.findall(nodes.Element)):
            code = isinstance(node, nodes.literal_block) and is_notebook
            if code or isinstance(node, nodes.math | nodes.math_block):
                node.parent.remove(node)
        index_page(name, page, title)

    app.builder.index_page = index_seen
