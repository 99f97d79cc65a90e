"""Real fits: against closed forms, and the fast paths against the plain one."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bglm_cli.fitting import attempts
from bglm_cli.fitting.fit import extend_fit, fit_model
from bglm_cli.posterior.convergence import ess_mean
from bglm_cli.posterior.prediction import row_blocks
from bglm_cli.program.modes import find_modes
from tests.models import grouped_table, model_of

TABLE = grouped_table()


def fitted(table, formula, **spec):
    model = model_of(table, formula, **spec)
    return fit_model(model, model.spec.sampler)


def test_a_conjugate_posterior():
    priors = {"b": "normal(0, 0.2)", "sigma": "constant(2)"}
    fit = fitted(TABLE, "y ~ 0 + Intercept + x", priors=priors)
    design = np.column_stack([np.ones(len(TABLE)), TABLE.x])
    covariance = np.linalg.inv(design.T @ design / 4 + 25 * np.eye(2))
    exact = stats.norm((covariance @ design.T @ TABLE.y / 4)[1], np.sqrt(covariance[1, 1]))
    assert stats.kstest(fit.draws(["b_x"]).ravel()[::4], exact.cdf).pvalue > 0.001


def test_a_mean_of_a_billion_with_an_sd_of_one():
    y = 1e9 + np.random.default_rng(0).normal(size=400)
    mean, sigma = fitted(pd.DataFrame({"y": y}), "y ~ 1").draws(["b_Intercept", "sigma"])
    assert mean.mean() - y.mean() == pytest.approx(0, abs=0.005)
    assert (mean.std(), sigma.mean()) == pytest.approx((y.std() / 20, y.std()), rel=0.05)


def test_a_weight_of_two_is_a_repeated_row():
    priors = {"b": "normal(0, 1)", "sigma": "exponential(1)"}
    table = TABLE.assign(w=1 + TABLE.t % 2)
    weighted = fitted(table, "y | weights(w) ~ 0 + Intercept + x", priors=priors)
    repeated = fitted(table.loc[table.index.repeat(table.w)], "y ~ 0 + Intercept + x", priors=priors)
    assert_same_means(weighted.draws(weighted.names), repeated.draws(weighted.names))


def assert_same_means(first, second):
    """Both are (statistics, chains, draws)."""
    variances = [draws.var(axis=(1, 2)) / ess_mean(draws) for draws in (first, second)]
    errors = np.abs(first.mean(axis=(1, 2)) - second.mean(axis=(1, 2))) / np.sqrt(sum(variances))
    assert errors.max() < 4.5


def statistics(fit, low):
    """Parameters and effects, their squares, effects times coefficients, each row's log likelihood, and
    whether each SD is below `low`."""
    scalars, effects = fit.draws(fit.names), fit.draws(fit.effect_names)
    pointwise = np.hstack([block.log_likelihood() for block in row_blocks(fit.model, fit.state)])
    centred = [each - each.mean(axis=(1, 2), keepdims=True) for each in (scalars, effects)]
    products = [centred[1] * centred[0][fit.names.index(name)] for name in ("b_Intercept", "b_x")]
    below = [fit.draws([name]) < limit for name, limit in low.items()]
    rows = pointwise.T.reshape(-1, fit.n_chains, fit.n_draws)
    return np.concatenate([scalars, effects, *(each**2 for each in centred), *products, rows, *below])


@pytest.mark.parametrize(
    ("table", "formula", "family"),
    [
        (TABLE, "y ~ x + (1 + x | g)", "gaussian"),
        (grouped_table(sd=0), "y ~ x + (1 | g) + (1 | h)", "gaussian"),
        (grouped_table(groups=36, items=34), "y ~ x + (1 | g) + (1 | h)", "gaussian"),
        (grouped_table(groups=20), "count ~ x + (1 + x | g) + (1 | h)", "poisson"),
    ],
)
def test_fast_and_plain_paths_give_one_posterior(table, formula, family):
    spec = {"family": family, "priors": {"sd": "normal(0, 1)"}}
    fast = fitted(table, formula, **spec, sampler={"draws": 2000})
    plain = fitted(table, formula, **spec, sampler={"draws": 2000, "path": "plain", "adapt_delta": 0.95})
    assert (fast.runs[0].attempt.path, plain.runs[0].attempt.path) == ("fast", "plain")
    low = {name: np.quantile(plain.draws([name]), 0.05) for name in plain.names if name.startswith("sd_")}
    assert_same_means(statistics(fast, low), statistics(plain, low))


@pytest.mark.parametrize(
    ("table", "formula", "family"),
    [
        (grouped_table(groups=8, per_group=2, items=3, sd=0.3), "y | se(se) ~ (1 | g) + (1 | h)", "gaussian"),
        (grouped_table(groups=40, sd=0), "y ~ x + (1 | g)", "gaussian"),
        (grouped_table(groups=40, sd=0), "count ~ x + (1 | g)", "poisson"),
        (grouped_table(groups=4, per_group=30), "count ~ x + (1 | g)", "poisson"),
    ],
)
def test_defaults_do_not_diverge_on_few_groups_or_an_sd_near_zero(table, formula, family):
    attempt = fitted(table, formula, family=family).runs[0].attempt
    assert (attempt.divergences, attempt.problems) == (0, ())


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_counts_with_no_overdispersion_need_one_attempt_at_a_negative_binomial(seed):
    table = TABLE.assign(count=np.random.default_rng(0).binomial(20, 0.1, len(TABLE)))
    fit = fitted(table, "count ~ x", family="negbinomial", sampler={"seed": seed})
    assert len(fit.runs[0].attempts) == 1 and fit.draws(["shape"]).max() > 1e6


def test_a_bad_first_bet_falls_back_and_says_so(monkeypatch, capsys):
    def misshapen(model, path):
        search = find_modes(model, path)
        entries = search.modes[0].program.geometry.rotation.data
        entries[entries.argmax()] *= 1e3
        return search

    monkeypatch.setattr("bglm_cli.fitting.fit.find_modes", misshapen)
    monkeypatch.setattr(attempts, "_roughness", lambda program: 0)
    fit = fitted(TABLE, "y ~ x", sampler={"max_treedepth": 6})
    first, *_, last = fit.runs[0].attempts
    assert first.problems and not last.problems and "sampling again" in capsys.readouterr().err
    assert fit.draws(["b_x"]).mean() == pytest.approx(np.polyfit(TABLE.x, TABLE.y, 1)[0], abs=0.02)


def test_extending_a_fit_equals_a_longer_one():
    short, long = (fitted(TABLE, "y ~ x + (1 | g)", sampler={"draws": draws}) for draws in (1000, 1500))
    extended = extend_fit(short, 500)
    assert all(
        (getattr(extended.sample, name) == getattr(long.sample, name)).all() for name in ("values", "effects")
    )


@pytest.mark.parametrize("only_diverged", [True, False])
def test_the_shortest_steps_are_tried_only_on_chains_that_mixed(only_diverged):
    model = model_of(TABLE, "y ~ x + (1 | g)")
    ladder = list(
        attempts.ladder(find_modes(model, "fast").modes[0], model.spec.sampler, (), lambda: only_diverged)
    )
    later = [(attempt.path, attempt.settings.adapt_delta) for attempt in ladder[1:]]
    assert later == [("fast", 0.98), *[("fast", 0.999)] * only_diverged, ("rough", 0.995)]
