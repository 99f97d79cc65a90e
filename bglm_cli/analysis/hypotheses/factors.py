"""Odds and Bayes factors, and how people read them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from bglm_cli.posterior.estimate import Estimate

# Jeffreys's grades, in Lee and Wagenmakers's words.
_GRADES = ((100, "extreme"), (30, "very strong"), (10, "strong"), (3, "moderate"), (1, "anecdotal"))
SCALES = {"half": 0.5, "double": 2.0, "tenfold": 10.0}  # of the tested prior, for a point's other factors
Bound = Literal["", "_above", "_below"]  # the truth lies so of the value given; empty for an estimate
_SIGNS = {"": "", "_above": "> ", "_below": "< "}


@dataclass(frozen=True)
class Odds:
    """The posterior probability of an inequality and its odds, which are a bound when all draws agree."""

    probability: float
    log_odds: Estimate
    bound: Bound = ""

    @property
    def error(self) -> float | None:
        """The Monte Carlo error of the probability."""
        return None if self.bound else self.log_odds.error * self.probability * (1 - self.probability)

    @property
    def text(self) -> str:
        """The odds, as in `19.2` or `> 1,330`."""
        return f"{_SIGNS[self.bound]}{factor_text(self.log_odds.value)}"


@dataclass(frozen=True)
class BayesFactor:
    """The evidence for H1 against H0. `rescaled` has its log under the other SCALES of the prior."""

    log: Estimate
    method: str
    bound: Bound = ""
    prior_odds: float | None = None  # of an inequality
    rescaled: Mapping[str, Estimate] = field(default_factory=dict)

    @property
    def text(self) -> str:
        """As in `0.214` or `> 1,330`."""
        return f"{_SIGNS[self.bound]}{factor_text(self.log.value)}"

    @property
    def evidence(self) -> str | None:
        """Jeffreys's grade. A bound on the wrong side of 1 says nothing."""
        if not self.bound:
            return evidence_in_words(self.log.value, self.log.error)
        if not self.log.value or (self.log.value > 0) != (self.bound == "_above"):
            return None
        return f"at least {evidence_in_words(self.log.value, 0.0)}".replace("at least extreme", "extreme")


def factor_text(log_value: float | None) -> str | None:
    """A Bayes factor to three figures, however far it is beyond the range of a float."""
    if log_value is None:
        return None
    if -9 < log_value < 13:
        return f"{float(f'{math.exp(log_value):.3g}'):,g}"
    exponent = math.floor(log_value / math.log(10) + 1e-3)
    return f"{math.exp(log_value - exponent * math.log(10)):.2f}e{exponent:+d}"


def evidence_in_words(log_bf10: float, error: float, favoured: tuple[str, str] = ("H1", "H0")) -> str:
    """Jeffreys's grade of a Bayes factor, unless it is within two Monte Carlo errors of 1."""
    if abs(log_bf10) <= 2 * error:
        return "none either way"
    grade = next(word for least, word in _GRADES if abs(log_bf10) >= math.log(least))
    return f"{grade} for {favoured[log_bf10 < 0]}"
