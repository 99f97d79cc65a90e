"""Penalised smooths, `s(x, k = 10, by = g)`, as the columns and names that brms gives them."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from bglm_cli.arrays import Array
from bglm_cli.data.calls import refuse_large_matrix
from bglm_cli.data.design import predictor
from bglm_cli.data.encoder_state import EncoderState
from bglm_cli.data.expressions import constant, numbers, quiet_arithmetic
from bglm_cli.data.thin_plate import Splines, learn_splines
from bglm_cli.data.vectors import Vector
from bglm_cli.errors import InputError
from bglm_cli.formula.deparse import deparse, label
from bglm_cli.formula.syntax import Call, Node

DEFAULT_SIZE = 10
MAX_SIZE = 100
_ONLY_CHOICE = {"bs": "tp", "m": 2.0, "fx": False}
_SUPPORTED = "A smooth is a thin-plate spline of one variable: s(x), s(x, k = 5) or s(x, by = g)."


@dataclass(frozen=True)
class SmoothBasis:
    """One curve: unpenalised @ b + penalised @ s, with s ~ normal(0, sds)."""

    label: str  # "sx", or "sxga" for level a of g; brms reports sds_<label>_1 and s_<label>_1[j]
    names: tuple[str, ...]  # of the unpenalised columns: "sx_1", "sx:ga_1"; brms reports bs_<name>
    unpenalised: Array  # N x 1, or N x 2 with a numeric `by`: brms's Xs, which it does not centre
    penalised: Array  # N x (k - 2): brms's Zs


@quiet_arithmetic
def smooth_basis(call: Call, frame: pd.DataFrame, learned: EncoderState) -> tuple[SmoothBasis, ...]:
    """One curve, or one for each level of a factor `by` (but the first, if the factor is ordered)."""
    variable, size, by_node = _settings(call)
    x = numbers(variable, frame, learned)
    by = predictor(by_node, frame, learned) if by_node else None
    if by and by.data.ndim == 2:
        raise InputError(f"In '{deparse(call)}', 'by' must be one column.", call.where)
    refuse_large_matrix(len(x), size * max(1, len(by.levels) if by else 1), call)
    multipliers = _multipliers(call, by, len(x))

    def learn() -> dict[str, Any]:
        distinct = len(pd.unique(x))
        if distinct < size:
            raise InputError(
                f"'{deparse(call)}' needs {size} distinct values of '{label(variable)}', and has {distinct}.",
                call.where,
                f"Set k = {distinct} or less." if distinct >= 3 else "Use it as an ordinary term.",
            )
        # A numeric `by` that varies keeps the curve's level, which is then its own coefficient.
        sums_to_zero = not (by and by.kind == "number" and np.ptp(by.data) > 0)
        try:
            splines = learn_splines(x, size, next(iter(multipliers.values())), sums_to_zero)
            if np.isfinite(splines.weights).all() and np.isfinite(splines.line).all():
                return {name: np.asarray(value).tolist() for name, value in asdict(splines).items()}
        except np.linalg.LinAlgError:
            pass
        remedy = "Lower k, transform a very skewed variable, and check that 'by' is not all zero."
        raise InputError(f"The basis of '{deparse(call)}' cannot be computed.", call.where, remedy)

    fitted = learned.smooths.recall(deparse(call), learn)
    arrays: dict[str, Any] = {name: np.asarray(value) for name, value in fitted.items()}
    basis = Splines(**arrays).at(x)
    lines, stem = basis.shape[1] - (size - 2), f"s{label(variable)}"
    smooths = []
    for level, multiplier in multipliers.items():
        suffix = label(by_node) + level if by_node else ""
        names = tuple(f"{stem}{':' if suffix else ''}{suffix}_{k + 1}" for k in range(lines))
        columns = basis * multiplier[:, None]
        smooths.append(SmoothBasis(stem + suffix, names, columns[:, :lines], columns[:, lines:]))
    return tuple(smooths)


def _settings(call: Call) -> tuple[Node, int, Node | None]:
    options = dict(call.keywords)
    by, size = options.pop("by", None), constant(options.pop("k")) if "k" in options else DEFAULT_SIZE
    if call.function != "s" or len(call.arguments) != 1:
        raise InputError(f"'{deparse(call)}' is not supported.", call.where, _SUPPORTED)
    for name, value in options.items():
        if name not in _ONLY_CHOICE or constant(value) != _ONLY_CHOICE[name]:
            problem = f"In '{deparse(call)}', {name} = {deparse(value)} is not supported."
            raise InputError(problem, call.where, _SUPPORTED)
    if size not in (-1, *range(3, MAX_SIZE + 1)):  # -1 is mgcv's way to ask for the default
        raise InputError(f"In '{deparse(call)}', k must be a whole number from 3 to {MAX_SIZE}.", call.where)
    return call.arguments[0], DEFAULT_SIZE if size == -1 else int(size), by


def _multipliers(call: Call, by: Vector | None, rows: int) -> dict[str, Array]:
    """What each curve's rows are multiplied by, under the curve's level."""
    if by is None or by.kind == "number":
        return {"": by.data if by else np.ones(rows)}
    if by.ordered and len(by.levels) < 2:
        raise InputError(f"In '{deparse(call)}', an ordered 'by' needs two levels or more.", call.where)
    return {level: by.data == code for code, level in enumerate(by.levels) if code or not by.ordered}
