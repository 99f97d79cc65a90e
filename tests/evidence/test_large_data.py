"""The shortcuts that many rows allow: Bayes factors without a sampler, and like rows scored once."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

LOGISTIC = "family: bernoulli"
GRID = np.linspace(-20, 20, 8001)


def write_arms(project, events):
    """1,500 rows in each of two arms, interleaved."""
    arms = [
        pd.DataFrame({"y": np.arange(1500) < count, "arm": arm})
        for arm, count in zip("ab", events, strict=True)
    ]
    table = pd.concat(arms).sample(frac=1, random_state=0).astype({"y": int})
    table.to_csv(project / "arms.csv", index=False)
    return table


def log_likelihood(events, rows=1500):
    return events * GRID - rows * np.logaddexp(0, GRID)


def log_integral(log_values):
    return special.logsumexp(log_values) + np.log(GRID[1] - GRID[0])


def log_marginal(events, scale, rows=1500):
    return log_integral(log_likelihood(events, rows) + stats.norm(0, scale).logpdf(GRID))


def arms_spec(spec):
    return spec("y ~ 0 + arm", data="arms.csv", rest=LOGISTIC, b="normal(0, 2)", Intercept=None, sigma=None)


def test_near_and_far_nulls_and_a_sum_equal_quadrature(spec, project, hypotheses):
    write_arms(project, (770, 300))
    near, far, equal = hypotheses(arms_spec(spec), "arma = 0", "armb = 0", "arma = armb")
    for suffix, scale in (("", 2), ("_tenfold", 20)):
        first, second = log_marginal(770, scale), log_marginal(300, scale)
        common = log_marginal(1070, scale / 2**0.5, 3000)  # the prior given that the two are equal
        truths = first + 1500 * np.log(2), second + 1500 * np.log(2), first + second - common
        assert [row[f"log_bf10{suffix}"] for row in (near, far, equal)] == pytest.approx(truths, abs=0.01)
    assert {row["method"] for row in (near, far, equal)} == {"importance sampling"}


def test_a_skewed_posterior_takes_another_route(spec, project, hypotheses):
    write_arms(project, (770, 1))
    (row,) = hypotheses(arms_spec(spec), "armb = 0")
    assert row["method"] != "importance sampling"
    assert row["log_bf10"] == pytest.approx(log_marginal(1, 2) + 1500 * np.log(2), abs=0.05)


def test_each_of_many_like_rows_gets_its_own_leave_one_out_density(spec, project, compared):
    table = write_arms(project, (770, 300))
    compared(arms_spec(spec))
    (path,) = project.path.glob("results/compare/*/loo_pointwise.csv")
    exact = {
        (arm, y): log_marginal(events, 2) - log_marginal(events - y, 2, 1499)
        for arm, events in zip("ab", (770, 300), strict=True)
        for y in (0, 1)
    }
    expected = [exact[kind] for kind in zip(table.arm, table.y, strict=True)]
    assert pd.read_csv(path)["elpd"].tolist() == pytest.approx(expected, abs=0.005)
