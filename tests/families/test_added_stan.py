"""Both Stan programs against NumPy, for thresholds, rates, measurement errors and joint priors.

One model holds them all, so that each program is compiled once; stanc checks the other forms.
"""

import numpy as np
import pytest

from bglm_cli.engine.stan_program import log_prob
from bglm_cli.model.readable import ReadableProgram
from bglm_cli.program.plan import noncentred_program
from tests.families.programs import sample_near, unoptimised
from tests.families.test_thresholds import TABLE
from tests.model import test_readable
from tests.models import model_of

RESPONSES = {
    "ragged | thres(gr = item) ~ x": "cumulative(probit)",
    "level | thres(gr = g) ~ x": "sratio(threshold = equidistant)",
    "summed ~ cs(x)": "cumulative(threshold = sum_to_zero)",
    "adjacent ~ x + cs(z) + (cs(1) | g)": "acat",
    "hurdle | thres(gr = item) ~ x": "hurdle_cumulative",
    "pois | rate(days) ~ x": "poisson",
    "nb | rate(days) + trunc(ub = 60) ~ x": "negbinomial",
    "geo | rate(days) ~ 1": "geometric",
    "noisy | mi(error) ~ 1": "gaussian",
    "size | mi(error / 9) ~ 1": "lognormal",
    "shrunk ~ x + mi(size) + (1 | item)": "gaussian",
}
PRIORS = {
    "b": "normal(0, 1)",
    "b_shrunk": "R2D2(0.3, 4, main = TRUE)",
    "sd_shrunk": "R2D2()",
    "Intercept_ragged": "0.8 * normal(-1, 1) + 0.2 * student_t(3, 0, 3)",
    "sigma_noisy": "0.5 * normal(1, 1) + 0.3 * gamma(2, 2) + 0.2 * cauchy(0, 1)",
}
DATA = TABLE.assign(size=TABLE.days.mask(TABLE.index == 3) / 9, share=np.clip(TABLE.x / 2, 0, 1))


@pytest.fixture(scope="module")
def model():
    return model_of(DATA, list(RESPONSES), family=list(RESPONSES.values()), priors=PRIORS, rescor=False)


def near_start(program, count):
    return 0.1 * np.random.default_rng(0).standard_normal((count, program.geometry.size))


def test_the_fast_paths_density_is_numpys(model):
    program = noncentred_program(model, "rough")[0]
    z = near_start(program, 3)
    with unoptimised():
        found, _ = log_prob(program.code, program.data, {"z": z})
    assert found == pytest.approx(program.log_density(z), rel=1e-9)


def test_the_readable_program_is_numpys(model):
    rough, program = noncentred_program(model, "rough")[0], ReadableProgram(model)
    ((_, start),) = rough.states(near_start(rough, 1), np.random.default_rng(0))
    draws, density = sample_near(program, start, 100)
    sampled = program, start, draws, density
    test_readable.test_the_density_is_numpys(sampled)
    test_readable.test_the_maps_are_inverses(sampled)
    test_readable.test_log_lik_and_reported_quantities_are_numpys(sampled)
    test_readable.test_replicates_are_distributed_as_numpys(sampled)


@pytest.mark.parametrize(
    ("formulas", "spec"),
    [
        (["go ~ cs(x)", "disc ~ 0 + z"], {"family": "cumulative(probit)"}),
        (["go ~ (cs(x) || g) + (1 | g)"], {"family": "cratio(cloglog)"}),
        (["hurdle ~ cs(item)", "hu ~ x"], {"family": "hurdle_cumulative(cauchit, threshold = equidistant)"}),
        (["go | thres(gr = g) ~ 1"], {"family": "acat(probit, threshold = sum_to_zero)"}),
        (["pmin(go, 2) ~ cs(x)"], {"family": "cumulative(threshold = equidistant)"}),
        (["nb | rate(days) + cens(0 * nb) ~ (1 | g)", "shape ~ x"], {"family": "negbinomial(identity)"}),
        (["pois | rate(days) ~ x + (1 | g)"], {"family": "poisson"}),
        (["noisy | mi(error) ~ 1", "size | mi(error) ~ x"], {"rescor": True}),
        (["size | mi(error) + se(days) ~ x"], {}),
        (["share ~ x + (1 | g)", "phi ~ z"], {"family": "ordered_beta"}),
        (["noisy ~ s(x, k = 4) + gp(z)"], {"priors": {"sds": "horseshoe()", "sdgp": "horseshoe()"}}),
        (
            ["noisy ~ x + (1 + z | g)"],
            {"priors": {"b": "horseshoe()", "sd_g__z": "horseshoe(3, main = TRUE)"}},
        ),
        (
            ["noisy ~ poly(x, 14)"],
            {"priors": {"b": {"prior": "normal(0, 1) / 2 + normal(1, 2) / 2", "scale": "sigma"}}},
        ),
    ],
)
def test_other_forms_are_valid_stan(formulas, spec, tmp_path):
    model = model_of(DATA, formulas, default_priors="rstanarm", **spec)
    program = noncentred_program(model, "rough")[0]
    assert np.isfinite(program.log_density(near_start(program, 2))).all()
    for code in (program.code, ReadableProgram(model).code):
        test_readable.assert_valid(code, tmp_path)
