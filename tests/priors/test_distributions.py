import numpy as np
import pytest
from scipy import integrate, stats

from bglm_cli.errors import InputError
from bglm_cli.priors.distributions import read_prior, widened
from bglm_cli.terms.parameters import Parameter
from bglm_cli.terms.variables import Ordered


def log_chance_of_order(priors):
    return Ordered(name="", parameters=tuple(Parameter("", prior) for prior in priors)).log_chance_of_order


TRUTH = {
    "normal(1, 2)": stats.norm(1, 2),
    "std_normal()": stats.norm(),
    "student_t(3, -1, 2.5)": stats.t(3, -1, 2.5),
    "cauchy(1, 1)": stats.cauchy(1, 1),
    "logistic(0.5, 2)": stats.logistic(0.5, 2),
    "double_exponential(0.5, 2)": stats.laplace(0.5, 2),
    "lognormal(0.2, 0.5)": stats.lognorm(0.5, scale=np.exp(0.2)),
    "exponential(2)": stats.expon(scale=0.5),
    "gamma(2, 0.1)": stats.gamma(2, scale=10),
    "inv_gamma(3, 2)": stats.invgamma(3, scale=2),
    "beta(2, 5)": stats.beta(2, 5),
    "uniform(-1, 3)": stats.uniform(-1, 4),
}
SHARES = np.array([0.01, 0.3, 0.8, 0.999])


@pytest.mark.parametrize("text", TRUTH)
def test_a_prior_equals_scipys(text):
    prior, x = read_prior(text), TRUTH[text].ppf(SHARES)
    assert prior.log_density(x) == pytest.approx(TRUTH[text].logpdf(x))
    assert prior.cdf(x) == pytest.approx(SHARES)
    assert prior.quantile(SHARES) == pytest.approx(x)
    assert (prior.lower, prior.upper) == TRUTH[text].support()


@pytest.mark.parametrize("text", [*TRUTH, "flat"])
def test_a_bounded_prior_has_mass_one(text):
    prior = read_prior(text, lower=0.2, upper=0.9)
    assert integrate.quad(lambda x: np.exp(prior.log_density(x)), 0.2, 0.9)[0] == pytest.approx(1)
    assert prior.log_density(0.1) == -np.inf
    assert prior.cdf(prior.quantile(SHARES)) == pytest.approx(SHARES)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("nromal(0, 1)", "Did you mean 'normal'"),
        ("normal(0)", "normal(location, scale)"),
        ("normal(0, -1)", "above 0"),
        ("normal(0, x)", "x"),
        ("uniform(3, 1)", "no mass"),
        ("normal(-100, 1)", "no mass"),
        ("constant(-1)", "bounds"),
        ("lkj(2)", "correlations"),
        ("1 + 2", "not a prior"),
    ],
)
def test_a_bad_prior_for_a_positive_parameter_is_refused(text, said):
    with pytest.raises(InputError) as refusal:
        read_prior(text, lower=0)
    assert said in str(refusal.value)


def test_widening_keeps_location_and_bounds():
    wider = widened(read_prior("student_t(3, 1, 2)", lower=0), 10)
    assert (wider.text, wider.lower) == ("student_t(3, 1, 20)", 0)
    assert widened(read_prior("exponential(4)"), 2).quantile(0.5) == pytest.approx(np.log(2) / 2)
    assert widened(read_prior("beta(2, 2)"), 2) is None


def test_the_chance_that_thresholds_fall_in_order():
    assert log_chance_of_order([read_prior("cauchy(0, 1)")] * 4) == pytest.approx(-np.log(24))
    unlike = [read_prior("normal(0, 1)"), read_prior("normal(1, 2)")]
    assert log_chance_of_order(unlike) == pytest.approx(stats.norm.logcdf(1 / np.sqrt(5)), abs=1e-4)
