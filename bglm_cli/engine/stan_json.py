"""Values as the JSON that CmdStan reads: nested row by row, with names for what is not finite."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson


def stan_json(values: Mapping[str, Any]) -> bytes:
    """A Stan data file. cmdstanpy's own writer is too slow for large tables."""
    plain = {name: _serialisable(value) for name, value in values.items()}
    return orjson.dumps(plain, option=orjson.OPT_SERIALIZE_NUMPY)


def _serialisable(value: Any) -> Any:
    array = np.asarray(value)
    if array.size == 0:
        return []  # stands for any shape with a zero in it
    array = array.astype(np.int64 if array.dtype.kind in "biu" else np.float64, order="C", copy=False)
    if np.isfinite(array).all():
        return array if array.ndim else array.item()
    named = array.astype(object)  # orjson would write null
    named[np.isposinf(array)] = "Inf"
    named[np.isneginf(array)] = "-Inf"
    named[np.isnan(array)] = "NaN"
    return named.tolist()
