import pytest

from bglm_cli.errors import InputError, Where
from bglm_cli.formula.deparse import deparse
from bglm_cli.formula.parser import MAX_DEPTH, parse
from bglm_cli.formula.syntax import Binary, Call, Name, Number, Text, Unary
from bglm_cli.formula.walk import variables, walk

WHERE = Where("spec.yaml", 7)


def bracketed(node):
    if isinstance(node, Binary):
        return f"({bracketed(node.left)} {node.operator} {bracketed(node.right)})"
    return f"({node.operator}{bracketed(node.operand)})" if isinstance(node, Unary) else deparse(node)


@pytest.mark.parametrize(
    ("text", "grouped"),
    [
        ("-a^b^c", "(-(a ^ (b ^ c)))"),
        ("a^-b * c", "((a ^ (-b)) * c)"),
        ("-a:b %in% c * d", "((((-a) : b) %in% c) * d)"),
        ("!a == b & c | d", "(((!(a == b)) & c) | d)"),
        ("y | w ~ a - b + c", "((y | w) ~ ((a - b) + c))"),
        ("a - b = 0 & c = 1", "(((a - b) = 0) & (c = 1))"),
        ("a < b < c", "((a < b) < c)"),
        ("x<-1", "(x < (-1))"),
        ("a +  # a remark\n b", "(a + b)"),
    ],
)
def test_precedence(text, grouped):
    assert bracketed(parse(text)) == grouped


def test_names_values_and_keywords():
    assert parse("f(Sepal.Length, größe, `a+b`, 2L, to = '#')") == Call(
        "f", (Name("Sepal.Length"), Name("größe"), Name("a+b"), Number(2)), (("to", Text("#")),)
    )
    assert deparse(parse("`TRUE` + `2nd`")) == "`TRUE` + `2nd`"


def test_every_node_knows_its_place():
    assert {node.where for node in walk(parse("y ~ -f(x, k = 'a') + (1 | TRUE)", WHERE))} == {WHERE}


def test_variables_come_once_and_in_order():
    assert variables(parse("b + log(a / b) + poly(T, 2, raw = F) + s(x, by = g)")) == (
        "b",
        "a",
        "T",
        "x",
        "g",
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the text ends"),
        ("y ~ x +", "the text ends at character 8"),
        ("y ~ (1 | g", r"Expected '\)'"),
        ("y ~ reaction time", "between backticks"),
        ("y ~ d$x", r"not data\$x"),
        ("g == “a”", "straight quotes"),
        ("g == 'a", "Close the quotation"),
        ("f(k = 1, k = 2)", "given twice"),
        ("f(x,)", "Expected a name or a value"),
        ("'\\q'", "Unknown escape"),
        ("x" * 100_001, "the limit is 100,000"),
        ("(" * 40_000 + "x" + ")" * 40_000, "Nesting passes the limit"),
        ("-" * 5000 + "x", "Nesting passes the limit"),
        ("x" + "+x" * MAX_DEPTH, "chain of operations"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_text_is_a_located_error(text, message):
    with pytest.raises(InputError, match=message) as caught:
        parse(text, WHERE)
    assert caught.value.where == WHERE
