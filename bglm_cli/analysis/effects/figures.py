"""Effects as plots: the first column along the axis, the next in colours, and the rest in panels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bglm_cli.analysis.effects.contrasts import MEASURE_NAMES
from bglm_cli.analysis.effects.estimand import Estimand
from bglm_cli.analysis.effects.grid import crossed, short_label
from bglm_cli.analysis.effects.plan import Plan, field_name
from bglm_cli.analysis.finding import Figure, Row
from bglm_cli.arrays import Array
from bglm_cli.errors import listing
from bglm_cli.posterior.fit import Fit
from bglm_cli.posterior.prediction import spaced_draws

CURVE_POINTS, CURVE_DRAWS, SPAGHETTI = 50, 2000, 100
CURVE_BUDGET = 30_000  # rows of the grid to spend on smoothness
MOST_PANELS, MOST_COLOURS, MOST_TICKS, MOST_INTERVALS, MOST_POINTS = 24, 7, 12, 60, 3000


def effect_figures(fit: Fit, plan: Plan, stem: str, meaning: str) -> Iterator[Figure]:
    estimand, grid, interval = plan.estimand, plan.estimand.grid, fit.model.spec.summary.interval
    levels = [*(level for level in (0.5, 0.8) if level < interval), interval]
    shared = {
        "levels": levels,
        "caption": f"The {meaning}.",
        "reference": 0 if estimand.effect.slopes else None,
    }
    ticks = grid.cells[grid.keys[0]].nunique() if grid.keys else 0
    is_curve = ticks > 1 and grid.keys[0] not in grid.factors
    on_axis = is_curve or 1 < ticks <= MOST_TICKS
    draws = plan.draws(fit.state) if plan.contrasts or not on_axis else np.zeros(0)
    title = estimand.label + (f", by {listing(grid.keys)}" if grid.keys else "")
    title, count = f"{title[0].upper()}{title[1:]}", len(plan.rows)
    if on_axis:
        data = _along_axis(fit, _finer(estimand) if is_curve else _side_by_side(estimand), is_curve, levels)
        yield Figure(stem, "effects.curves" if is_curve else "effects.points", title, shared | data)
    else:
        data = _intervals(plan, plan.rows, draws, levels) | {"label": estimand.label}
        yield Figure(stem, "effects.intervals", title, shared | data)
    if plan.contrasts:
        data = _intervals(plan, plan.contrast_rows, draws[count:], levels)
        label = f"{MEASURE_NAMES[estimand.effect.measure]} for the {estimand.label}"
        data |= {"label": label, "reference": int(plan.contrasts.is_ratio)}
        title = f"Contrasts of {listing(plan.contrasts.compared)}: {estimand.label}"
        yield Figure(f"{stem}-contrasts", "effects.intervals", title, shared | data)


def _bands(draws: Array, levels: Sequence[float]) -> dict[str, Array]:
    tails = (1 - np.array(levels)) / 2
    with np.errstate(invalid="ignore"):
        quantiles = np.quantile(draws, [0.5, *tails, *(1 - tails)], axis=1)
    quantiles[~np.isfinite(quantiles)] = np.nan
    return {
        "median": quantiles[0],
        "lows": quantiles[1 : 1 + len(tails)],
        "highs": quantiles[1 + len(tails) :],
    }


def _intervals(plan: Plan, rows: list[Row], draws: Array, levels: Sequence[float]) -> dict[str, Any]:
    keys, labels = [*map(field_name, plan.estimand.grid.keys), "category"], []
    for row in rows[:MOST_INTERVALS]:
        place = ", ".join(f"{key} = {short_label(row[key])}" for key in keys if key in row)
        labels.append(" at ".join(filter(None, (row.get("contrast"), place))) or plan.estimand.name)
    omitted = f"The first {len(labels)} of {len(rows):,} rows." if len(labels) < len(rows) else ""
    return {"labels": labels, "omitted": omitted, **_bands(draws[: len(labels)], levels)}


def _side_by_side(estimand: Estimand) -> Estimand:
    """Levels that are contrasted take the colours, so that they stand next to each other."""
    effect, grid = estimand.effect, estimand.grid
    if not (effect.contrast and len(effect.focal) == 1 and effect.by) or estimand.target.categories:
        return estimand
    focal, by, *rest = grid.keys
    if grid.cells[focal].nunique() > MOST_COLOURS or grid.cells[by].nunique() > MOST_TICKS:
        return estimand
    return replace(estimand, grid=replace(grid, keys=(by, focal, *rest)))


def _finer(estimand: Estimand) -> Estimand:
    grid = estimand.grid
    x = grid.keys[0]
    others = grid.cells.drop(columns=x).iloc[:: grid.cells[x].nunique()]
    span = grid.cells[x] if x in estimand.effect.at else estimand.model.dataset.frame[x]
    rows = min(len(others), MOST_PANELS) * len(grid.background)
    points = np.linspace(span.min(), span.max(), np.clip(CURVE_BUDGET // rows, 9, CURVE_POINTS))
    return replace(estimand, grid=replace(grid, cells=crossed(others, pd.DataFrame({x: points}))))


def _along_axis(fit: Fit, estimand: Estimand, is_curve: bool, levels: Sequence[float]) -> dict[str, Any]:
    grid, categories = estimand.grid, estimand.target.categories
    x, *rest = grid.keys
    able = (key for key in rest if key not in grid.group_keys and grid.cells[key].nunique() <= MOST_COLOURS)
    colour = None if categories else next(able, None)
    facets = [key for key in rest if key != colour]
    titles = np.array(_titles(grid.cells, facets))
    shown = list(dict.fromkeys(titles.tolist()))
    kept = np.isin(titles, shown[:MOST_PANELS])
    cells, titles = grid.cells[kept], titles[kept]
    state = fit.state.take(spaced_draws(len(fit.state), CURVE_DRAWS)) if is_curve else fit.state
    draws = replace(estimand, grid=replace(grid, cells=cells)).draws(state)
    ticks = pd.Index(cells[x].drop_duplicates())
    places = cells[x].to_numpy() if is_curve else ticks.get_indexer(cells[x])
    series = np.array(
        [short_label(value) for value in cells[colour].tolist()] if colour else [""] * len(cells)
    )
    names = list(categories or dict.fromkeys(series.tolist()))
    levels = levels[-1:] if is_curve and len(names) > 1 else levels  # nested bands that overlap turn to mud
    observed = _observed(estimand, cells, [] if is_curve else [x], rest)
    panels = []
    for title in shown[:MOST_PANELS]:
        lines = []
        for index, name in enumerate(names):
            own = np.flatnonzero((titles == title) & (bool(categories) | (series == name)))
            values = draws[own, index if categories else 0]
            line = {"x": places[own], **_bands(values, levels)}
            if is_curve and estimand.effect.plot == "spaghetti":
                line["draws"] = values[:, spaced_draws(len(state), SPAGHETTI)].T
            points = observed[observed["cell"].isin(own)]
            at = points["x"].to_numpy() if is_curve else places[points["cell"].to_numpy()]
            lines.append(line | {"data": (at, points["y"].to_numpy(), points["censored"].to_numpy())})
        panels.append({"title": title, "lines": lines})
    return {
        "x": x,
        "levels": levels,
        "ticks": [] if is_curve else [short_label(value) for value in ticks.tolist()],
        "label": estimand.label,
        "legend": estimand.target.submodel.name if categories else colour or "",
        "series": names,
        "panels": panels,
        "omitted": f"The first {MOST_PANELS} of {len(shown):,} panels." if len(shown) > MOST_PANELS else "",
    }


def _titles(cells: pd.DataFrame, keys: Sequence[str]) -> list[str]:
    return [
        ", ".join(f"{key} = {short_label(value)}" for key, value in zip(keys, row[1:], strict=True))
        for row in cells[list(keys)].itertuples()
    ]


def _observed(estimand: Estimand, cells: pd.DataFrame, axis: list[str], rest: list[str]) -> pd.DataFrame:
    """The data, where they are on the effect's scale: each row with a cell of the line that it belongs to."""
    model, target, x = estimand.model, estimand.target, estimand.grid.keys[0]
    frame, outcome = model.dataset.frame, model.rows.outcomes[target.submodel.name]
    if estimand.effect.slopes or not target.is_mean or target.categories:
        return pd.DataFrame({"cell": np.zeros(0, int), "x": [], "y": [], "censored": np.zeros(0, bool)})
    with np.errstate(invalid="ignore"):
        y = outcome.y if outcome.trials is None else outcome.y / outcome.trials
    codes, cell_codes, usable = np.zeros(len(frame), int), np.zeros(len(cells), int), np.isfinite(y)
    for key in (*axis, *rest):
        values = pd.Index(cells[key].drop_duplicates())
        found = values.get_indexer(frame[key])
        if key not in estimand.grid.factors:  # a moderator's rows go with its nearest value
            nearest = np.abs(frame[key].to_numpy()[:, None] - values.to_numpy()).argmin(axis=1)
            found = np.where(frame[key].isna(), -1, nearest)
        usable &= found >= 0
        codes, cell_codes = (
            codes * len(values) + found,
            cell_codes * len(values) + values.get_indexer(cells[key]),
        )
    distinct, firsts = np.unique(cell_codes, return_index=True)
    matches = pd.Index(distinct).get_indexer(codes)
    rows = np.flatnonzero(usable & (matches >= 0))
    if len(rows) > MOST_POINTS:
        rows = np.random.default_rng(0).choice(rows, MOST_POINTS, replace=False)
    censored = np.zeros(len(frame), bool) if outcome.censoring is None else outcome.censoring != 0
    columns = {"cell": firsts[matches[rows]], "x": frame[x].to_numpy()[rows], "y": y[rows]}
    return pd.DataFrame(columns | {"censored": censored[rows]})
