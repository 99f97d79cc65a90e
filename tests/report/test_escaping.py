"""Users' text stays text. Real parsers read back what was written."""

import re

import pytest
from bs4 import BeautifulSoup
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bglm_cli.report import document as parts
from bglm_cli.report.html import html
from bglm_cli.report.latex import escaped, latex_table
from bglm_cli.report.markdown import markdown
from bglm_cli.report.prose.notation import Equation, Word

HOSTILE = [
    "<script>alert(1)</script>",
    "=1+1",
    "$x$",
    'a"; b',
    "[x](javascript:alert(1))",
    "![x](http://example.org/x.png)",
    "a | b",
    "*a* _b_ __c__ ~~d~~ `e` ```",
    "# 1. - &amp; \\",
    "1. first",
    "</style></title><img src=x>",
    "{{ 7 * 7 }}",
]
PNG_HEAD = bytes(16) + (100).to_bytes(4) * 2


def everywhere(text):
    """A document with the text in 15 places that show it."""
    blocks = [
        parts.Heading(text),
        parts.Paragraph(text),
        parts.Message("bad", "Label", text),
        parts.Facts([("label", text), (f"a{text}a", "value")]),
        parts.TableElement(
            f"a{text}a", [text, "b"], [False, False], [[parts.Cell(text), parts.Cell(text, "a/b.html")]]
        ),
        parts.Picture(text, text, "a b/c.png", PNG_HEAD),
        parts.Listing("Listing", text),
        parts.Equations([Equation(Word(text), "=", (Word("1"),))]),
    ]
    return parts.Document(text, text, {text: blocks})


def from_markdown(document):
    return BeautifulSoup(
        MarkdownIt().enable(["table", "strikethrough"]).render(markdown(document)), "html.parser"
    )


def from_html(document):
    page = BeautifulSoup(html(document), "html.parser")
    page.nav.decompose()
    return page.body


def assert_literal(parse, text):
    page, harmless = parse(everywhere(text)), parse(everywhere("WORD"))
    assert [tag.name for tag in page.find_all()] == [tag.name for tag in harmless.find_all()]
    assert page.get_text().replace("\xa0", " ") == harmless.get_text().replace("WORD", text)
    assert [link["href"] for link in page.find_all("a")] == ["a/b.html"]


@pytest.mark.parametrize("parse", [from_html, from_markdown])
@pytest.mark.parametrize("text", HOSTILE)
def test_hostile_text_adds_no_markup_and_loses_no_character(parse, text):
    assert_literal(parse, text)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("a1 .-+_*`~<>[]()!#&;|\\$=:/", min_size=1, max_size=8).filter(lambda t: t == t.strip()))
def test_any_punctuation_survives_markdown(text):
    assert_literal(from_markdown, text)


def test_markdown_leaves_ordinary_names_readable_and_shields_dollars():
    line = "sd_Subject__Days > 2 and x < 1 in [1, 2]"
    assert line in markdown(everywhere(line)).splitlines()
    assert r"\$x\$" in markdown(everywhere("$x$")).splitlines()


def test_control_characters_are_spelt_out():
    document = everywhere("a\u202eb\x1b")
    assert not re.search("[\u202e\x1b]", html(document).replace("<pre>", ""))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$x$", r"\$x\$"),
        ("b_a&b 5%", r"b\_a\&b 5\%"),
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("<script>", r"\textless{}script\textgreater{}"),
        ("a--b\n", r"a{-}{-}b\textbackslash{}n"),
        ("−1", "$-$1"),
    ],
)
def test_latex_escapes(text, expected):
    assert escaped(text) == expected


def test_a_latex_row_cannot_open_with_an_argument_of_the_row_before():
    grid = parts.TableElement(
        "", ["", "m"], [False, True], [[parts.Cell("[1]"), parts.Cell("2")]], "Note\n\\bad"
    )
    lines = latex_table(grid).splitlines()
    assert lines[1] == r"\begin{tabular}{lr}"
    assert r"{[}1{]} & 2 \\" in lines
