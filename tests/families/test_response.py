"""What the rest of the program asks of a response, beyond its density."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from bglm_cli.families import windows
from bglm_cli.families.links import LINKS
from bglm_cli.families.values import StanValue, Value
from tests.families import cases
from tests.families.cases import Case, factor, response_of


def constant(value, link=LINKS["identity"], draws=1):
    return Value(np.full((draws, 1), link.forward(np.float64(value))), link)


@pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)
def test_links_invert_and_their_logs_agree(link):
    natural = np.array([1.1, 2, 9]) if link.name == "logm1" else np.array([0.01, 0.4, 0.97])
    value = Value(link.forward(natural), link)
    np.testing.assert_allclose([value.value, value.log], [natural, np.log(natural)], rtol=1e-11)
    if link.name != "logm1":
        np.testing.assert_allclose(value.log1m, np.log1p(-natural), rtol=1e-11)


@pytest.mark.parametrize(
    "case", [Case("gaussian"), Case("lognormal"), Case("gaussian", "", "se(s)")], ids=str
)
def test_the_gaussian_form_is_the_likelihood(case):
    form = case.response.gaussian_form(case.outcome)
    scale = case.values["sigma"].value if form.se is None else form.se
    expected = stats.norm.logpdf(form.y, case.values["mu"].linear, scale) + form.log_jacobian
    np.testing.assert_allclose(case.response.log_likelihood(case.outcome, case.values), expected)


@pytest.mark.parametrize(
    "case",
    [
        Case("gaussian", "log"),
        Case("student"),
        Case("hurdle_lognormal"),
        Case("shifted_lognormal"),
        *(Case("gaussian", "", each) for each in ("se(s, sigma = TRUE)", "cens(c, y2)", "trunc(lb = 0)")),
    ],
    ids=str,
)
def test_other_likelihoods_have_no_gaussian_form(case):
    assert case.response.gaussian_form(case.outcome) is None


@pytest.mark.parametrize("case", cases.PLAIN + cases.CENSORED + [Case("binomial", "log")], ids=str)
def test_a_row_that_escapes_never_loses_likelihood(case):
    directions = case.response.escapes(case.outcome)
    if directions is None:
        assert (
            case.response.family.kind in ("categorical", "multinomial")
            or not case.response.family.link.limits
        )
        return
    mu = case.values["mu"]
    moved = Value(mu.linear + np.arange(8)[:, None] * directions, mu.link)
    rises = np.diff(case.response.log_likelihood(case.outcome, case.values | {"mu": moved}), axis=0)
    assert (rises >= -1e-12).all()


def test_separation_is_seen_in_the_usual_families():
    for family, left, y, expected in [
        ("bernoulli", "y", [0, 1, 1], [-1, 1, 1]),
        ("binomial", "y | trials(2)", [0, 1, 2], [-1, 0, 1]),
        ("poisson", "y", [0, 1, 2], [-1, 0, 0]),
        ("hurdle_poisson", "y", [0, 1, 2], [-1, -1, 0]),
        ("cumulative", "y", [1, 2, 3], [-1, 0, 1]),
        ("weibull", "y | cens(y - 2)", [1, 2, 3], [-1, 0, 1]),
    ]:
        response, outcome = response_of(family, left, y=y)
        assert response.escapes(outcome).tolist() == expected


@pytest.mark.parametrize(
    ("family", "bounds", "p", "law"),
    [
        ("gaussian", "lb = 30", {"mu": 0, "sigma": 1}, stats.truncnorm(30, np.inf)),
        ("gaussian", "lb = -40.1, ub = -40", {"mu": 0, "sigma": 1}, stats.truncnorm(-40.1, -40)),
        ("exponential", "lb = 90", {"mu": 2}, stats.expon(90, 2)),
    ],
)
def test_a_window_far_in_the_tail_is_simulated_exactly(family, bounds, p, law):
    response, outcome = response_of(family, f"y | trunc({bounds})", y=[law.median()])
    values = {name: constant(value, draws=1500) for name, value in p.items()}
    drawn = response.simulate(outcome, values, np.random.default_rng(0))[:, 0]
    assert stats.kstest(drawn, law.cdf).pvalue > 0.01
    assert response.expectation(outcome, values)[0, 0] == pytest.approx(law.mean(), rel=1e-9)


@pytest.mark.parametrize("case", cases.TRUNCATED[::3] + cases.TRUNCATED[2::3], ids=str)
def test_inversion_draws_from_the_same_law_as_rejection(case, monkeypatch):
    monkeypatch.setattr(windows, "LEAST_ACCEPTANCE", 1.0)
    response, outcome, draws = case.response, case.outcome, 250
    values = {
        name: Value(np.repeat(each.linear, draws, axis=0), each.link) for name, each in case.values.items()
    }
    drawn = response.simulate(outcome, values, np.random.default_rng(0))
    error = np.sqrt(np.maximum(response.variance(outcome, case.values), 0) / draws)
    assert (
        np.abs(drawn.mean(axis=0) - response.expectation(outcome, case.values)) < 4.5 * error + 1e-9
    ).all()
    assert response.family.support.contains(drawn).all() and (drawn <= outcome.upper).all()


@pytest.mark.parametrize("rate", [1e-9, 0.02])
def test_a_hurdle_with_a_tiny_rate_draws_ones(rate):
    response, outcome = response_of("hurdle_poisson", "y", y=[1])
    values = {"mu": constant(rate, LINKS["log"], 4000), "hu": constant(1e-12)}
    drawn = response.simulate(outcome, values, np.random.default_rng(0))
    assert drawn.min() == 1 and np.mean(drawn > 1) == pytest.approx(rate / 2, abs=0.005)


@pytest.mark.parametrize("case", cases.PLAIN, ids=str)
def test_draws_from_a_vague_prior_can_be_simulated(case):
    rng = np.random.default_rng(0)
    values = {
        name: Value(each.linear + rng.normal(0, 20, (300, 1)), each.link)
        for name, each in case.values.items()
        if name != "thresholds"
    }
    drawn = case.response.simulate(case.outcome, case.values | values, rng)
    # The inverse Gaussian's default link gives no mean for a negative predictor.
    assert drawn.shape[0] == 300 and (case.name == "inverse.gaussian" or not np.isnan(drawn).any())


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "gamma", "beta", "zero_inflated_poisson"])
def test_a_mean_outside_its_range_gives_nan(family):
    case = Case(family, "identity")
    values = case.values | {"mu": constant(-0.2)}
    assert np.isnan(case.response.log_likelihood(case.outcome, values)).all()
    assert np.isnan(case.response.simulate(case.outcome, values, np.random.default_rng(0))).all()


@pytest.mark.parametrize("kappa", [499.0, 501.0, 1e6])
def test_concentrated_angles(kappa):
    response, outcome = response_of("von_mises", "y", y=3.1 + np.array([-2, -0.5, 0.9]) / np.sqrt(kappa))
    values = {"mu": constant(3.1), "kappa": constant(kappa)}
    gaps = np.linspace(-12, 12, 48_001) / np.sqrt(kappa)
    masses = stats.vonmises.pdf(gaps, kappa) * (gaps[1] - gaps[0])
    below = np.interp([*(outcome.y - 3.1), np.pi - 3.1], gaps, np.cumsum(masses) - masses / 2)
    np.testing.assert_allclose(response.cdf(outcome, values)[0], below[:3] + 1 - below[3], atol=1e-6)
    assert response.variance(outcome, values)[0, 0] == pytest.approx(masses @ gaps**2, rel=1e-7)


@pytest.mark.parametrize(
    ("family", "scale"),
    [("gaussian", 6.8), ("lognormal", 6.8), ("gaussian(link_sigma = softplus)", 2.5)],
)
def test_the_intercept_of_sigma_is_scaled_to_the_linked_response(family, scale):
    """As brms 2.23's default_prior(bf(y ~ 1, sigma ~ 1), ...) gives."""
    response, outcome = response_of(family, "y", y=[0.01, 1, 100])
    assert default_texts(response, outcome, "brms", ["sigma"])["sigma"] == f"student_t(3, 0, {scale})"


def test_rstanarm_priors_follow_the_scale_of_the_response():
    response, outcome = response_of("student", "y", y=[6, 10, 14])
    assert default_texts(response, outcome, "rstanarm", []) == {
        "mu": "normal(10, 10)",
        "sigma": "exponential(0.25)",
        "nu": "gamma(2, 0.1)",
        "sd": "exponential(0.25)",
    }
    assert (
        default_texts(response, outcome, "rstanarm", ["sigma"])["sigma"] == f"normal({np.log(4):.15g}, 2.5)"
    )
    response, outcome = response_of("negbinomial", "y", y=[6, 10, 14])
    priors = {"mu": "normal(0, 2.5)", "shape": "exponential(1)", "sd": "exponential(1)"}
    assert (default_texts(response, outcome, "rstanarm", []), response.link_scale(outcome)) == (priors, 1)


def test_rstanarm_widens_its_priors_under_probit():
    case = Case("bernoulli", "probit")
    assert case.response.link_scale(case.outcome) == pytest.approx(stats.norm.pdf(0) / stats.logistic.pdf(0))


def stan_text(response, outcome):
    values = {
        dpar.name: StanValue(f"p{i}", response.link(dpar.name), True) for i, dpar in enumerate(response.dpars)
    }
    fragment = response.stan(outcome, values | {"thresholds": StanValue("cuts", is_vector=True)})
    return (
        fragment.functions,
        [(each.type, each.name, each.comment) for each in fragment.data],
        fragment.statements,
    )


@pytest.mark.parametrize("case", cases.PLAIN + cases.BOTH, ids=str)
def test_stan_text_does_not_depend_on_the_data(case):
    other = replace(case.outcome.take(np.array([6, 2])), weights=None)
    assert stan_text(case.response, other) == stan_text(case.response, case.outcome)


def test_labels_never_reach_stan():
    hostile = response_of('categorical(refcat = "c")', "y", y=factor('a"; b', "<script>", "c"))
    assert stan_text(*hostile) == stan_text(*response_of("categorical", "y", y=[1, 2, 3]))


def test_only_many_distinct_weights_loop_over_rows():
    y = np.arange(1000) % 2
    for weights, by_row in ((1 + y, False), (np.linspace(1, 2, 1000), True)):
        response, _ = response_of("bernoulli", "y | weights(w)", y=y, w=weights)
        assert (response.by_row, response.fuses(["mu"])) == (by_row, not by_row)


def default_texts(response, *arguments):
    return {name: default.text for name, default in response.default_priors(*arguments).items()}
