"""Stan's own log density at given points, to hold the NumPy densities to."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.engine.build import executable
from bglm_cli.engine.failures import run_failure
from bglm_cli.engine.folders import SCRATCH_REMEDY, disk_full, scratch_folder, writing_to
from bglm_cli.engine.processes import workshop
from bglm_cli.engine.segments import DATA_FILE, sampler_environment
from bglm_cli.engine.stan_csv import FULL_PRECISION, read_blocks
from bglm_cli.engine.stan_json import stan_json


def log_density(code: str, data: Mapping[str, Any], z: Array) -> Array:
    """One value for each row of z (S x D). Constants are kept where the program has `target +=`."""
    return log_density_and_gradient(code, data, z)[0]


def log_density_and_gradient(code: str, data: Mapping[str, Any], z: Array) -> tuple[Array, Array]:
    """(S,) and (S, D). A point that the program rejects is an error."""
    points = np.atleast_2d(np.asarray(z, dtype=np.float64))
    program = executable(code)
    scratch = scratch_folder()
    with writing_to(scratch, SCRATCH_REMEDY), workshop(scratch) as shop:
        (shop.folder / DATA_FILE).write_bytes(stan_json(data))
        (shop.folder / "points.json").write_bytes(stan_json({"params_r": points}))
        arguments = ["log_prob", "unconstrained_params=points.json", "data", f"file={DATA_FILE}"]
        output = ["output", "file=density.csv", FULL_PRECISION]
        ending = shop.run([program, *arguments, *output], environment=sampler_environment())
        if ending.status:
            raise run_failure("Evaluating the density", ending)
        blocks = [block for _, block in read_blocks(shop.folder / "density.csv")]
    if sum(map(len, blocks)) != len(points):
        raise disk_full(scratch, SCRATCH_REMEDY)
    table = np.concatenate(blocks)
    return table[:, 0], table[:, 1:]
