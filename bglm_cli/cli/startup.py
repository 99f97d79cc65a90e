"""Loading the libraries, which is most of the time of a small fit."""

import gc
import importlib
import importlib.util
import sys

_COMMANDS = "bglm_cli.workflow.commands"
_UNUSED_PARTS = ("f2py", "testing")  # of NumPy. SciPy copies all its names, which would load them


def load_libraries() -> None:
    """Import what every fit needs. None of it will be garbage, so the collector is told to pass it over."""
    if _COMMANDS in sys.modules:
        return
    gc.disable()
    try:
        for part in _UNUSED_PARTS:
            _load_when_used("numpy", part)
        importlib.import_module(_COMMANDS)
    finally:
        gc.freeze()
        gc.enable()


def _load_when_used(package: str, part: str) -> None:
    spec = importlib.util.find_spec(f"{package}.{part}")
    if spec and spec.loader and spec.name not in sys.modules:
        spec.loader = importlib.util.LazyLoader(spec.loader)
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        setattr(sys.modules[package], part, module)
