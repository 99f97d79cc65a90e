"""What each check's plot shows, as plain data: a list of panels for each group."""

from typing import Any

import numpy as np
from scipy import special

from bglm_cli.analysis.density import density_curve
from bglm_cli.analysis.ppcheck.loo_pit import kolmogorov_scale
from bglm_cli.analysis.ppcheck.probes import Probe
from bglm_cli.analysis.ppcheck.shapes import Frequencies
from bglm_cli.arrays import Array
from bglm_cli.families.outcome import RIGHT
from bglm_cli.posterior.prediction import spaced_draws

Panel = dict[str, Any]
Curve = tuple[Array, Array]
MOST_STEPS, MOST_POINTS, MOST_COMPLETIONS, MOST_SINGLES = 400, 2000, 5, 23


def probe_panels(probe: Probe) -> list[Panel]:
    spec, group = probe.check.spec, probe.check.title(probe.level)
    with np.errstate(all="ignore"):
        panels = _BUILDERS[spec.kind](probe)
    return [panel | {"title": ": ".join(filter(None, (group, panel.get("title"))))} for panel in panels]


def pit_panels(title: str, values: Array) -> list[Panel]:
    x = np.linspace(0, 1, 201)
    gaps = np.sort(values).searchsorted(x, "right") / len(values) - x
    return [
        {
            "title": title,
            "x": x,
            "y": gaps,
            "band": special.kolmogi(0.05) / kolmogorov_scale(len(values)),
        }
    ]


def _own(probe: Probe, values: Array) -> Array:
    return values[probe.members[probe.sample]]


def _data_sets(probe: Probe) -> list[tuple[Array, Array]]:
    """Weights are drawn by repeating rows in proportion to them."""
    if probe.sample.weights is None:
        return probe.kept
    totals = _own(probe, probe.sample.weights).cumsum()
    size = max(len(totals), 500)
    picks = totals.searchsorted((np.arange(size) + 0.5) / size * totals[-1])
    return [(y[picks], drawn[picks]) for y, drawn in probe.kept if len(y) == len(totals)]


def _steps(values: Array) -> Curve:
    ordered = np.sort(values)
    x = np.unique(np.append(ordered[spaced_draws(len(ordered), MOST_STEPS)], ordered[-1]))
    return np.append(x[0], x), np.append(0, ordered.searchsorted(x, "right") / len(ordered))


def kaplan_meier(times: Array, is_event: Array, weights: Array) -> Curve:
    """Rows censored at the time of an event were still at risk of it."""
    distinct, place = np.unique(times, return_inverse=True)
    at_risk = np.bincount(place, weights)[::-1].cumsum()[::-1]
    survival = np.cumprod(1 - np.bincount(place, weights * is_event) / at_risk)
    return np.append(distinct[0], distinct), np.append(1, survival)


def _overlay(probe: Probe) -> list[Panel]:
    sample, kind, sets = probe.sample, probe.check.spec.kind, _data_sets(probe)
    support = sample.submodel.response.family.support

    def curve(values: Array) -> Curve:
        if kind == "dens_overlay":
            return density_curve(values, support.lower, support.upper)
        x, share = _steps(values)
        return x, 1 - share if kind == "km_overlay" else share

    varies = sample.is_censored or len(probe.members) > 1
    observed = [curve(sets[i][0]) for i in spaced_draws(len(sets), MOST_COMPLETIONS if varies else 1)]
    panel: Panel = {"observed": observed, "replicated": [curve(drawn) for _, drawn in sets]}
    if kind == "km_overlay":
        outcome, times = sample.outcome, _own(probe, sample.outcome.y)
        lost = (
            np.zeros(len(times), bool)
            if outcome.censoring is None
            else _own(probe, outcome.censoring) == RIGHT
        )
        x, survival = kaplan_meier(
            times, ~lost, np.ones(len(times)) if sample.weights is None else _own(probe, sample.weights)
        )
        marks = np.unique(times[lost])
        marks = marks[spaced_draws(len(marks), MOST_STEPS)] if len(marks) else marks
        panel |= {"observed": [(x, survival)], "marks": (marks, survival[x.searchsorted(marks, "right") - 1])}
    return [panel]


def _singles(probe: Probe) -> list[tuple[Array, Array]]:
    spec = probe.check.spec
    return _data_sets(probe)[: min(spec.ndraws or 2, 3) if spec.group else MOST_SINGLES]


def _histograms(probe: Probe) -> list[Panel]:
    sets, is_error = _singles(probe), probe.check.spec.kind == "error_hist"
    named = {f"replicate {n}": y - drawn if is_error else drawn for n, (y, drawn) in enumerate(sets, 1)}
    named = named if is_error else {"data": sets[0][0], **named}
    low, high = np.quantile(np.concatenate(list(named.values())), [0.002, 0.998])
    edges = bin_edges(low, high, probe.sample.submodel.response.family.discrete, 24)
    return [
        {"title": name, "edges": edges, "counts": np.histogram(values, edges)[0], "is_data": name == "data"}
        for name, values in named.items()
    ]


def bin_edges(low: float, high: float, whole: bool, count: int) -> Array:
    if whole and max(abs(low), abs(high)) < 1e12:
        width = np.ceil((high - low + 1) / count)
        return np.arange(np.floor(low), np.ceil(high) + width + 1, width) - 0.5
    margin = 0.01 * (high - low) or 0.05 * abs(high) or 0.5
    return np.linspace(low - margin, high + margin, count + 1)


def _bands(draws: Array, interval: float) -> Panel:
    shares = {
        "low": (1 - interval) / 2,
        "quartile1": 0.25,
        "median": 0.5,
        "quartile3": 0.75,
        "high": (1 + interval) / 2,
    }
    return dict(zip(shares, np.quantile(draws, list(shares.values()), axis=0), strict=True))


def _profile(probe: Probe) -> list[Panel]:
    replicated = np.concatenate(probe.replicated)
    labels = probe.shape.labels if isinstance(probe.shape, Frequencies) else ()
    observed = np.concatenate(probe.observed).mean(axis=0)
    bands = _bands(replicated, probe.check.spec.interval)
    return [{"labels": labels, "observed": observed, "mean": replicated.mean(axis=0), **bands}]


def _statistics(probe: Probe) -> list[Panel]:
    observed, replicated = np.concatenate(probe.observed), np.concatenate(probe.replicated)
    finite = np.isfinite(observed + replicated).all(axis=1)
    if not finite.any():
        return []
    observed, replicated = observed[finite], replicated[finite]
    observed = observed if np.ptp(observed, axis=0).any() else observed[:1]
    if probe.check.spec.kind == "stat_2d":
        return [{"observed": observed[:MOST_POINTS].T, "replicated": replicated[:MOST_POINTS].T}]
    both = np.concatenate([observed, replicated])
    first, third = np.quantile(replicated, [0.25, 0.75])
    ends = np.quantile(observed, [0.005, 0.995])
    reach = 5 * (third - first) or np.inf  # a heavy tail would leave the bulk a single bar
    low, high = (
        min(max(replicated.min(), first - reach), ends[0]),
        max(min(replicated.max(), third + reach), ends[1]),
    )
    # A count or a share takes evenly spaced values, and bins that ignore that come out striped.
    step = np.diff(np.unique(both)).min(initial=np.inf)
    on_lattice = 0 < (high - low) / step < 400 and np.allclose(both / step, np.round(both / step), rtol=0)
    edges = (
        step * bin_edges(low / step, high / step, True, 40) if on_lattice else bin_edges(low, high, False, 40)
    )
    counts = [np.histogram(values, edges)[0] for values in (observed, replicated)]
    line = float(observed[0, 0]) if len(observed) == 1 else None
    return [{"edges": edges, "line": line, "observed": counts[0], "replicated": counts[1]}]


def _axis(probe: Probe) -> Array | None:
    column = probe.check.axis(probe.sample.fit.model)
    return None if column is None else _own(probe, column[probe.sample.positions])


def _scatter(probe: Probe) -> list[Panel]:
    sample, kind, axis = probe.sample, probe.check.spec.kind, _axis(probe)
    y = _own(probe, sample.outcome.y)
    shown = spaced_draws(len(y), MOST_POINTS)
    if kind == "error_scatter":
        pairs = [pair for pair in probe.kept if len(pair[0]) == len(y)][: len(_singles(probe))]
        return [
            {
                "title": f"replicate {n}",
                "x": (own if axis is None else axis)[shown],
                "y": (own - drawn)[shown],
            }
            for n, (own, drawn) in enumerate(pairs, 1)
        ]
    mean = probe.by_row[sample] / probe.counts[sample]
    x, height = mean if axis is None else axis, y if kind == "scatter_avg" else y - mean
    return [{"x": x[shown], "y": height[shown], "censored": _censored(probe)[shown]}]


def _censored(probe: Probe) -> Array:
    outcome = probe.sample.outcome
    return _own(probe, np.zeros(len(outcome), bool) if outcome.censoring is None else outcome.censoring != 0)


def _intervals(probe: Probe) -> list[Panel]:
    y, axis = _own(probe, probe.sample.outcome.y), _axis(probe)
    rows, bands = (
        probe.interval_rows(len(y)),
        _bands(np.concatenate(probe.replicated), probe.check.spec.interval),
    )
    x = bands["median"].argsort(kind="stable").argsort() + 1 if axis is None else axis[rows]
    return [{"x": x, "y": y[rows], "censored": _censored(probe)[rows], **bands}]


_BUILDERS = {
    **dict.fromkeys(("dens_overlay", "ecdf_overlay", "km_overlay"), _overlay),
    **dict.fromkeys(("hist", "error_hist"), _histograms),
    **dict.fromkeys(("bars", "rootogram", "calibration"), _profile),
    **dict.fromkeys(("stat", "stat_2d"), _statistics),
    **dict.fromkeys(("scatter_avg", "error_scatter", "error_scatter_avg"), _scatter),
    "intervals": _intervals,
}
