"""A script that makes one call to cmdstanpy, in the folder that it is given, which holds `request.json`.

cmdstanpy cannot put its children in a process group, so it runs in a process that is already in one.
The arrays go to `answer.npz`, and CmdStan's own messages to standard output.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np


def _sample(model: Any, options: dict[str, Any]) -> dict[str, Any]:
    fit = model.sample(**options, output_dir=".", show_console=True, force_one_process_per_chain=True)
    draws = fit.draws().swapaxes(0, 1)  # chains x draws x columns
    columns = fit.metadata.stan_vars | fit.metadata.method_vars
    adapted = {} if fit.inv_metric is None else {"inv_metric__": fit.inv_metric}
    return {name: column.extract_reshape(draws) for name, column in columns.items()} | adapted


def _log_prob(model: Any, options: dict[str, Any]) -> dict[str, Any]:
    return {"table": model.log_prob(**options).to_numpy(dtype=np.float64)}


def _laplace(model: Any, options: dict[str, Any]) -> dict[str, Any]:
    search = {key: options.pop(key) for key in ("inits", "iter")}
    shared = {**options, "jacobian": True, "output_dir": ".", "show_console": True}
    # Output files are named by the time, and the two runs may start within a second.
    mode = model.optimize(**shared, **search, require_converged=False, time_fmt="mode")
    fit = model.laplace_sample(**shared, mode=mode, draws=1, save_diagnostics=True)
    # Not the draw, which CmdStan fails to write if the density rejects it.
    found = json.loads(Path(fit.diagnostic_file).read_bytes())
    hessian = np.array(found["Hessian"], dtype=float)
    return {"z": mode.stan_variable("z"), "lp__": float(found["lp_mode"]), "hessian": hessian}


def _pathfinder(model: Any, options: dict[str, Any]) -> dict[str, Any]:
    fit = model.pathfinder(**options, output_dir=".", show_console=True)
    return {"z": fit.stan_variable("z"), **fit.method_variables()}


def _main() -> None:
    from cmdstanpy import CmdStanModel

    os.chdir(sys.argv[1])
    request = json.loads(Path("request.json").read_bytes())
    methods = {"sample": _sample, "log_prob": _log_prob, "laplace": _laplace, "pathfinder": _pathfinder}
    method = methods[request["method"]]
    try:
        np.savez("answer.npz", **method(CmdStanModel(exe_file=request["executable"]), request["options"]))
    except (RuntimeError, ValueError, OSError) as error:
        sys.exit(f"cmdstanpy: {str(error).partition('Command and output files')[0]}")


if __name__ == "__main__":
    _main()
