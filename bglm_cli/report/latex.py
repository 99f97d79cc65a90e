"""Tables as LaTeX, which need only the booktabs package."""

from bglm_cli.report.document import TableElement
from bglm_cli.report.terminal import printable

_ESCAPES = str.maketrans(
    {mark: f"\\{mark}" for mark in "#$%&_{}"}
    # After a row's closing \\, a bracket or a star would be read as its argument.
    | {mark: f"{{{mark}}}" for mark in "[]*-`'"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "−": "$-$",
    }
)


def escaped(text: str) -> str:
    """Text that LaTeX sets as it stands."""
    return printable(text).translate(_ESCAPES)


def latex_table(grid: TableElement) -> str:
    """A tabular, to \\input within the paper's own table environment."""
    head, *body = (
        " & ".join(map(escaped, texts)) + r" \\"
        for texts in (grid.headings, *([cell.text for cell in row] for row in grid.rows))
    )
    alignment = "".join("r" if is_numeric else "l" for is_numeric in grid.is_numeric)
    comment = f"% {printable(grid.note)} Needs \\usepackage{{booktabs}}."
    lines = (comment, f"\\begin{{tabular}}{{{alignment}}}", r"\toprule", head, r"\midrule", *body)
    return "\n".join((*lines, r"\bottomrule", r"\end{tabular}", ""))
