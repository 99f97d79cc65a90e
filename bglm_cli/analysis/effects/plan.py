"""From a spec's effects to their rows and contrasts: checked, labelled and named before any sampling."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import pandas as pd

from bglm_cli.analysis.effects.columns import usable_columns
from bglm_cli.analysis.effects.estimand import Estimand
from bglm_cli.analysis.effects.grid import MOST_CELLS, make_grid, short_label
from bglm_cli.analysis.result import Row
from bglm_cli.analysis.summarise import SUMMARY_FIELDS
from bglm_cli.arrays import Array
from bglm_cli.errors import NOWHERE, InputError, Where
from bglm_cli.model.model import Model
from bglm_cli.posterior.population import group_parts, group_variances
from bglm_cli.posterior.targets import Target, chosen_submodels, end_of_follow_up, make_targets
from bglm_cli.spec.effects import EffectSpec
from bglm_cli.terms.parameters import State

RESULT_FIELDS = (*SUMMARY_FIELDS, "name", "response", "category", "contrast", "pd", "withheld")
MOST_EXTRAPOLATED = 0.25  # of a mean; past this it says more of the family's tail than of the data
INESTIMABLE, EXTRAPOLATED = "inestimable", "extrapolated"


@dataclass(frozen=True, eq=False)
class Contrasts:
    """Pairs of an estimand's cells, compared draw by draw."""

    estimand: Estimand
    compared: tuple[str, ...]  # the keys in which the two cells differ
    first: Array  # cells
    second: Array

    @property
    def is_ratio(self) -> bool:
        """Whether 1, not 0, means no difference."""
        return self.estimand.effect.measure in ("ratio", "odds_ratio")

    @property
    def is_time_ratio(self) -> bool:
        """Whether predictors only stretch time, so that a ratio of means needs no extrapolated tail."""
        submodel = self.estimand.target.submodel
        response = submodel.response
        stretches = response.link("mu").name == ("identity" if response.family.on_log_scale else "log")
        return (
            self.is_ratio and stretches and len(submodel.predicted) == 1 and "trunc" not in response.additions
        )

    @property
    def labels(self) -> list[str]:
        """Each pair in words, as in `drug - placebo`."""
        cells = self.estimand.grid.cells[list(self.compared)].itertuples(index=False)
        names, sign = [":".join(map(short_label, cell)) for cell in cells], "/" if self.is_ratio else "-"
        return [f"{names[i]} {sign} {names[j]}" for i, j in zip(self.first, self.second, strict=True)]

    @np.errstate(all="ignore")
    def draws(self, cells: Array, state: State) -> Array:
        """(contrasts, categories or 1, S), from the estimand's draws."""
        measure = self.estimand.effect.measure
        cells = cells / (1 - cells) if measure == "odds_ratio" else cells
        if self.is_ratio:
            return cells[self.first] / cells[self.second]
        difference = cells[self.first] - cells[self.second]
        if measure != "cohens_d":
            return difference
        estimand, submodel = self.estimand, self.estimand.target.submodel
        sigma = replace(estimand, target=Target(submodel, dpar="sigma")).draws(state)
        variance = (sigma[self.first] ** 2 + sigma[self.second] ** 2) / 2
        if estimand.effect.standardizer == "total":  # Hedges's (2007) delta_T
            variance = variance + estimand.by_copy(state, _group_variance)
        return difference / np.sqrt(variance)


def _group_variance(estimand: Estimand, state: State) -> Array:
    """(S,) what the group effects add to the response's variance."""
    submodel, total = estimand.target.submodel, np.zeros(len(state))
    for key in Target(submodel, dpar="mu").keys:
        total = sum(group_variances(estimand.model, state, submodel, key).values(), total)
    return total


def plan_contrasts(estimand: Estimand) -> Contrasts | None:
    """As in emmeans: the earlier minus the later, each minus the first, or each minus the one before."""
    effect, grid = estimand.effect, estimand.grid
    if not effect.contrast:
        return None
    _check_measure(estimand)
    compared = effect.by if effect.slopes else effect.focal or effect.by
    strata = defaultdict(list)
    within = grid.cells[[key for key in grid.keys if key not in compared]]
    for cell, (_, *values) in enumerate(within.itertuples()):
        strata[tuple(values)].append(cell)
    where = estimand.model.spec.where("effects", estimand.name, "contrast")
    if effect.contrast == "pairwise" and sum(len(cells) ** 2 for cells in strata.values()) > 2 * MOST_CELLS:
        raise InputError(
            f"There are over {MOST_CELLS:,} pairs.", where, "Use `reference`, or choose with `at`."
        )
    pairs: list[tuple[int, int]] = []
    for cells in strata.values():
        if effect.contrast == "pairwise":
            pairs += combinations(cells, 2)
        elif effect.contrast == "reference":
            pairs += [(cell, cells[0]) for cell in cells[1:]]
        else:
            pairs += [(later, earlier) for earlier, later in pairwise(cells)]
    if not pairs:
        remedy = f"Give `{'by' if effect.slopes else 'means'}` a column with two or more values."
        raise InputError("There are no two rows to compare.", where, remedy)
    first, second = np.array(pairs).T
    return Contrasts(estimand, compared, first, second)


def _check_measure(estimand: Estimand) -> None:
    measure, target = estimand.effect.measure, estimand.target
    response, where = target.submodel.response, estimand.model.spec.where("effects", estimand.name, "measure")
    if measure == "odds_ratio":
        dpar = next((each for each in response.dpars if each.name == target.dpar), None)
        limits = dpar or response.family.support
        is_chance = target.is_mean and (response.categories or "trials" in response.additions)
        if not is_chance and (limits.lower, limits.upper) != (0, 1):
            problem = f"The {target.label()} is no probability, so it has no odds."
            raise InputError(problem, where, "Use difference or ratio.")
    if measure == "cohens_d":
        if "sigma" not in [each.name for each in response.dpars] or target.dpar not in (None, "mu"):
            problem = f"Cohen's d divides a difference of means by sigma, and the {target.label()} has none."
            raise InputError(problem, where, "Use difference.")
        if response.family.on_log_scale != (not target.is_mean) and (
            response.family.on_log_scale or response.link("mu").name != "identity"
        ):
            scale = "link" if response.family.on_log_scale else "response"
            problem = f"Cohen's d needs the means on the scale of sigma, which is the {scale} scale here."
            raise InputError(problem, where, f"Set `scale: {scale}`.")
        mu, predictors = (
            Target(target.submodel, response.family.on_log_scale, "mu"),
            estimand.model.rows.predictors,
        )
        varies = any(any(group_parts(predictors[key])) for key in mu.keys)
        if varies and estimand.effect.standardizer == "total" and not mu.is_additive:
            problem = "The group effects are not on the scale of sigma here, so the two have no total SD."
            raise InputError(problem, where, "Add `standardizer: residual`, or use difference.")


@dataclass(frozen=True, eq=False)
class Plan:
    """One effect of one response."""

    estimand: Estimand
    contrasts: Contrasts | None
    names_response: bool

    @cached_property
    def rows(self) -> list[Row]:
        """What identifies each mean or slope."""
        grid = self.estimand.grid
        return self._labelled(grid.cells, grid.keys, {})

    @cached_property
    def contrast_rows(self) -> list[Row]:
        """What identifies each contrast."""
        if not self.contrasts:
            return []
        grid = self.estimand.grid
        keys = tuple(key for key in grid.keys if key not in self.contrasts.compared)
        fixed = [name for name in self.estimand.effect.at if name in grid.cells and name not in grid.keys]
        cells = grid.cells[[*keys, *fixed]].iloc[self.contrasts.first]
        return self._labelled(cells, keys, {"contrast": self.contrasts.labels})

    @property
    def names(self) -> list[str]:
        """The names that hypotheses use: of the means or slopes, then of the contrasts."""
        return [row["name"] for row in self.rows + self.contrast_rows]

    def draws(self, state: State) -> Array:
        """The values of all its rows, as (names, S)."""
        cells = self.estimand.draws(state)
        both = np.concatenate([cells, self.contrasts.draws(cells, state)]) if self.contrasts else cells
        return both.reshape(-1, len(state))

    def withheld(self, state: State | None = None) -> list[str | None]:
        """For each name, why the data cannot give it, or None. Extrapolation is judged by the posterior."""
        estimand, pairs = self.estimand, self.contrasts
        moves = self._unidentified
        is_far = (
            np.zeros(len(moves), bool) if state is None else estimand.extrapolated(state) > MOST_EXTRAPOLATED
        )
        if pairs:
            first, second = moves[pairs.first], moves[pairs.second]
            cancels = estimand.target.is_additive and not pairs.is_ratio
            moves = np.vstack([moves, first - second if cancels else np.abs(first) + np.abs(second)])
            needs_tail = is_far.any() and not pairs.is_time_ratio
            is_far = np.append(is_far, (is_far[pairs.first] | is_far[pairs.second]) & needs_tail)
        is_unknown = np.abs(moves).max(axis=1, initial=0) > 1e-5
        reasons = (
            INESTIMABLE if a else EXTRAPOLATED if b else None for a, b in zip(is_unknown, is_far, strict=True)
        )
        return [reason for reason in reasons for _ in estimand.target.categories or [None]]

    @cached_property
    def _unidentified(self) -> Array:
        return self.estimand.unidentified()

    def explanation(self, reason: str) -> tuple[str, str]:
        """A reason for withholding a row as a clause, and what to do about it."""
        estimand, name = self.estimand, self.estimand.target.submodel.name
        if reason == EXTRAPOLATED:
            ends = np.concatenate([estimand.follow_up(own.frame) for own in estimand.grid.rows()])
            when = f"(from {ends.min():g} to {ends.max():g}, by cell)" if np.ptp(ends) else f"at {ends[0]:g}"
            return (
                f"over {MOST_EXTRAPOLATED:.0%} of the mean of {name} lies after the end of follow-up {when}, "
                "so it would be extrapolated, not estimated",
                "Use `quantity: rmst` for the mean within follow-up, or `scale: link`."
                if estimand.target.horizon is None
                else "Add the factor whose levels were followed for different times to `by`.",
            )
        remedy = "Choose combinations that occur with `at`, or remove a term."
        if estimand.effect.focal:
            remedy = f"{remedy} Or describe the rows as they are: `means: 1`, `by` and `average: observed`."
        return "the design has empty cells or aliased terms, so the value would come from the prior", remedy

    def _labelled(
        self, cells: pd.DataFrame, keys: tuple[str, ...], lead: Mapping[str, list[str]]
    ) -> list[Row]:
        estimand = self.estimand
        columns = {**lead, **{field_name(name): _plain(cells[name]) for name in cells}}
        response = {"response": estimand.target.submodel.name} if self.names_response else {}
        categories = [{"category": label} for label in estimand.target.categories] or [{}]
        indices = (*response, *lead, *map(field_name, keys), *categories[0])
        places = [dict(zip(columns, own, strict=True)) for own in zip(*columns.values(), strict=True)]
        rows = [response | place | each for place in places or [{}] for each in categories]
        for row in rows:
            place = ",".join(short_label(row[index]) for index in indices)
            row["name"] = f"{estimand.name}[{place}]" if indices else estimand.name
        return rows


def field_name(column: str) -> str:
    """The key of a column of the data in a row of results, which it must not overwrite."""
    return f"{column} (data)" if column in RESULT_FIELDS else column


def _plain(column: pd.Series) -> list[Any]:
    is_whole = pd.api.types.is_float_dtype(column) and ((column % 1 == 0) & (column.abs() < 2**53)).all()
    return (column.astype(int) if is_whole else column).tolist()


def plan_effect(model: Model, name: str, effect: EffectSpec, copies: tuple[Model, ...] = ()) -> list[Plan]:
    """A plan for each response that has the effect's columns."""
    submodels = chosen_submodels(model, effect.response, model.spec.where("effects", name, "response"))
    named = {*effect.focal, *effect.by, *effect.at, *filter(None, [effect.slopes])} - {*effect.subgroups}
    submodels = [s for s in submodels if named <= set(usable_columns(model, s))] or submodels
    if effect.quantity == "rmst" and not (
        submodels := [s for s in submodels if end_of_follow_up(model, s) is not None]
    ):
        problem = "A restricted mean needs a response with right-censored rows."
        raise InputError(problem, model.spec.where("effects", name, "quantity"), "Leave out `quantity`.")
    plans, where = [], model.spec.where("effects", name, "dpar")
    for target in make_targets(submodels, effect.scale == "link", effect.dpar, where):
        grid = make_grid(model, target.submodel, effect, name)
        estimand = Estimand(model, name, effect, target, grid, copies)
        if effect.quantity == "rmst":  # one horizon, which every cell's follow-up reaches
            horizon = float(estimand.follow_up(grid.cells).min())
            estimand = replace(estimand, target=replace(target, horizon=horizon))
        names_response = len(model.submodels) > 1 and not effect.response
        plans.append(Plan(estimand, plan_contrasts(estimand), names_response))
    return plans


def declared_plans(model: Model, copies: tuple[Model, ...] = ()) -> dict[str, list[Plan]]:
    """The plans of the spec's effects, by name."""
    return {name: plan_effect(model, name, effect, copies) for name, effect in model.spec.effects.items()}


def check_effects(model: Model) -> None:
    """Refuses, without any draws, whatever the spec's effects could not compute."""
    for plans in declared_plans(model).values():
        for plan in plans:
            plan.estimand.check()


@lru_cache(maxsize=2)
def _places(model: Model, copies: tuple[Model, ...]) -> dict[str, tuple[Plan, int]]:
    plans = [plan for own in declared_plans(model, copies).values() for plan in own]
    return {name: (plan, row) for plan in plans for row, name in enumerate(plan.names)}


def effect_names(model: Model) -> list[str]:
    """The names of all rows and contrasts of the spec's effects, such as `means[drug - placebo,Low]`."""
    return list(_places(model, ()))


def require_estimable(
    model: Model,
    name: str,
    state: State | None = None,
    where: Where = NOWHERE,
    copies: tuple[Model, ...] = (),
) -> None:
    """Refuse a row that `effects` withholds. Without posterior draws, only the design can be judged."""
    plan, row = _places(model, copies).get(name, (None, 0))
    if plan and (reason := plan.withheld(state)[row]):
        why, remedy = plan.explanation(reason)
        raise InputError(f"'{name}' cannot be tested, as {why}.", where, remedy)


def effect_draws(model: Model, state: State, names: Sequence[str], copies: tuple[Model, ...] = ()) -> Array:
    """(names, S) under any draws: the posterior's, the prior's, or made-up ones."""
    places = [_places(model, copies)[name] for name in names]
    draws = {plan: plan.draws(state) for plan in dict.fromkeys(plan for plan, _ in places)}
    return np.array([draws[plan][row] for plan, row in places]).reshape(len(names), len(state))
