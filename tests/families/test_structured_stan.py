"""Both Stan programs of the Cox, Wiener, Dirichlet and mixture families, against NumPy."""

import numpy as np
import pytest
from scipy import special, stats

from bglm_cli.engine.stan_program import log_prob
from bglm_cli.model.readable import ReadableProgram
from bglm_cli.program.modes import with_rates
from bglm_cli.program.plan import noncentred_program
from bglm_cli.stan.names import identifier
from tests.families.programs import sample_near, unoptimised
from tests.model.test_readable import assert_valid
from tests.models import grouped_table, model_of

RESPONSES = {
    "cox": ["t1 | cens(code, t1 + 0.5) + trunc(lb = t1 / 3) + bhaz(gr = f) + weights(w) ~ x"],
    "wiener": ["rt | dec(yes) ~ x", "bias ~ x"],
    "dirichlet(refcat = s2)": ["cbind(s1, s2, s3) ~ x"],
    "mixture(gaussian, gaussian)": ["y ~ x"],
    "mixture(lognormal, weibull)": ["t2 | cens(code, t2 + 0.5) + trunc(lb = t2 / 3) ~ 1", "theta2 ~ x"],
    "mixture(poisson, zero_inflated_poisson, poisson)": ["count | weights(w) ~ 1"],
    "mixture(poisson, poisson, poisson)": ["n | weights(w) ~ 1", "theta1 + theta3 ~ x"],
    "mixture(lognormal, lognormal)": ["se ~ 1", "sigma1 ~ x"],
}


def table(groups=6):
    frame = grouped_table(groups=groups, per_group=5)
    shares = special.softmax(frame[["x", "se", "y"]].to_numpy() / 2, axis=1)
    return frame.assign(
        t1=np.exp(frame.y / 2), t2=np.exp(frame.y2 / 3), rt=0.3 + frame.x**2, code=frame.t.clip(1) - 2,
        s1=shares[:, 0], s2=shares[:, 1], s3=shares[:, 2], n=frame["count"] + 2,
    )  # fmt: skip


@pytest.fixture(scope="module")
def program():
    formulas = [formula for own in RESPONSES.values() for formula in own]
    return noncentred_program(model_of(table(), formulas, family=list(RESPONSES), rescor=False), "rough")[0]


def test_the_fast_path(program):
    program = with_rates(program)
    assert len(program.geometry.baselines.rates)
    z = 0.5 * np.random.default_rng(0).normal(size=(3, program.geometry.size))
    with unoptimised():
        densities, gradients = log_prob(program.code, program.data, {"z": z})
    assert densities == pytest.approx(program.log_density(z), abs=1e-7)
    steps = 1e-5 * np.eye(z.shape[1])
    slopes = (program.log_density(z[0] + steps) - program.log_density(z[0] - steps)) / 2e-5
    assert gradients[0] == pytest.approx(slopes, abs=1e-4)


def test_the_readable_program(program):
    model, readable, rng = program.model, ReadableProgram(program.model), np.random.default_rng(0)
    ((_, start),) = program.states(0.5 * rng.normal(size=(1, program.geometry.size)), rng)
    draws, density = sample_near(readable, start, 300)
    assert density == pytest.approx(readable.log_density(draws)[:3], abs=1e-7)
    state = readable.state(draws)
    for quantity in model.quantities:
        name, _, place = readable.reported[quantity.name].rstrip("]").partition("[")
        found = draws[name][:, int(place) - 1] if place else draws[name]
        assert found == pytest.approx(quantity.evaluate(state.values)), quantity.name
    distributions = model.distributions(state.values, model.rows.linear(state))
    for submodel in model.submodels:
        response, given = (
            submodel.response,
            (model.rows.outcomes[submodel.name], distributions[submodel.name]),
        )
        ours, theirs = (
            [response.simulate(*given, rng) for _ in range(9)],
            draws[identifier(f"{submodel.name}_rep")],
        )
        if "dec" in response.additions:
            ours = [y * (2 * response.simulate_decisions(*given, y, rng) - 1) for y in ours]
        below, ties = (np.array(ours) < theirs).sum(axis=0), (np.array(ours) == theirs).sum(axis=0)
        ranks = rng.integers(below, below + ties + 1)  # uniform on 0 to 9
        assert stats.chisquare(np.bincount(ranks.ravel(), minlength=10)).pvalue > 1e-5, submodel.name


@pytest.mark.parametrize(
    ("formulas", "family"),
    [
        (["t1 | weights(se) + cens(code, t1 + 1) ~ x + (1 | g)"], "cox(softplus)"),
        (["rt | weights(se) + dec(yes) ~ x", "bs + ndt ~ x + (1 | p | g)"], "wiener"),
        (["cbind(s1, s2, s3) | weights(se) ~ x", "mus3 ~ 1", "phi ~ x"], "dirichlet"),
        (
            ["count | trials(n) + weights(se) + cens(yes) ~ x", "theta1 ~ x"],
            "mixture(binomial, beta_binomial)",
        ),
        (["t1 | trunc(ub = 99) ~ x"], "mixture(student, skew_normal, exgaussian, gamma, shifted_lognormal)"),
        (["yes ~ x + (1 | g)"], "mixture(bernoulli, bernoulli(probit))"),
    ],
)
def test_other_forms_are_valid_stan(formulas, family, tmp_path):
    """With a weight for each row, so that the fast path takes the rows one by one."""
    model = model_of(table(groups=25), formulas, family=family)
    assert_valid(ReadableProgram(model).code, tmp_path)
    assert_valid(noncentred_program(model, "rough")[0].code, tmp_path)
