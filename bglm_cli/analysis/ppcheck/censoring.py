"""Censoring replicates as the data were censored, so that like is compared with like.

How rows came to be censored is estimated from the data alone. Nothing is filled in from the model under test,
which would then be compared with itself.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.families.outcome import INTERVAL, LEFT, OBSERVED, RIGHT, Outcome

# From (S, N) complete values to the values that would be recorded, and their censoring codes.
Censor = Callable[[Array, np.random.Generator], tuple[Array, Array]]
_EM_STEPS, _MOST_REJECTIONS = 500, 200


def recorded_values(outcome: Outcome) -> Array:
    """Each row's value, its limit if it is censored, or the midpoint of its interval."""
    return outcome.y if outcome.y_upper is None else (outcome.y + outcome.y_upper) / 2


def is_current_status(outcome: Outcome) -> bool:
    """Whether each row was inspected once, and is known only to lie below or above that point."""
    return outcome.censoring is not None and set(np.unique(outcome.censoring)) == {LEFT, RIGHT}


def bin_tops(values: Array, count: int) -> Array:
    """The edges between up to `count` bins of about equal size. Equal values share a bin."""
    return np.unique(np.quantile(values, np.arange(1, count + 1) / count, method="inverted_cdf"))[:-1]


def current_status_cdf(times: Array, codes: Array, weights: Array | None) -> tuple[Array, Array]:
    """The mean time of each bin of inspections, and the (S, bins) shares found at or below their time."""
    bins = bin_tops(times, int(np.clip(len(times) // 30, 1, 10))).searchsorted(times)
    loads = np.eye(bins.max() + 1)[bins] * (1 if weights is None else weights[:, None])
    loads /= loads.sum(axis=0)
    return times @ loads, (codes == LEFT) @ loads


def kaplan_meier(
    times: Array, is_event: Array, weights: Array, entry: Array | None = None, fewest: float = 0
) -> tuple[Array, Array]:
    """The distinct times, and the share that survives each (Kaplan and Meier, 1958).

    A row is at risk after its `entry`, and still so when it is censored at the time of an event. Times with
    under `fewest` at risk are skipped, since they would swamp the rest (Lai and Ying, 1991).
    """
    distinct, place = np.unique(times, return_inverse=True)
    at_risk = np.bincount(place, weights)[::-1].cumsum()[::-1]
    if entry is not None:
        entry = np.minimum(np.nextafter(entry, np.inf), times)  # a row is at risk of its own event
        at_risk = at_risk - _weight_above(entry, weights, distinct)
    hazard = np.where(at_risk >= fewest, np.bincount(place, weights * is_event) / at_risk, 0)
    return distinct, np.cumprod(1 - hazard)


def estimate_censor(outcome: Outcome, weights: Array, strata: Sequence[Array]) -> Censor:
    """Learn how the data were censored, within strata of rows that may have been followed differently."""
    assert outcome.censoring is not None
    y, codes = outcome.y, outcome.censoring
    if is_current_status(outcome):
        return lambda values, _: (np.broadcast_to(y, values.shape), np.where(values > y, RIGHT, LEFT))
    if INTERVAL in codes:
        schedules = [_Inspections.of(outcome.take(rows), weights[rows]) for rows in strata]

        def inspect(values: Array, rng: np.random.Generator) -> tuple[Array, Array]:
            recorded, kinds = np.empty(values.shape), np.empty(values.shape, np.int8)
            for rows, schedule in zip(strata, schedules, strict=True):
                recorded[:, rows], kinds[:, rows] = schedule.record(values[:, rows], rng)
            return recorded, kinds

        return inspect
    # A lower limit is the upper limit of -y.
    exit_ = None if outcome.upper is None else -outcome.upper
    upper = _upper_limits(y, codes == RIGHT, outcome.lower, weights, strata, may_tie=True)
    lower = _upper_limits(-y, codes == LEFT, exit_, weights, strata, may_tie=False)

    def clip(values: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        low, high = -lower(len(values), rng), upper(len(values), rng)
        kinds = np.select([values > high, values <= low], [RIGHT, LEFT], OBSERVED).astype(np.int8)
        return np.clip(values, low, high), kinds

    return clip


def _weight_above(values: Array, weights: Array, points: Array) -> Array:
    order = np.argsort(values)
    return np.append(weights[order][::-1].cumsum()[::-1], 0)[values[order].searchsorted(points, "right")]


def _upper_limits(
    y: Array, is_censored: Array, entry: Array | None, weights: Array, strata: Sequence[Array], may_tie: bool
) -> Callable[[int, np.random.Generator], Array]:
    """A sampler of (S, N) ends of follow-up, by the conditional bootstrap (Davison and Hinkley, 1997, 3.5).

    A censored row keeps its own. Any other draws one from the Kaplan-Meier estimate of the censoring times
    of its stratum, given that it came after the event, or with it if they `may_tie`.
    """

    def hazards(rows: Array | slice) -> tuple[Array, Array]:
        own, cut, counts = y[rows], is_censored[rows], weights[rows]
        times, place = np.unique(own[cut], return_inverse=True)
        lost, staying = np.bincount(place, counts[cut]), _weight_above(own, counts, times)
        if entry is not None:
            staying = staying - _weight_above(entry[rows], counts, times)
        return times, -np.log(np.maximum(staying / (staying + lost), 1e-20))

    tables, pooled = [], hazards(slice(None))
    for rows in strata if is_censored.any() else ():
        later = pooled[0] > y[rows].max()  # after a stratum's last row, only the others can tell
        times, steps = (np.append(own, all_[later]) for own, all_ in zip(hazards(rows), pooled, strict=True))
        events, cumulative = rows[~is_censored[rows]], np.append(0, steps.cumsum())
        spent = cumulative[times.searchsorted(y[events], "left" if may_tie else "right")]
        tables.append((events, np.append(times, np.inf), cumulative[1:], spent))

    def draw(count: int, rng: np.random.Generator) -> Array:
        limits = np.tile(np.where(is_censored, y, np.inf), (count, 1))
        for events, times, cumulative, spent in tables:
            limits[:, events] = times[
                cumulative.searchsorted(spent + rng.exponential(size=(count, len(events))))
            ]
        return limits

    return draw


@dataclass(frozen=True, eq=False)
class _Inspections:
    """The windows (start, end] that rows were recorded in, in order of their starts.

    If values are coarsened at random (Heitjan and Rubin, 1991), any value in a window is recorded so with one
    chance: the window's share of the data, over its probability under Turnbull's (1976) estimate.
    """

    starts: Array
    ends: Array
    chances: Array
    has_exact_rows: bool

    @classmethod
    def of(cls, outcome: Outcome, weights: Array) -> "_Inspections":
        y, codes, shares = outcome.y, outcome.censoring, weights / weights.sum()
        starts = np.select([codes == LEFT, codes == OBSERVED], [-np.inf, np.nextafter(y, -np.inf)], y)
        ends = np.where(codes == RIGHT, np.inf, y if outcome.y_upper is None else outcome.y_upper)
        atoms = np.unique(ends)
        first, last = atoms.searchsorted([starts, ends], "right")
        masses = np.full(len(atoms), 1 / len(atoms))
        for _ in range(_EM_STEPS):
            below = np.append(0, masses.cumsum())
            chances = shares / (below[last] - below[first])
            masses *= (np.bincount(first, chances, len(below)) - np.bincount(last, chances)).cumsum()[:-1]
        order = np.array([row for row in np.argsort(starts) if codes is not None and codes[row]], dtype=int)
        return cls(starts[order], ends[order], chances[order], len(order) < len(y))

    def record(self, values: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        y, is_open = values.ravel(), np.isinf(self.ends)
        begun = self.starts.searchsorted(y)
        opened, closed = (np.append(0, (self.chances * own).cumsum()) for own in (is_open, ~is_open))
        ended = self.chances.sum() - _weight_above(self.ends, self.chances, np.nextafter(y, -np.inf))
        total = opened[begun] + closed[begun] - ended
        # With no exact rows, some window must be taken.
        luck = rng.random(len(y)) * np.maximum(total, self.has_exact_rows)
        windows = np.where(luck < opened[begun], opened.searchsorted(luck, "right") - 1, -1)
        # A closed window is found by rejection, among those from the first that reaches y to the last begun.
        pending = np.flatnonzero((windows < 0) & (luck < total) & (total - opened[begun] > 1e-9))
        reaching = np.maximum.accumulate(np.where(is_open, -np.inf, self.ends)).searchsorted(y)
        for _ in range(_MOST_REJECTIONS):
            tried = (
                closed.searchsorted(rng.uniform(closed[reaching[pending]], closed[begun[pending]]), "right")
                - 1
            )
            holds = self.ends[tried] >= y[pending]
            windows[pending[holds]], pending = tried[holds], pending[~holds]
            if not len(pending):
                break
        kinds = np.select([is_open, np.isinf(self.starts)], [RIGHT, LEFT], INTERVAL)
        with np.errstate(invalid="ignore"):
            shown = np.select(
                [kinds == RIGHT, kinds == LEFT], [self.starts, self.ends], (self.starts + self.ends) / 2
            )
        recorded = np.where(windows < 0, y, np.append(shown, 0)[windows])
        return recorded.reshape(values.shape), np.append(kinds, OBSERVED)[windows].reshape(values.shape)
