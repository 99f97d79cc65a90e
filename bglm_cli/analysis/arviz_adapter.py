"""The one module that imports ArviZ, late. Python 3.11 has ArviZ 0.x, and later Pythons have 1.x."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from bglm_cli.arrays import Array

if TYPE_CHECKING:
    from bglm_cli.analysis.export import ExportedVariable


@dataclass(frozen=True)
class ChainDiagnostics:
    """The diagnostics of Vehtari et al. (2021) for one quantity. All are NaN if it is constant."""

    rhat: float
    ess_bulk: float
    ess_tail: float
    mcse_mean: float
    mcse_sd: float


def chain_diagnostics(draws: Mapping[str, Array]) -> dict[str, ChainDiagnostics]:
    """ArviZ's diagnostics of each quantity's (chains, draws) array. R-hat of one chain is NaN."""
    from arviz_stats.base import array_stats as stats  # the same in both versions, and it loads no plotting

    def of(chains: Array) -> ChainDiagnostics:
        if not (np.isfinite(chains).all() and np.ptp(chains)):
            return ChainDiagnostics(*[np.nan] * 5)
        # ArviZ takes a range under 1e-15 for a constant, whatever the units.
        scale = float(np.ptp(chains))
        chains = (chains - chains.mean()) / scale
        with np.errstate(all="ignore"):
            return ChainDiagnostics(
                float(stats.rhat(chains)) if len(chains) > 1 else np.nan,
                float(stats.ess(chains, method="bulk")),
                float(stats.ess(chains, method="tail", prob=(0.05, 0.95))),
                float(stats.mcse(chains, method="mean")) * scale,
                float(stats.mcse(chains, method="sd")) * scale,
            )

    return {name: of(np.asarray(chains, dtype=float)) for name, chains in draws.items()}


def inference_data(variables: Iterable["ExportedVariable"]) -> Any:
    """The installed ArviZ's container: an `InferenceData` in 0.x, and an `xarray.DataTree` in 1.x."""
    import xarray as xr

    attributes = {}
    groups: dict[str, dict[str, xr.DataArray]] = {}
    for variable in (each.with_legal_names() for each in variables):
        axes = {name: np.array(labels) for name, labels in variable.axes.items()}
        values: Array = np.empty([len(labels) for labels in axes.values()], variable.dtype)
        for index, piece in variable.pieces:
            values[index] = piece
        groups.setdefault(variable.group, {})[variable.name] = xr.DataArray(values, axes, tuple(axes))
        attributes[variable.group] = dict(variable.attributes)
    datasets: Any = {name: xr.Dataset(arrays, attrs=attributes[name]) for name, arrays in groups.items()}
    arviz = _arviz()
    is_old = arviz.__version__.startswith("0.")
    return arviz.InferenceData(**datasets) if is_old else xr.DataTree.from_dict(datasets)


@cache
def _arviz() -> Any:
    """On import, ArviZ 0.23 announces version 1, and notes that it did in a file of the user's cache."""
    from unittest.mock import patch

    with (
        TemporaryDirectory() as folder,
        patch("platformdirs.user_cache_dir", lambda *_, **__: folder),
        warnings.catch_warnings(action="ignore"),
    ):
        import arviz
    return arviz
