"""Each calculator against a fresh load of itself, and against the command that it prints."""

import random
import re
import shlex

import pytest

from tpsbook._core import parameters
from tpsbook._paths import BOOK
from tpsbook._publishing import pages, report

CHAPTERS = pytest.mark.parametrize("chapter", parameters.chapters())
FIGURE = re.compile(r"\d+(?:[.,]\d+)*")


@pytest.fixture
def calculator(chapter, tmp_path):
    """A page with nothing but the committed notebook's calculator."""
    page = pages.markdown((BOOK / "chapters" / f"{chapter}.ipynb").read_bytes(), {})
    figure = re.search('<figure class="tps-figure tps-calculator">.*?</figure>', page)[0]
    (path := tmp_path / "page.html").write_bytes(report.standalone(f"# Test\n\n{figure}"))
    return path


def menus(page):
    return page.evaluate("""() => Object.fromEntries([...document.querySelectorAll('select')]
        .map(menu => [menu.name.replace('_input', ''), [...menu.options].map(o => o.value)]))""")


@CHAPTERS
def test_each_control_alone_gives_an_answer_and_leaves_no_trace(calculator, visit, calculate):
    page = visit(calculator)
    fresh = calculate(page)
    for name, options in menus(page).items():
        first = page.input_value(f'[name="{name}_input"]')
        commands = {calculate(page, **{name: option})["command"] for option in options}
        assert len(commands) == len(options), name
        assert calculate(page, **{name: first}) == fresh
    page.get_by_role("button", name="Copy the command").click()
    assert page.evaluate("getSelection().toString()").split() == fresh["command"].split()


@CHAPTERS
def test_its_command_gives_its_answer(chapter, calculator, visit, calculate, write_chapter):
    page, draw = visit(calculator), random.Random(chapter)
    for _ in range(2):
        shown = calculate(page, **{name: draw.choice(each) for name, each in menus(page).items()})
        words = shlex.split(shown["command"])
        assert words[:3] == ["tpsbook", "run", chapter]
        written = write_chapter(chapter, **dict(each.split("=", 1) for each in words[4::2]))
        figures = set(FIGURE.findall(shown["answer"].split("\n")[0]))
        assert figures <= set(FIGURE.findall(written.answer)), (shown["answer"], written.answer)
