"""`bglm calibrate` on each fast path and each kind of model, with weak data and few groups among them.

usage: calibrate.py [--simulations N] [--keep FOLDER] [SETTING...]
"""

import argparse
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from bglm_cli.api.process import working
from bglm_cli.spec.load import spec_from_mapping
from bglm_cli.spec.schema import Spec
from bglm_cli.workflow.refitting import plan_calibration

FALSE_ALARM = 0.01  # over the whole run
# Half the usual draws. Thinning allows for slow chains, so few fits need be left out for them.
SAMPLING = {"sampler.chains": 2, "checks.convergence": {"ess": 100, "rhat": 1.03}}
PRIORS = {"Intercept": "normal(0, 1)", "b": "normal(0, 0.5)"}
SIGMA, SD = {"sigma": "lognormal(0, 0.5)"}, {"sd": "normal(0, 1)"}
LKJ = SD | {"cor": "lkj(2)"}
HALF = "normal(0, 0.7)"
AR, MA = {"ar": "normal(0, 0.4)"}, {"ma": "normal(0, 0.4)"}
GP = {"sdgp": HALF, "lscale": "lognormal(-1, 0.4)"}


@dataclass(frozen=True)
class Setting:
    """A model, and the size of the table whose predictors it is simulated on."""

    formula: str
    family: str
    groups: int
    per_group: int
    items: int = 3
    priors: Mapping[str, object] = field(default_factory=dict)
    keys: Mapping[str, object] = field(default_factory=dict)  # further ones of the spec


def _imputing(response: str) -> dict[str, object]:
    return {"formula": [f"{response} ~ mi(m) + f", "m | mi() ~ x"], "rescor": False, "design.missing": 0.25}


def _levels(count: int) -> dict[str, object]:
    return {"data.factors": {"y": {"levels": [str(level + 1) for level in range(count)]}}}


BOUNDED: dict[str, object] = {
    "b_x": {"prior": "normal(0, 1)", "lb": 0},
    "b_f": {"prior": "cauchy(0, 0.7)", "scale": "sigma"},
}
SETTINGS = {
    "statistics_8_rows": Setting("y ~ x + f", "gaussian", 4, 2, priors=SIGMA | BOUNDED),
    "integrated_slopes": Setting("y ~ x + (1 + f | g)", "gaussian", 14, 4, priors={**SIGMA, **LKJ}),
    "uncentred_slopes": Setting(
        "y ~ x + (1 + age | g)", "gaussian", 20, 4, priors=SIGMA | LKJ | {"sd_g__age": "normal(0, 0.15)"}
    ),
    "integrated_small_sd": Setting(
        "y ~ x + (1 | g)", "gaussian", 20, 2, 3, {**SIGMA, "sd": "normal(0, 0.1)"}
    ),
    "integrated_nested": Setting(
        "y ~ x + arm + (1 | school) + (1 + f | g)", "gaussian", 16, 3, priors={**SIGMA, **LKJ}
    ),
    "integrated_membership": Setting("y ~ x + (1 | mm(g, h))", "gaussian", 14, 3, 14, SIGMA | SD),
    "integrated_pedigree": Setting(
        'y ~ x + (1 | gr(g, cov = "pedigree.csv"))', "gaussian", 1010, 1, priors=SIGMA | SD
    ),
    "meta_3_groups": Setting("y | se(se) ~ x + (1 | g)", "gaussian", 3, 2, priors={**SD}),
    "gaussian_4_groups": Setting("y ~ x + (1 + x | g)", "gaussian", 4, 4, priors={**SIGMA, **LKJ}),
    "gaussian_crossed": Setting("y ~ x + (1 | g) + (1 | h)", "gaussian", 40, 6, 34, {**SIGMA, **SD}),
    "logistic_12_rows": Setting("y ~ x + f", "bernoulli", 6, 2),
    "logistic_merged_rows": Setting("y ~ f", "bernoulli", 50, 4),
    "poisson_4_groups": Setting("y ~ x + (1 | g)", "poisson", 4, 4, priors={**SD}),
    "poisson_slopes": Setting("y ~ x + (1 + f | g)", "poisson", 18, 4, priors={**LKJ}),
    "logistic_weak_groups": Setting("y ~ x + (1 | g) + (1 | h)", "bernoulli", 40, 2, priors={**SD}),
    "logistic_skewed_levels": Setting("y ~ x + (1 | g)", "bernoulli", 90, 4, priors={"sd": "normal(0, 3)"}),
    "laplace": Setting("y ~ x + f", "bernoulli", 20, 3, keys={"sampler.algorithm": "laplace"}),
    "pathfinder": Setting(
        "y ~ x + (1 | g)", "gaussian", 20, 4, 3, SIGMA | SD, {"sampler.algorithm": "pathfinder"}
    ),
    "logistic_small_clusters": Setting(
        "y ~ x + (1 | g)", "bernoulli", 150, 3, priors={"sd": "lognormal(1.3, 0.3)"}
    ),
    "poisson_small_clusters": Setting(
        "y ~ x + (1 + f | g)", "poisson", 120, 2, priors=LKJ | {"sd": "lognormal(0.3, 0.3)"}
    ),
    "series_arma": Setting("y ~ x + arma(time, g, cov = TRUE)", "gaussian", 4, 8, priors=SIGMA | AR | MA),
    "series_lagged": Setting("y ~ x + (1 | g) + ar(time, g)", "gaussian", 6, 6, priors=SIGMA | SD | AR),
    "series_unstructured": Setting("y ~ f + unstr(time, g)", "gaussian", 12, 3, priors=SIGMA),
    "series_latent": Setting("y ~ x + ar(time, g, cov = TRUE)", "poisson", 4, 8, priors=AR | {"sderr": HALF}),
    "space_bym2": Setting(
        'y ~ x + car("map.csv", gr = g, type = "bym2")', "poisson", 12, 2, priors={"sdcar": HALF}
    ),
    "space_proper": Setting(
        'y ~ x + car("map.csv", gr = g)', "gaussian", 12, 2, priors=SIGMA | {"sdcar": HALF}
    ),
    "horseshoe": Setting("y ~ x + f + x:f", "gaussian", 10, 2, priors=SIGMA | {"b": "horseshoe(3)"}),
    "r2d2_shared": Setting(
        "y ~ x + f + (1 | g)", "bernoulli", 14, 4, priors={"b": "R2D2(0.3, 6, main = TRUE)", "sd": "R2D2()"}
    ),
    "gp_exact": Setting("y ~ gp(x) + f", "gaussian", 10, 2, priors=SIGMA | GP),
    "gp_basis": Setting("y ~ gp(x, k = 10) + f", "bernoulli", 20, 3, priors={**GP}),
    "smooth": Setting("y ~ s(x, k = 6) + f", "gaussian", 15, 2, priors=SIGMA | {"sds": HALF}),
    "groups_membership": Setting("y ~ x + (1 | mm(g, h))", "gaussian", 8, 4, 8, SIGMA | SD),
    "groups_student_by": Setting(
        'y ~ x + (1 | gr(g, by = arm, dist = "student"))', "gaussian", 12, 3, priors=SIGMA | SD
    ),
    "monotonic": Setting("y ~ mo(h) + x", "gaussian", 10, 3, 4, {**SIGMA}),
    "measured": Setting(
        "y ~ me(x, se)",
        "gaussian",
        10,
        2,
        priors=SIGMA | {"meanme": "normal(0, 1)", "sdme": "lognormal(0, 0.3)"},
    ),
    "missing_integrated": Setting("", "gaussian", 10, 3, priors={**SIGMA}, keys=_imputing("y | mi()")),
    "missing_sampled": Setting(
        "", "bernoulli", 10, 4, priors={**SIGMA}, keys=_imputing("y") | {"family": ["bernoulli", "gaussian"]}
    ),
    "many_categories": Setting("y ~ x", "categorical", 20, 4, keys=_levels(6)),
    "many_thresholds": Setting("y ~ x", "cumulative", 20, 4, keys=_levels(15)),
    "ordinal_specific": Setting(
        "y ~ x + cs(f)", "acat", 20, 3, keys={"data.factors": {"y": {"levels": ["1", "2", "3", "4"]}}}
    ),
    "cox": Setting("y | cens(censored) ~ x + f", "cox", 20, 3, keys={"design.censor": "uniform(1, 3)"}),
    "cox_strata": Setting(
        "y | cens(censored) + bhaz(gr = arm) ~ x", "cox", 20, 4, keys={"design.censor": "uniform(1, 3)"}
    ),
    "mixture": Setting(
        "y ~ 1",
        "mixture(gaussian, gaussian)",
        20,
        3,
        priors={f"Intercept_mu{k}": f"normal({4 * k - 6}, 1)" for k in (1, 2)}
        | {f"sigma{k}": "lognormal(0, 0.3)" for k in (1, 2)}
        | {"theta": "dirichlet(6, 6)"},  # with a component almost empty, many fits exit 3
    ),
    "wiener": Setting(
        "y | dec(upper) ~ f",
        "wiener",
        20,
        3,
        priors={"bs": "lognormal(0.3, 0.2)", "ndt": "lognormal(-1.5, 0.2)"},
    ),
}


def spec_of(setting: Setting, folder: Path) -> Spec:
    """The setting's spec, with its table, and a map and a pedigree of its groups, in `folder`."""
    rng, count = np.random.default_rng(0), setting.groups * setting.per_group
    groups = np.repeat(np.arange(setting.groups), setting.per_group)
    table = {
        "g": groups,
        "h": rng.permutation(np.arange(count) % setting.items),
        "f": np.arange(count) % 2,
        "x": rng.normal(size=count),
        "se": rng.uniform(0.3, 1, count),
        "time": np.arange(count) % setting.per_group,
        "age": 8 + 2 * (np.arange(count) % setting.per_group),
        "arm": groups % 2,
        "school": groups // 4,
    }
    pd.DataFrame(table).to_csv(folder / "table.csv", index=False)
    ladder = [(area, area + step) for step in (1, 3) for area in range(setting.groups - step)]
    pd.DataFrame(ladder, columns=["from", "to"]).to_csv(folder / "map.csv", index=False)
    family = [(k, k // 20 * 2, k // 4 * 2 + 1) if k > 3 else (k, "NA", "NA") for k in range(setting.groups)]
    pd.DataFrame(family, columns=["id", "sire", "dam"]).to_csv(folder / "pedigree.csv", index=False)
    formula = setting.formula
    for name in ("map.csv", "pedigree.csv"):
        formula = formula.replace(name, str(folder / name))
    spec = {"data": "table.csv", "formula": formula, "family": setting.family, **SAMPLING}
    shared = {} if setting.family.startswith("mixture") else PRIORS  # whose keys name their component
    return spec_from_mapping({**spec, **setting.keys, "priors": {**shared, **setting.priors}}, folder)


def main() -> int:
    """Print a row for each setting. The exit status is 1 unless all are calibrated."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="SETTING", help=", ".join(SETTINGS))
    parser.add_argument("--simulations", type=int, default=400)
    parser.add_argument(
        "--keep", type=Path, help="save the ranks here, and go on from them; empty it after a change"
    )
    options = parser.parse_args()
    if unknown := set(options.settings) - SETTINGS.keys():
        parser.error(f"no such setting: {', '.join(sorted(unknown))}")
    names, failed = options.settings or list(SETTINGS), 0
    print("| setting | simulations | quantities | failed | tried again | least adjusted p | verdict |")
    print("|---" * 7 + "|")
    for name in names:
        with tempfile.TemporaryDirectory() as folder, working() as runner:
            spec = spec_of(SETTINGS[name], Path(folder))
            plan = plan_calibration(spec, options.simulations, FALSE_ALARM / len(names))
            found = plan(replace(runner, journals=options.keep)).document()
        least = min((row["p_value"] for row in found["quantities"]), default=np.nan)
        cells = (name, found["simulations"], len(found["quantities"]), found["failed"], found["retried"])
        print("|", " | ".join(map(str, (*cells, f"{least:.2g}", found["verdict"]))), "|", flush=True)
        for failure in found["failures"]:
            print(f"{name}: {failure}", file=sys.stderr)
        failed += not found["passed"]
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
