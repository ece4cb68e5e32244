import ast
import json
import os
import re
import shutil
import tempfile
import warnings
from dataclasses import dataclass
from html import unescape
from pathlib import Path

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from tpsbook import _display
from tpsbook._paths import BOOK
from tpsbook._publishing import notebooks, pages, report
from tpsbook.page import _table

SAMPLES = Path(__file__).resolve().parents[2] / "shared" / "samples"


def pytest_configure(config):
    # Kernels that share an IPython history complain in their output when it is locked.
    folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    config.add_cleanup(folder.cleanup)
    os.environ.update(IPYTHONDIR=folder.name, OPENBLAS_NUM_THREADS="1")


@pytest.fixture(scope="session")
def samples():
    """Public result files of other projects, which are kept beside the checkout, not in it."""
    if not SAMPLES.is_dir():
        pytest.skip("the folder of public sample files is not beside this checkout")
    return SAMPLES


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TPSBOOK_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@dataclass
class Written:
    """What a chapter showed and recorded."""

    outputs: list
    results: dict

    @property
    def charts(self):
        return [each[_display.CHART] for each in self.outputs if _display.CHART in each]

    @property
    def html(self):
        """The computed prose, tables, chart titles and captions."""
        html = MarkdownIt("commonmark").render(pages.bundles(self.outputs))
        return re.sub(r'<script type="application/json">.*?</script>', "", html)

    @property
    def text(self):
        inline = re.sub(r"</?(span|strong|em|code|a)\b[^>]*>", "", self.html)
        return " ".join(unescape(re.sub(r"<[^>]+>", " ", inline)).split())

    @property
    def answer(self):
        """The words of the short answer."""
        return Written([each for each in self.outputs if "tps-answer" in str(each)], {}).text

    def table(self, name):
        return pd.DataFrame(self.results["tables"][name])

    def save(self, path):
        path.write_bytes(report.standalone(f"# Test\n\n{pages.bundles(self.outputs)}"))
        return path


def showing_frames(source):
    """The source, with the frame that ends a cell shown as a kernel would show it."""
    cells = re.split(r"(?m)^(?=# %%)", source)
    for place, cell in enumerate(cells):
        if (body := ast.parse(cell).body) and isinstance(body[-1], ast.Expr):
            head = "\n".join(cell.splitlines()[: body[-1].lineno - 1])
            show = f"show_last({ast.unparse(body[-1])})"
            cells[place] = f"{head}\n{show}\n"
    return "".join(cells)


def show_last(value):
    if value is not None:
        _display.show(_table.shown_frame(value))


@pytest.fixture(scope="session")
def write_chapter(tmp_path_factory):
    """Run a chapter in this process, which is quicker than a kernel. Warnings are errors."""

    def write(name, edit=lambda source: source, **values):
        source = edit((BOOK / "chapters" / f"{name}.py").read_text("utf-8"))
        folder = tmp_path_factory.mktemp(name)
        with (
            pytest.MonkeyPatch.context() as patch,
            warnings.catch_warnings(action="error"),
            _display.captured() as outputs,
        ):
            patch.setattr("builtins.show_last", show_last, raising=False)
            patch.setenv(_display.RESULTS_VARIABLE, str(folder))
            notebooks.run_here(showing_frames(source), json.loads(json.dumps(values, default=str)))
        written = Written(outputs, json.loads((folder / "results.json").read_bytes()))
        assert not re.search(r"\b(nan|NaN|None|inf)\b|<NA>", written.text)
        return written

    return write


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("Chromium is not on PATH (on Debian: apt-get install chromium)")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def visit(browser):
    """Open a page and wait for its charts. A script error or an outside request fails the test."""
    faults, contexts = [], []

    def route(request):
        if request.request.url.startswith(("file:", "http://127.0.0.1:")):
            request.continue_()
        else:
            faults.append(f"outside request: {request.request.url}")
            request.abort()

    def open_page(address, width=1280, theme="light", touch=False):
        size = {"width": width, "height": 900}
        contexts.append(browser.new_context(viewport=size, color_scheme=theme, has_touch=touch))
        page = contexts[-1].new_page()
        page.set_default_timeout(45_000)
        page.route(re.compile("^https?:"), route)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.goto(address if isinstance(address, str) else address.as_uri())
        page.wait_for_selector("html[data-settled]", state="attached")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults


@pytest.fixture
def calculate():
    """Move a calculator's controls, by name. Returns the answer's row, with its words as `text`."""

    def move(page, **settings):
        for name, value in settings.items():
            control = page.locator(f'.tps-controls [name="{name}_input"]')
            if control.evaluate("node => node.tagName") == "SELECT":
                control.select_option(str(value))
            else:
                control.fill("" if value is None else str(value))
        page.evaluate("() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        result = page.locator(".tps-result")
        assert not re.search("null|undefined|NaN|Infinity", result.inner_text())
        return json.loads(result.get_attribute("data-values")) | {"text": result.inner_text()}

    return move
