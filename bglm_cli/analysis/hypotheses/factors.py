"""Bayes factors as people read them."""

import math

# Jeffreys's grades, in Lee and Wagenmakers's words.
_GRADES = ((100, "extreme"), (30, "very strong"), (10, "strong"), (3, "moderate"), (1, "anecdotal"))


def factor_text(log_value: float | None) -> str | None:
    """A Bayes factor to three figures, however far it is beyond the range of a float."""
    if log_value is None:
        return None
    if -9 < log_value < 13:
        return f"{float(f'{math.exp(log_value):.3g}'):,g}"
    exponent = math.floor(log_value / math.log(10) + 1e-3)
    return f"{math.exp(log_value - exponent * math.log(10)):.2f}e{exponent:+d}"


def evidence_in_words(log_bf10: float, error: float, favoured: tuple[str, str] = ("H1", "H0")) -> str:
    if abs(log_bf10) <= 2 * error:
        return "none either way"
    grade = next(word for least, word in _GRADES if abs(log_bf10) >= math.log(least))
    return f"{grade} for {favoured[log_bf10 < 0]}"
