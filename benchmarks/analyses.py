"""Time the commands that work on a saved fit, each as a whole process."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.cases import Case
from benchmarks.fits import BGLM, BGLM_DONE, fit_peer, fresh_folder, repeated, write_spec
from benchmarks.places import SCRIPTS
from benchmarks.timing import FINISHED, Timing, timed
from benchmarks.tools import CORES, brms_environment, plain_environment

# bglm's arguments and the matching call. Only ppcheck draws a plot, on both sides.
ANALYSES = {
    "ppcheck": (["ppcheck"], "pp_check"),
    "loo": (["compare", "--method", "loo", "--no-plots"], "loo"),
    "bridge": (["compare", "--method", "bridge", "--no-plots"], "bridge_sampler"),
    "hypothesis": (["hypothesis", "--no-plots"], "hypothesis"),
    "effects": (["effects", "--no-plots"], "emmeans"),
    "predict": (["predict", "--type", "expected", "--no-plots"], "fitted"),
}

_PRIOR = "normal(0, 5)"  # Bayes factors need a proper one
_PREPARING_CAPS = 4  # making the saved fit is not timed, and may take this many caps


def measure_analyses(tool: str, case: Case, cap: float, repeats: int) -> dict[str, Any]:
    folder = fresh_folder(case.name, f"{tool}-analyses")
    prepare, analyse = (_prepare_bglm, _analyse_bglm) if tool == "bglm" else (_prepare_brms, _analyse_brms)
    if prepare(case, folder, _PREPARING_CAPS * cap).outcome != FINISHED:
        return {}
    return {name: asdict(repeated(partial(analyse, name, case, folder, cap), repeats)) for name in ANALYSES}


def _prepare_bglm(case: Case, folder: Path, cap: float) -> Timing:
    spec = write_spec(
        case,
        folder,
        priors={"b": _PRIOR},
        checks={"predictive": ["dens_overlay"]},
        hypotheses=[f"{case.focus} = 0"],
        effects={"curve": {"means": case.focus, "at": {case.focus: [0, 1]}}},
    )
    command = [BGLM, "fit", spec, "--no-plots", "--cores", str(CORES)]
    return timed(command, plain_environment(), folder / "fit.log", cap, BGLM_DONE)


def _analyse_bglm(name: str, case: Case, folder: Path, cap: float, _seed: int) -> Timing:
    verb, *options = ANALYSES[name][0]
    command = [BGLM, verb, "model.yaml", *options, "--no-fit", "--cores", str(CORES)]
    return timed(command, plain_environment(), folder / f"{name}.log", cap, BGLM_DONE)


def _prepare_brms(case: Case, folder: Path, cap: float) -> Timing:
    return fit_peer("brms", case, folder, cap, save="fit.rds", prior=_PRIOR)


def _analyse_brms(name: str, case: Case, folder: Path, cap: float, _seed: int) -> Timing:
    command = ["Rscript", SCRIPTS / "analyse_brms.R", "fit.rds", name, case.focus]
    return timed(command, brms_environment(), folder / f"{name}.log", cap)
