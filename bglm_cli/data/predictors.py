"""One variable of a formula, evaluated, with a factor's levels held to those of the fitted rows."""

import numpy as np
import pandas as pd

from bglm_cli.data.encoder_state import EncoderState, FactorLevels
from bglm_cli.data.evaluator import TableEvaluator
from bglm_cli.data.expressions import complete
from bglm_cli.data.levels import used_levels
from bglm_cli.data.vectors import Vector, to_factor, with_levels
from bglm_cli.errors import InputError, listing
from bglm_cli.formula.deparse import deparse
from bglm_cli.formula.syntax import Node


def predictor(node: Node, frame: pd.DataFrame, learned: EncoderState) -> Vector:
    """Numbers, or a factor. Logicals are factors, as in R; unused levels are dropped, as in brms."""
    vector = complete(node, frame, learned)

    def learn() -> FactorLevels | None:
        if vector.kind == "number":
            return None
        factor = to_factor(vector)
        return {"levels": used_levels(factor.data, factor.levels), "ordered": factor.ordered}

    fitted = learned.factors.recall(deparse(node), learn)
    if fitted is None:
        if vector.kind == "factor":
            problem = f"'{deparse(node)}' held numbers in the fitted data, and here holds text"
            raise InputError(f"{problem}: {listing(vector.levels, 4)}.", node.where)
        return Vector("number", vector.data)
    if vector.data.ndim == 2:
        raise InputError(f"'{deparse(node)}' was a factor in the fitted data.", node.where)
    factor = with_levels(to_factor(vector), fitted["levels"])
    if np.any(factor.missing):
        place = TableEvaluator(frame, learned).locate(factor.missing, node)
        raise InputError(
            f"'{deparse(node)}' has a level that the model was not fitted to{place}.",
            node.where,
            f"The fitted levels are: {listing(factor.levels)}.",
        )
    return Vector("factor", factor.data, factor.levels, fitted["ordered"])
