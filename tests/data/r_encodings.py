"""The figures that tests/reference/encodings.R took from R, and its tables as frames."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from bglm_cli.data.design import design_matrix
from bglm_cli.data.encoder_state import EncoderState
from bglm_cli.formula.parser import parse
from bglm_cli.formula.terms import expand

R = json.loads((Path(__file__).parents[1] / "reference" / "encodings.json").read_text(encoding="utf-8"))


def as_column(column):
    if column["kind"] == "factor":
        return pd.Categorical(column["values"], column["levels"] or None, column["ordered"])
    return (
        pd.array(column["values"], "boolean")
        if column["kind"] == "logical"
        else np.array(column["values"], float)
    )


def table(name="table"):
    frame = pd.DataFrame({key: as_column(column) for key, column in R[name].items()})
    return frame.set_axis(frame.index + 2)  # lines of a file with a header


def digest(matrix):
    rows = np.arange(1, len(matrix) + 1)
    return np.array([np.sin(rows), 1 / rows]) @ matrix


def saved(learned):
    return EncoderState.from_json(json.loads(json.dumps(learned.to_json(), allow_nan=False)))


def design(right, frame, learned=None, contrasts=None):
    side = expand(parse(right))
    return design_matrix(side.terms, side.intercept, frame, learned or EncoderState(), contrasts or {})
