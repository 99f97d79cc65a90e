"""Comparing the cells of an effect, draw by draw."""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import combinations, pairwise

import numpy as np

from bglm_cli.analysis.effects.estimand import Estimand
from bglm_cli.analysis.effects.grid import MOST_CELLS, short_label
from bglm_cli.arrays import Array
from bglm_cli.errors import InputError
from bglm_cli.posterior.targets import Target
from bglm_cli.terms.parameters import State

MEASURE_NAMES = {
    "difference": "difference",
    "ratio": "ratio",
    "odds_ratio": "odds ratio",
    "cohens_d": "Cohen's d",
}


@dataclass(frozen=True, eq=False)
class Contrasts:
    estimand: Estimand
    compared: tuple[str, ...]  # the keys in which the two cells differ
    first: Array  # cells
    second: Array

    @property
    def is_ratio(self) -> bool:
        return self.estimand.effect.measure in ("ratio", "odds_ratio")

    @property
    def labels(self) -> list[str]:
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
        sigma = replace(self.estimand, target=Target(self.estimand.target.submodel, dpar="sigma")).draws(
            state
        )
        return difference / np.sqrt((sigma[self.first] ** 2 + sigma[self.second] ** 2) / 2)


def plan_contrasts(estimand: Estimand) -> Contrasts | None:
    """As in emmeans: the earlier minus the later, each minus the first, or each minus the one before."""
    effect, grid = estimand.effect, estimand.grid
    if not effect.contrast:
        return None
    _check_measure(estimand)
    compared = effect.by if effect.slopes else effect.focal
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
