"""The draws of all chains, and room to put them in."""

import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.engine.folders import SCRATCH_REMEDY, scratch_folder, writing_to

_IN_MEMORY_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Chains:
    """Draws of the unconstrained vector `z`, with the sampler's statistics and what it adapted."""

    z: Array  # chains x draws x D, file-backed when large
    lp: Array  # this and the next five: chains x draws
    divergent: Array
    treedepth: Array
    leapfrogs: Array
    energy: Array
    accept: Array
    step_sizes: Array  # chains
    inverse_metrics: Array  # chains x D


# The per-draw fields of Chains, with their columns in CmdStan's output and their types.
STATISTICS = {
    "lp": ("lp__", np.float64),
    "divergent": ("divergent__", np.bool_),
    "treedepth": ("treedepth__", np.int64),
    "leapfrogs": ("n_leapfrog__", np.int64),
    "energy": ("energy__", np.float64),
    "accept": ("accept_stat__", np.float64),
}
_WORST_KEPT = ("divergent", "treedepth")


def empty_chains(chains: int, draws: int, size: int) -> Chains:
    """Unfilled arrays for `size` parameters."""
    return Chains(
        z=_room((chains, draws, size)),
        step_sizes=np.empty(chains),
        inverse_metrics=np.ones((chains, size)),
        **{name: np.zeros((chains, draws), kind) for name, (_, kind) in STATISTICS.items()},
    )


def segment_views(chains: Chains, chain: int, rows: slice) -> dict[str, Array]:
    """Writable views of everything that one segment of one chain decides."""
    views = {name: getattr(chains, name)[chain, rows] for name in ("z", *STATISTICS)}
    adapted = {
        "step_size": chains.step_sizes[chain : chain + 1],
        "inverse_metric": chains.inverse_metrics[chain],
    }
    return views | adapted


def keep_draws(chains: Chains, stride: int, chain: int, first: int, draws: Mapping[str, Array]) -> None:
    """Store the last of every `stride` draws, with the divergences and the greatest depth of them all.

    `draws` are `segment_views`, which follow `first` earlier draws of the chain.
    """
    rows = (first + np.arange(len(draws["lp"]))) // stride
    last = slice((-first - 1) % stride, None, stride)
    for name in ("z", *STATISTICS):
        if name in _WORST_KEPT:
            np.maximum.at(getattr(chains, name)[chain], rows, draws[name])
        else:
            getattr(chains, name)[chain, rows[last]] = draws[name][last]
    chains.step_sizes[chain], chains.inverse_metrics[chain] = draws["step_size"][0], draws["inverse_metric"]


def _room(shape: tuple[int, int, int]) -> Array:
    size = 8 * int(np.prod(shape))
    if size <= _IN_MEMORY_BYTES:
        return np.empty(shape)
    scratch = scratch_folder()
    # The file has no name, so it goes with the last view of it, or with the process.
    with writing_to(scratch, SCRATCH_REMEDY), tempfile.TemporaryFile(dir=scratch) as file:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)  # a full disk is an error now, not a SIGBUS later
        return np.memmap(file, np.float64, "w+", shape=shape)
