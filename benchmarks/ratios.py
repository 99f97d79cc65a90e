"""bglm against the best peer, and against brms's posterior. A record is what run.py saves for one tool."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from benchmarks.timing import CAPPED, FINISHED

Record = Mapping[str, Any]

# The estimator's ceiling, S log10 S: no capped run could have had more.
MOST_EFFECTIVE_DRAWS = 4000 * math.log10(4000)
AGREEING_ERRORS = 4.5
OUTRUN = 2  # times brms's time; another peer is stopped there, and is not counted
_SOUND_RHAT, _SOUND_DIVERGENCES = 1.05, 40  # of 4,000 draws


@dataclass(frozen=True)
class Ratio:
    """How many times better bglm is."""

    value: float
    at_least: bool  # the best peer was stopped at the cap


def is_sound(record: Record) -> bool:
    """Whether a run mixed well enough for its posterior to be held against another."""
    return "rhat" in record and record["rhat"] <= _SOUND_RHAT and record["divergences"] <= _SOUND_DIVERGENCES


def rivals(peers: Mapping[str, Record]) -> list[Record]:
    """The peers that count: all, sound or not, but those that were stopped far behind brms."""
    brms = peers.get("brms", {}).get("warm", {})
    behind = OUTRUN * brms["seconds"] if brms.get("outcome") == FINISHED else math.inf
    return [
        peer
        for peer in peers.values()
        if peer["warm"]["outcome"] != CAPPED or peer["warm"]["seconds"] < behind
    ]


def time_ratio(ours: Record, peers: Iterable[Record]) -> Ratio | None:
    """From timings: the quickest peer's over bglm's."""
    best = min(filter(_counts, peers), key=lambda timing: timing["seconds"], default=None)
    if best is None or ours["outcome"] != FINISHED:
        return None
    return Ratio(best["seconds"] / ours["seconds"], best["outcome"] == CAPPED)


def rate_ratio(ours: Record, peers: Iterable[Record]) -> Ratio | None:
    """Effective draws a second: bglm's over the best peer's."""
    best = max((peer for peer in peers if _counts(peer["warm"])), key=_rate, default=None)
    if best is None or ours["warm"]["outcome"] != FINISHED:
        return None
    return Ratio(_rate(ours) / _rate(best), best["warm"]["outcome"] == CAPPED)


def geometric_mean(ratios: list[Ratio]) -> Ratio:
    value = math.exp(sum(math.log(ratio.value) for ratio in ratios) / len(ratios))
    return Ratio(value, any(ratio.at_least for ratio in ratios))


@dataclass(frozen=True)
class Agreement:
    missing: tuple[str, ...]  # brms's parameters that bglm lacks
    errors: float  # the largest gap between means, in Monte Carlo errors
    sds: float  # the largest gap between means, in posterior SDs
    spread: float  # the largest ratio of posterior SDs, either way

    @property
    def holds(self) -> bool:
        return not self.missing and self.errors < AGREEING_ERRORS and self.spread < 1.25


def agreement(ours: Record, brms: Record) -> Agreement:
    own = {_bare(name): row for name, row in ours["parameters"].items()}
    # The signs of a smooth's unpenalised coefficients are arbitrary.
    theirs = {name: row for name, row in brms["parameters"].items() if not name.startswith("bs_")}
    pairs = [(own[_bare(name)], row) for name, row in theirs.items() if _bare(name) in own]
    gaps = [
        (abs(a["mean"] - b["mean"]), math.hypot(_error(a), _error(b)), a["sd"], b["sd"]) for a, b in pairs
    ]
    return Agreement(
        missing=tuple(name for name in theirs if _bare(name) not in own),
        errors=max((gap / error for gap, error, _, _ in gaps), default=math.nan),
        sds=max((gap / sd for gap, _, _, sd in gaps), default=math.nan),
        spread=max((max(a / b, b / a) for _, _, a, b in gaps), default=math.nan),
    )


def _counts(timing: Record) -> bool:
    return timing["outcome"] in (FINISHED, CAPPED)


def _rate(record: Record) -> float:
    return record.get("ess", MOST_EFFECTIVE_DRAWS) / record["warm"]["seconds"]


def _error(row: Record) -> float:
    return row["sd"] / math.sqrt(row["ess_bulk"])


def _bare(name: str) -> str:
    """A name as brms would write it: a few signs as letters, and no other punctuation."""
    return re.sub(r"[^0-9A-Za-z]", "", name.translate(str.maketrans("^+-", "EPM")))
