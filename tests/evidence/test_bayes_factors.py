"""Bayes factors and marginal likelihoods, held to quadrature within 0.05 on the log scale."""

import numpy as np
import pytest
from scipy import stats

from tests.evidence.quadrature import any_prior, log_normal, mixed, normal_priors, over_scale

ONES = np.ones(30)
INTERCEPT = 4 * np.ones((30, 30))
SCALES = {"": 1, "_half": 0.5, "_double": 2, "_tenfold": 10}
# A plain fit compiles a program for each model, so few tests take that path.
both_paths = pytest.mark.parametrize("path", ["auto", "plain"])


def close(truth):
    return pytest.approx(truth, abs=0.05)


def with_slopes(y, columns, covariance):
    columns = np.reshape(columns, (30, -1))
    return over_scale(
        log_normal(y, INTERCEPT + columns @ np.atleast_2d(covariance) @ columns.T), stats.expon()
    )


def intercept_only(y):
    return normal_priors(y, ONES[:, None], 4 * np.eye(1))


def assert_at_all_scales(row, truth_at):
    for suffix, factor in SCALES.items():
        assert row[f"log_bf10{suffix}"] == close(truth_at(factor)), suffix
        assert row[f"log_bf10{suffix}_error"] < 0.04


@both_paths
@pytest.mark.parametrize(("response", "method"), [("near", "conditional"), ("far", "bridge")])
def test_normal_prior_with_sigma_unknown(spec, table, hypotheses, compared, path, response, method):
    y, x = table[response].to_numpy(), table.x.to_numpy()
    model = spec(f"{response} ~ x", rest=f"sampler: {{path: {path}}}")
    (row,) = hypotheses(model, "x = 0")
    assert_at_all_scales(row, lambda factor: with_slopes(y, x, factor**2) - intercept_only(y))
    assert row["method"].startswith(method)
    assert (row["mean"] / row["sd"] > 7.5) == (response == "far")
    assert row["bf10"] * row["bf01"] == pytest.approx(1)
    assert (row["probability"], row["h0"], row["prior"]) == (None, "x = 0", "b_x ~ normal(0, 1)")
    (found,) = compared(model, "--method", "bridge")["models"]
    assert found["log_marginal_likelihood"] == close(with_slopes(y, x, 1))


@pytest.mark.parametrize("response", ["near", "far"])
def test_null_on_the_bound_of_a_half_normal(spec, table, hypotheses, compared, response):
    y, x = table[response].to_numpy(), table.x.to_numpy()

    def marginal(factor):
        prior = stats.halfnorm(scale=factor)
        return any_prior(y, x, lambda b, _: prior.logpdf(b), np.linspace(0, 4, 801), INTERCEPT)

    model = spec(f"{response} ~ x", b='{prior: "normal(0, 1)", lb: 0}')
    assert_at_all_scales(hypotheses(model, "x = 0")[0], lambda factor: marginal(factor) - intercept_only(y))
    assert compared(model, "--method", "bridge")["models"][0]["log_marginal_likelihood"] == close(marginal(1))


@pytest.mark.parametrize("prior", ["uniform(-0.2, 0.5)", "gamma(3, 5)"])
def test_priors_with_their_own_support(spec, table, hypotheses, prior):
    y, x = table.near.to_numpy(), table.x.to_numpy()
    density = stats.uniform(-0.2, 0.7) if prior.startswith("uniform") else stats.gamma(3, scale=0.2)
    truth = any_prior(y, x, lambda b, _: density.logpdf(b), np.linspace(-0.2, 3, 641), INTERCEPT)
    inside, outside = hypotheses(spec("near ~ x", b=prior), "x = 0", "x = -1")
    assert inside["log_bf10"] == close(truth - intercept_only(y))
    assert outside["log_bf10"] is None and "outside the range" in outside["note"]


@pytest.mark.parametrize("response", ["near", "far"])
def test_prior_on_the_effect_size_leaves_sigma_its_own_prior(spec, table, hypotheses, response):
    y, x = table[response].to_numpy(), table.x.to_numpy()

    def truth(factor):
        def prior(b, sigma):
            return stats.cauchy.logpdf(b, scale=0.707 * factor * sigma)

        return any_prior(y, x, prior, np.linspace(-2, 4, 601), INTERCEPT) - intercept_only(y)

    scaled = '{prior: "cauchy(0, 0.707)", scale: sigma}'
    model = spec(f"{response} ~ x", b=scaled)
    assert_at_all_scales(hypotheses(model, "x = 0")[0], truth)


@pytest.mark.parametrize("response", ["near", "far"])
def test_sums_and_joint_nulls(spec, table, hypotheses, response):
    y, both = table[response].to_numpy(), table[["x", "w"]].to_numpy()
    model = spec(f"{response} ~ x + w")
    equal, joint, respelt, shifted = hypotheses(model, "x = w", "x = 0 & w = 0", "x = w = 0", "2 * x - 1 = 0")

    def free(factor):
        return with_slopes(y, both, factor**2 * np.eye(2))

    # Given that two independent normals are equal, their common value has half the variance.
    assert_at_all_scales(equal, lambda factor: free(factor) - with_slopes(y, both.sum(axis=1), factor**2 / 2))
    assert_at_all_scales(joint, lambda factor: free(factor) - intercept_only(y))
    assert respelt["log_bf10"] == close(joint["log_bf10"])
    assert shifted["log_bf10"] == close(free(1) - with_slopes(y - both[:, 0] / 2, both[:, 1], 1))


@pytest.mark.parametrize("response", ["near", "far"])
def test_sum_of_effect_sizes(spec, table, hypotheses, response):
    y, both = table[response].to_numpy(), table[["x", "w"]].to_numpy()
    sigmas = np.exp(np.linspace(-7, 5, 601))

    def marginal(covariance):
        each = [
            log_normal(y, INTERCEPT + s**2 * both @ covariance @ both.T, np.array([s]))[0] for s in sigmas
        ]
        return over_scale(np.array(each), stats.expon())

    (row,) = hypotheses(spec(f"{response} ~ x + w", b='{prior: "normal(0, 1)", scale: sigma}'), "x = w")
    assert row["log_bf10"] == close(marginal(np.eye(2)) - marginal(np.full((2, 2), 0.5)))


def test_intercept_is_tested_at_zero_and_not_at_the_centre(spec, table, hypotheses):
    y, x = table.near.to_numpy(), table.x.to_numpy()
    model = spec("near ~ far_x", data="{path: table.csv, derive: {far_x: x + 3}}")
    raw, centred = hypotheses(model, "Intercept = 0", "Intercept_centered = 0")
    # a = 3 b under the null, where b has precision 1 + 9 / 4.
    through_origin = normal_priors(y, (x + 3)[:, None], np.eye(1) / 3.25)
    assert raw["log_bf10"] == close(with_slopes(y, x, 1) - through_origin)
    assert centred["log_bf10"] == close(with_slopes(y, x, 1) - normal_priors(y, x[:, None], np.eye(1)))


@both_paths
def test_multilevel_slope_and_a_group_sd_of_zero(spec, table, hypotheses, compared, path):
    y, x, groups = table.grouped.to_numpy(), table.x.to_numpy(), table.g.to_numpy()
    model = spec("grouped ~ x + (1 | g)", rest=f"sampler: {{path: {path}}}", sd="normal(0, 1)")
    full = mixed(y, INTERCEPT + np.outer(x, x), groups, stats.halfnorm())
    slope, sd = hypotheses(model, "x = 0", "sd_g__Intercept = 0")
    assert slope["log_bf10"] == close(full - mixed(y, INTERCEPT, groups, stats.halfnorm()))
    assert sd["log_bf10"] == close(full - with_slopes(y, x, 1))
    assert sd["rope_decision"] is None
    assert compared(model, "--method", "bridge")["models"][0]["log_marginal_likelihood"] == close(full)


def test_conjugate_model_whose_null_has_nothing_left_to_estimate(spec, table, hypotheses, compared):
    y, x = table.far.to_numpy(), table.x.to_numpy()
    model = spec("far ~ 0 + x", Intercept=None, sigma="constant(1)")
    marginal = stats.multivariate_normal(cov=np.eye(30) + np.outer(x, x)).logpdf(y)
    assert compared(model, "--method", "bridge")["models"][0]["log_marginal_likelihood"] == close(marginal)
    assert hypotheses(model, "x = 0")[0]["log_bf10"] == close(marginal - stats.norm.logpdf(y).sum())


def test_poisson_slope_agrees_with_quadrature_and_with_the_nested_pair(spec, table, hypotheses, compared):
    a, b = np.meshgrid(np.linspace(0, 3, 301), np.linspace(-1, 1, 201), indexing="ij")
    joint = stats.poisson.logpmf(
        table["count"].to_numpy(), np.exp(a[..., None] + b[..., None] * table.w.to_numpy())
    )
    joint = np.exp(joint.sum(axis=2) + stats.norm(0, 2).logpdf(a))
    truth = np.log((joint * stats.cauchy(1, 1).pdf(b)).sum() * 0.01 / joint[:, 100].sum())
    full = spec("count ~ w", rest="family: poisson", sigma=None, b="cauchy(1, 1)")
    null = spec("count ~ 1", "null_model", rest="family: poisson", sigma=None, b=None)
    assert hypotheses(full, "w = 0")[0]["log_bf10"] == close(truth)
    first, second = compared(null, full, "--method", "bridge")["models"]
    assert (first["log_bayes_factor"], second["log_bayes_factor"]) == (0, close(truth))
    assert second["posterior_probability"] == pytest.approx(1 / (1 + np.exp(-truth)), abs=0.01)


def test_a_prior_that_outweighs_the_data_is_refitted_when_widened(spec, table, hypotheses):
    y, x = table.far.to_numpy(), table.x.to_numpy()
    (row,) = hypotheses(spec("far ~ x", b="normal(0, 0.05)"), "x = 0")
    assert_at_all_scales(row, lambda factor: with_slopes(y, x, (0.05 * factor) ** 2) - intercept_only(y))


def test_imputed_copies_pool_their_densities_at_the_null(spec, table, project, hypotheses):
    table.assign(near=table.near + 0.15 * table.x).to_csv(project / "second.csv", index=False)
    x, copies = table.x.to_numpy(), [table.near.to_numpy(), (table.near + 0.15 * table.x).to_numpy()]
    each = [np.exp(intercept_only(y) - with_slopes(y, x, 1)) for y in copies]
    model = spec("near ~ x", data="[table.csv, second.csv]", rest="checks: {convergence: {rhat: 2, ess: 0}}")
    assert hypotheses(model, "x = 0")[0]["log_bf10"] == close(-np.log(np.mean(each)))
