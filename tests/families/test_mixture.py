"""Mixtures: their densities against SciPy, their names and priors, and their modes and labels."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

from bglm_cli.analysis.summary.coefficients import coefficients
from bglm_cli.errors import InputError
from bglm_cli.families.registry import parse_family
from bglm_cli.families.values import Value
from bglm_cli.model.readable import ReadableProgram
from bglm_cli.program.modes import find_modes
from bglm_cli.program.search.components import label_failures
from bglm_cli.terms.parameters import State
from tests.families.cases import response_of
from tests.model.test_readable import assert_valid, somewhere
from tests.models import grouped_table, model_of, priors_of

COLUMNS = {"y": [0.4, 1.5, 3.0, 6.0], "c": [0, 1, -1, 2], "y2": [0, 0, 0, 7.0], "lb": [0.1, 1, 0.5, 2]}
GIVEN = {"mu1": 1.0, "sigma1": 2.0, "mu2": 1.2, "sigma2": 0.5}
VALUES = {name: Value(np.array([[x]])) for name, x in GIVEN.items()} | {
    "theta": Value(np.array([[[0.3, 0.7]]]))
}
LAWS = stats.norm(1, 2), stats.lognorm(0.5, scale=np.exp(1.2))


def test_each_component_is_censored_and_truncated_by_itself():
    response, outcome = response_of(
        "mixture(gaussian, lognormal)", "y | cens(c, y2) + trunc(lb = lb)", **COLUMNS
    )
    each = [[law.pdf(0.4), law.sf(1.5), law.cdf(3) - law.cdf(0.5), law.cdf(7) - law.cdf(6)] for law in LAWS]
    joint = np.array([[0.3], [0.7]]) * each / [law.sf(COLUMNS["lb"]) for law in LAWS]
    assert response.log_likelihood(outcome, VALUES)[0] == pytest.approx(np.log(joint.sum(axis=0)))
    assert response.memberships(outcome, VALUES)[0] == pytest.approx((joint / joint.sum(axis=0)).T)
    assert response.derive("theta2", outcome, VALUES) == pytest.approx(0.7)


@pytest.mark.parametrize("lower", [-np.inf, 2])
def test_moments_tails_and_draws(lower):
    left = "y" if lower < 0 else f"y | trunc(lb = {lower})"
    response, outcome = response_of("mixture(gaussian, lognormal)", left, y=[3.0])

    def expect(function):
        def density(y):
            return sum(
                share * law.pdf(y) / law.sf(lower) for share, law in zip((0.3, 0.7), LAWS, strict=True)
            )

        return integrate.quad(lambda y: function(y) * density(y), max(lower, -30), 100, points=[2.5, 3, 4])[0]

    mean = expect(lambda y: y)
    assert response.expectation(outcome, VALUES).item() == pytest.approx(mean)
    assert response.variance(outcome, VALUES).item() == pytest.approx(expect(lambda y: (y - mean) ** 2))
    assert response.cdf(outcome, VALUES).item() == pytest.approx(expect(lambda y: y <= 3))
    restricted = response.restricted_mean(outcome, VALUES, np.array([4.0]))
    assert restricted.item() == pytest.approx(expect(lambda y: min(y, 4)))
    drawn = response.simulate(
        outcome, VALUES | {"mu1": Value(np.ones((20_000, 1)))}, np.random.default_rng(0)
    )
    assert (drawn <= 3).mean() == pytest.approx(expect(lambda y: y <= 3), abs=0.012)
    assert drawn.mean() == pytest.approx(mean, abs=0.06)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("mixture(gaussian, nmix = 3)", "mixture(gaussian, gaussian, gaussian)"),
        (
            'mixture("poisson", negbinomial(), nmix = 2:1, order = TRUE)',
            "mixture(poisson, poisson, negbinomial, order = mu)",
        ),
        (
            "mixture(flist = list(Gamma(log), Gamma(log)), order = 'none')",
            "mixture(gamma, gamma, order = none)",
        ),
    ],
)
def test_spellings(text, name):
    assert parse_family(text).name == name


TABLE = grouped_table()


def test_names_and_default_priors_are_brmss():
    formulas = ["y ~ 1", "mu2 ~ x", "sigma1 ~ x", "theta2 + theta3 ~ x"]
    model = model_of(TABLE, formulas, family="mixture(gaussian, student, gaussian)", default_priors="brms")
    priors, alone = priors_of(model), priors_of(model_of(TABLE, "y ~ 1", default_priors="brms"))
    assert (
        priors["Intercept_mu3_centered"] == alone["Intercept_centered"] and priors["sigma2"] == alone["sigma"]
    )
    assert priors["nu2"] == "gamma(2, 0.1)" and priors["Intercept_theta3_centered"] == "logistic(0, 1)"
    assert "b_mu2_x" in priors and "b_mu1_x" not in priors and not any("theta1" in name for name in priors)
    scale = coefficients(model)["b_theta3_x"].scale
    assert scale.kind(1) == "odds ratio" and "component 3 against component 1" in scale.subject
    values, rows = np.array([[p.start for p in model.parameters]]) + 0.3, model.rows
    linear = rows.linear(State(values, np.zeros((1, 0))))
    found = model.submodels[0].response.derive(
        "theta1", rows.outcomes["y"], model.distributions(values, linear)["y"]
    )
    assert found == pytest.approx(
        special.softmax([0 * linear["theta2"], linear["theta2"], linear["theta3"]], 0)[0]
    )


@pytest.mark.parametrize(
    ("formula", "family", "problem"),
    [
        ("y ~ x", "mixture(gaussian)", "from 2 to 20 components"),
        ("y ~ x", "mixture(gaussian, nmix = 1.5)", "nmix in mixture"),
        ("y ~ x", "mixture(gaussian, gaussian, order = sigma)", "order in mixture"),
        ("count ~ x", "mixture(gaussian, poisson)", "of another kind"),
        ("rating ~ x", "mixture(cumulative, cumulative)", "cannot be in this mixture"),
        ("count ~ x", "mixture(hurdle_gamma, hurdle_gamma)", "point masses"),
        ("y ~ x", "mixture(gaussian, lognormal)", "the lognormal family takes only"),
        ("y ~ 0 + f", "mixture(gaussian, gaussian)", "mu1 has none"),
        (["y ~ 1", "theta1 ~ x"], "mixture(gaussian, nmix = 3)", "1 of the 3 mixing proportions"),
    ],
)
def test_refusals(formula, family, problem):
    with pytest.raises(InputError, match=problem):
        model_of(TABLE, formula, family=family)


def test_shares_can_be_fixed_and_parameters_tied_as_in_brms(tmp_path):
    formula = "bf(y ~ x, theta1 = 1, theta2 = 2, theta3 = 5, sigma1 = 'sigma3')"
    model = model_of(TABLE, formula, family="mixture(gaussian, nmix = 3)")
    readable, start = ReadableProgram(model), somewhere(model)
    found = {quantity.name: quantity.evaluate(start.values).item() for quantity in model.quantities}
    assert [found[f"theta{k}"] for k in (1, 2, 3)] == pytest.approx([1 / 8, 2 / 8, 5 / 8])
    assert found["sigma1"] == found["sigma3"] != found["sigma2"] and readable.reported["sigma1"] == "sigma3"
    assert_valid(readable.code, tmp_path)
    for priors, problem in (
        ({"sigma2": "constant(mu1)"}, "be tied"),
        ({"theta1": "beta(2, 2)"}, "add up to 1"),
    ):
        with pytest.raises(InputError, match=problem):
            model_of(TABLE, "y ~ x", family="mixture(gaussian, gaussian)", priors=priors)


def at_modes(model, *names):
    quantities = {quantity.name: quantity for quantity in model.quantities}
    search = find_modes(model, "fast")
    assert search.trusted and search.modes[0].path == "fast"
    return [[quantities[name].evaluate(mode.values[None])[0] for name in names] for mode in search.modes]


def clusters(means, sizes, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"y": rng.normal(np.repeat(means, sizes))})


@pytest.mark.parametrize("order", ["mu", "none"])
def test_small_clusters_are_found_and_one_labelling_is_kept(order):
    model = model_of(
        clusters([0, 8, 14], [200, 12, 12]), "y ~ 1", family=f"mixture(gaussian, nmix = 3, order = {order})"
    )
    found, *others = at_modes(model, "b_mu1_Intercept", "b_mu2_Intercept", "b_mu3_Intercept")
    assert found == pytest.approx([0, 8, 14], abs=0.7)
    assert not any(sorted(other) == pytest.approx(found, abs=0.1) for other in others)


def test_too_few_components_give_a_mode_for_each_way_to_merge_clusters():
    half = clusters([0, 9], [20, 40]).y
    model = model_of(pd.DataFrame({"y": [*half, *-half]}), "y ~ 1", family="mixture(gaussian, gaussian)")
    first, second = sorted(at_modes(model, "theta1")[:2])
    assert first[0] == pytest.approx(1 - second[0], abs=0.02) and first[0] < 0.4


def test_lines_that_cross_are_found():
    rng = np.random.default_rng(1)
    x, sign = rng.normal(size=200), rng.choice([-1, 1], 200)
    table = pd.DataFrame({"x": x, "y": rng.normal(2 * sign * x, 0.5)})
    (found,) = at_modes(
        model_of(table, "y ~ x", family="mixture(gaussian, gaussian, order = none)"), "b_mu1_x", "b_mu2_x"
    )
    assert sorted(found) == pytest.approx([-2, 2], abs=0.2)


def test_ordering_equal_means_leaves_a_mode_for_each_labelling():
    half = np.random.default_rng(2).normal(0, np.repeat([1, 6], [70, 30]))
    model = model_of(
        pd.DataFrame({"y": [*half, *-half + 0.2]}), "y ~ 1", family="mixture(gaussian, gaussian)"
    )
    first, second = at_modes(model, "sigma1", "sigma2")[:2]
    assert first == pytest.approx(second[::-1], rel=0.05) and max(first) > 4 * min(first)


def test_a_component_on_tied_values_is_no_mode():
    table = clusters([0, 5], [100, 100]).round()
    for sigmas in at_modes(
        model_of(table, "y ~ 1", family="mixture(gaussian, gaussian)"), "sigma1", "sigma2"
    ):
        assert sigmas == pytest.approx([1, 1], abs=0.25)


def test_the_sampler_sees_ordered_intercepts_as_about_a_standard_normal():
    model = model_of(
        clusters([100, 106, 130], [150, 150, 150]), "y ~ 1", family="mixture(gaussian, nmix = 3)"
    )
    program = find_modes(model, "fast").modes[0].program
    z = np.random.default_rng(0).standard_normal((200, program.geometry.size))
    assert np.std(program.log_density(z) + 0.5 * (z**2).sum(axis=1)) < 0.6


def test_switched_labels_fail_the_fit():
    model = model_of(clusters([0, 5], [50, 50]), "y ~ 1", family="mixture(gaussian, gaussian, order = none)")
    values = np.tile(find_modes(model, "fast").modes[0].values, (100, 1))
    assert not list(label_failures(model, State(values, np.zeros((100, 0)))))
    means = [index for index, parameter in enumerate(model.parameters) if "Intercept" in parameter.name]
    values[:20, means] = values[:20, means[::-1]]
    (failure,) = label_failures(model, State(values, np.zeros((100, 0))))
    assert "Components 1 and 2 of y trade places in 20%" in failure
