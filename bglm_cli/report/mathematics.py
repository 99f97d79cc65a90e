"""Notation as MathML, which browsers set with no script or font to fetch, and as plain text."""

from markupsafe import Markup

from bglm_cli.report.prose.notation import Equation, Indexed, Math, Symbol, Word
from bglm_cli.report.terminal import printable

_CLOSE_FITTING = "()[]^"


def mathml(math: Math) -> Markup:
    match math:
        case Symbol(text):
            # Slanted by the style sheet: MathML's own italics need a mathematical font.
            return Markup('<mtext class="symbol">{}</mtext>').format(text)
        case Word(text):
            return Markup("<mtext>{}</mtext>").format(printable(text).replace(" ", "\N{NO-BREAK SPACE}"))
        case Indexed(base, index):
            # With no depth, a descender in the base does not push the index down.
            return Markup('<msub><mpadded depth="0">{}</mpadded>{}</msub>').format(
                mathml(base), mathml(index)
            )
        case str() if math in _CLOSE_FITTING:
            return Markup('<mo stretchy="false" lspace="0" rspace="0">{}</mo>').format(math)
        case str():
            return Markup("<mo>{}</mo>").format(math)
    return Markup("<mrow>{}</mrow>").format(Markup().join(map(mathml, math)))


def plain(math: Math) -> str:
    match math:
        case Symbol(text) | Word(text):
            return printable(text)
        case Indexed(base, index):
            return f"{plain(base)}[{plain(index)}]"
        case str():
            return math if math in _CLOSE_FITTING else ", " if math == "," else f" {math} "
    return "".join(map(plain, math))


def plain_equation(equation: Equation, width: int = 100) -> str:
    start = f"{plain(equation.left)} {equation.relation.replace('∼', '~')} "
    first, *others = map(plain, equation.terms)
    lines = [start + first]
    for term in others:
        if len(lines[-1]) + len(term) + 3 > width:
            lines.append(" " * (len(start) - 3))
        lines[-1] += f" + {term}"
    return "\n".join(lines)
