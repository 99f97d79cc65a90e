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


def _main() -> None:
    from cmdstanpy import CmdStanModel

    os.chdir(sys.argv[1])
    request = json.loads(Path("request.json").read_bytes())
    method = {"sample": _sample, "log_prob": _log_prob}[request["method"]]
    try:
        np.savez("answer.npz", **method(CmdStanModel(exe_file=request["executable"]), request["options"]))
    except (RuntimeError, ValueError, OSError) as error:
        sys.exit(f"cmdstanpy: {str(error).partition('Command and output files')[0]}")


if __name__ == "__main__":
    _main()
