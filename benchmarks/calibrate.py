"""Simulation-based calibration of the fast paths (Talts, Betancourt, Simpson, Vehtari and Gelman, 2018).

Draw parameters from the prior and data from them, fit, and rank the truth among the posterior draws. A
right posterior gives uniform ranks: for each parameter, for group effects, and for the log likelihood.

usage: calibrate.py [--simulations N] [SETTING...]
"""

import argparse
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from bglm_cli.arrays import Array
from bglm_cli.engine.cores import available_cores
from bglm_cli.engine.settings import Resources
from bglm_cli.fitting.fit import fit_model
from bglm_cli.model.build import build_model, load_model
from bglm_cli.model.model import Model
from bglm_cli.posterior.prediction import row_blocks
from bglm_cli.spec.load import spec_from_mapping
from bglm_cli.spec.schema import SamplerSpec
from bglm_cli.terms.blocks import draw_effects
from bglm_cli.terms.parameters import State

FALSE_ALARM = 0.01  # over the whole run
DRAWS, EVERY = 600, 6
PRIORS = {"Intercept": "normal(0, 1)", "b": "normal(0, 0.5)"}
SIGMA, SD = {"sigma": "lognormal(0, 0.5)"}, {"sd": "normal(0, 1)"}
LKJ = SD | {"cor": "lkj(2)"}


@dataclass(frozen=True)
class Setting:
    formula: str
    family: str
    groups: int
    per_group: int
    items: int = 3
    priors: dict[str, object] = field(default_factory=dict)


BOUNDED: dict[str, object] = {
    "b_x": {"prior": "normal(0, 1)", "lb": 0},
    "b_f": {"prior": "cauchy(0, 0.7)", "scale": "sigma"},
}
SETTINGS = {
    "statistics_8_rows": Setting("y ~ x + f", "gaussian", 4, 2, priors=SIGMA | BOUNDED),
    "integrated_slopes": Setting("y ~ x + (1 + f | g)", "gaussian", 14, 4, priors={**SIGMA, **LKJ}),
    "integrated_small_sd": Setting(
        "y ~ x + (1 | g)", "gaussian", 20, 2, 3, {**SIGMA, "sd": "normal(0, 0.1)"}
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
}


def design(setting: Setting) -> Model:
    rng, count = np.random.default_rng(0), setting.groups * setting.per_group
    table = pd.DataFrame(
        {
            "g": np.repeat(np.arange(setting.groups), setting.per_group),
            "h": rng.permutation(np.arange(count) % setting.items),
            "f": np.arange(count) % 2,
            "x": rng.normal(size=count),
            "se": rng.uniform(0.3, 1, count),
            "y": rng.permutation(np.arange(count) % 2),
        }
    )
    spec = {"data": "table.csv", "formula": setting.formula, "family": setting.family}
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(Path(folder) / "table.csv", index=False)
        return load_model(spec_from_mapping(spec | {"priors": PRIORS | setting.priors}, Path(folder)))


def watched(model: Model, state: State) -> Array:
    """(S, statistics): every parameter, the first and last effect of each block, and the log likelihood."""
    ends = [index for block in model.blocks for index in (block.start, block.span.stop - 1)]
    total = sum(block.log_likelihood().sum(axis=1) for block in row_blocks(model, state))
    return np.column_stack(
        [*(q.evaluate(state.values) for q in model.quantities), state.effects[:, ends], total]
    )


def simulate(name: str, seed: int) -> tuple[Array, bool]:
    """The truth's ranks, spread evenly over (0, 1), and whether the fit fell back."""
    template, rng = design(SETTINGS[name]), np.random.default_rng([seed, *name.encode()])
    values = template.prior.draw(1, rng)
    truth = State(values, draw_effects(template.blocks, values, rng))
    y = np.hstack([block.simulate(rng)["y"] for block in row_blocks(template, truth)])[0]
    dataset = replace(template.dataset, frame=template.dataset.frame.assign(y=y))
    model = build_model(template.spec, dataset, template.learned)
    fit = fit_model(model, SamplerSpec(chains=1, draws=DRAWS, seed=seed), Resources(cores=1))
    thinned = watched(model, fit.state.take(slice(None, None, EVERY)))
    ranks = (thinned < watched(model, truth)).sum(axis=0)
    return (ranks + rng.random(len(ranks))) / (len(thinned) + 1), len(fit.runs[0].attempts) > 1


def least_p_value(ranks: Array) -> float:
    """Bonferroni-adjusted over the statistics, of tests for a shift and for a wrong width."""
    tests = [stats.kstest(each, "uniform").pvalue for each in (*ranks.T, *np.abs(2 * ranks.T - 1))]
    return min(1.0, min(tests) * len(tests))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="SETTING", help=", ".join(SETTINGS))
    parser.add_argument("--simulations", type=int, default=400)
    options = parser.parse_args()
    names, failed = options.settings or list(SETTINGS), 0
    print(
        "| setting | simulations | statistics | fell back | adjusted p | ranks |\n|---|---|---|---|---|---|"
    )
    with ProcessPoolExecutor(available_cores()) as pool:
        for name in names:
            ranks, fell_back = zip(
                *pool.map(partial(simulate, name), range(options.simulations)), strict=True
            )
            p_value = least_p_value(np.array(ranks))
            is_uniform = p_value > FALSE_ALARM / len(names)
            failed += not is_uniform
            cells = (name, len(ranks), len(ranks[0]), sum(fell_back), f"{p_value:.2g}")
            print(
                "|",
                " | ".join(map(str, cells)),
                "|",
                "uniform" if is_uniform else "NOT UNIFORM",
                "|",
                flush=True,
            )
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
