"""The rows of a spec's effects by name, for hypotheses: `means[drug,Low]`, `means[drug - placebo,Low]`."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from bglm_cli.analysis.effects.plan import Plan, declared_plans
from bglm_cli.arrays import Array
from bglm_cli.errors import NOWHERE, InputError, Where
from bglm_cli.model.model import Model
from bglm_cli.terms.parameters import State


@lru_cache(maxsize=1)
def _places(model: Model) -> dict[str, tuple[Plan, int]]:
    plans = [plan for own in declared_plans(model).values() for plan in own]
    return {name: (plan, row) for plan in plans for row, name in enumerate(plan.names)}


def effect_names(model: Model) -> list[str]:
    """The names of all rows and contrasts of the spec's effects."""
    return list(_places(model))


def require_estimable(model: Model, name: str, state: State | None = None, where: Where = NOWHERE) -> None:
    """Refuse a row that `effects` withholds. Without posterior draws, only the design can be judged."""
    plan, row = _places(model).get(name, (None, 0))
    if plan and (reason := plan.withheld(state)[row]):
        why, remedy = plan.explanation(reason)
        raise InputError(f"'{name}' cannot be tested, as {why}.", where, remedy)


def effect_draws(model: Model, state: State, names: Sequence[str]) -> Array:
    """(names, S) under any draws: the posterior's, the prior's, or made-up ones."""
    places = [_places(model)[name] for name in names]
    draws = {plan: plan.draws(state) for plan in dict.fromkeys(plan for plan, _ in places)}
    return np.array([draws[plan][row] for plan, row in places]).reshape(len(names), len(state))
