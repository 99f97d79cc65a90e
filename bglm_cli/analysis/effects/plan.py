"""From a spec's effects to their rows: checked, labelled and named before any sampling."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bglm_cli.analysis.effects.columns import usable_columns
from bglm_cli.analysis.effects.contrasts import Contrasts, plan_contrasts
from bglm_cli.analysis.effects.estimand import Estimand
from bglm_cli.analysis.effects.grid import make_grid, short_label
from bglm_cli.analysis.finding import Row, rows_of
from bglm_cli.analysis.summarise import SUMMARY_FIELDS
from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.posterior.targets import chosen_submodels, make_targets
from bglm_cli.spec.effects import EffectSpec
from bglm_cli.terms.parameters import State

RESULT_FIELDS = (*SUMMARY_FIELDS, "name", "response", "category", "contrast", "pd")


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
        if not self.contrasts:
            return []
        grid = self.estimand.grid
        keys = tuple(key for key in grid.keys if key not in self.contrasts.compared)
        fixed = [name for name in self.estimand.effect.at if name in grid.cells and name not in grid.keys]
        cells = grid.cells[[*keys, *fixed]].iloc[self.contrasts.first]
        return self._labelled(cells, keys, {"contrast": self.contrasts.labels})

    @property
    def names(self) -> list[str]:
        return [row["name"] for row in self.rows + self.contrast_rows]

    def draws(self, state: State) -> Array:
        """(names, S)"""
        cells = self.estimand.draws(state)
        both = np.concatenate([cells, self.contrasts.draws(cells, state)]) if self.contrasts else cells
        return both.reshape(-1, len(state))

    def _labelled(
        self, cells: pd.DataFrame, keys: tuple[str, ...], lead: Mapping[str, list[str]]
    ) -> list[Row]:
        estimand = self.estimand
        columns = {**lead, **{field_name(name): _plain(cells[name]) for name in cells}}
        response = {"response": estimand.target.submodel.name} if self.names_response else {}
        categories = [{"category": label} for label in estimand.target.categories] or [{}]
        indices = (*response, *lead, *map(field_name, keys), *categories[0])
        rows = [response | cell | each for cell in rows_of(columns) or [{}] for each in categories]
        for row in rows:
            place = ",".join(short_label(row[index]) for index in indices)
            row["name"] = f"{estimand.name}[{place}]" if indices else estimand.name
        return rows


def field_name(column: str) -> str:
    """A column of the data must not overwrite a result."""
    return f"{column} (data)" if column in RESULT_FIELDS else column


def _plain(column: pd.Series) -> list[Any]:
    is_whole = pd.api.types.is_float_dtype(column) and ((column % 1 == 0) & (column.abs() < 2**53)).all()
    return (column.astype(int) if is_whole else column).tolist()


def plan_effect(model: Model, name: str, effect: EffectSpec) -> list[Plan]:
    """A plan for each response that has the effect's columns."""
    submodels = chosen_submodels(model, effect.response, model.spec.where("effects", name, "response"))
    named = {*effect.focal, *effect.by, *effect.at, *filter(None, [effect.slopes])}
    submodels = [s for s in submodels if named <= set(usable_columns(model, s))] or submodels
    plans, where = [], model.spec.where("effects", name, "dpar")
    for target in make_targets(submodels, effect.scale == "link", effect.dpar, where):
        estimand = Estimand(model, name, effect, target, make_grid(model, target.submodel, effect, name))
        names_response = len(model.submodels) > 1 and not effect.response
        plans.append(Plan(estimand, plan_contrasts(estimand), names_response))
    return plans


def declared_plans(model: Model) -> dict[str, list[Plan]]:
    return {name: plan_effect(model, name, effect) for name, effect in model.spec.effects.items()}


def check_effects(model: Model) -> None:
    """Refuses, without any draws, whatever the spec's effects could not compute."""
    for plans in declared_plans(model).values():
        for plan in plans:
            for _ in plan.estimand.pieces():
                pass
