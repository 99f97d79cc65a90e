"""Checks of censored data, by simulation: a right model fails at the nominal rate, and a wrong one fails."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from bglm_cli.analysis.ppcheck.censoring import kaplan_meier
from bglm_cli.analysis.ppcheck.plan import plan_checks
from bglm_cli.analysis.ppcheck.result import run_checks
from bglm_cli.analysis.summary.description import describe_model
from bglm_cli.errors import InputError
from bglm_cli.posterior.prediction import row_blocks
from bglm_cli.report.findings.summary import model_facts
from bglm_cli.terms.parameters import State

SCHEMES = (
    *("right", "by arm", "delayed entry", "frequencies", "weights"),
    *("left", "both", "visits", "random visits", "current status"),
)
TRUTH = {"b_Intercept": np.log(4), "b_arm": 0.7, "shape": 1}


def study(scheme, rng, is_wrong):
    """Exponential times, or a mixture of a frail and a hardy kind, recorded under the scheme."""
    n = 3000 if scheme == "current status" else 300  # one inspection says little
    arm = np.arange(n) % 2
    t = rng.exponential(4 * np.exp(0.7 * arm))
    if is_wrong:
        t = np.where(rng.random(n) < 0.5, rng.gamma(9, 1.5 / 9, n), 6 + 3 * t)
    code, upper, extra, additions = np.zeros(n, int), np.nan, {}, ""
    if scheme == "delayed entry":
        entry = rng.uniform(0, 1 if is_wrong else 6, n).round(3)
        t = np.where(t > entry, t, entry + 6) if is_wrong else t + entry  # an exponential has no memory
        extra, additions = {"entry": entry}, " + trunc(lb = entry)"
    if scheme in ("frequencies", "weights"):
        weights = np.ones(n) if scheme == "frequencies" else rng.uniform(0.5, 1.5, n)
        extra, additions = {"w": weights}, " + weights(w)"
    if scheme in ("visits", "random visits"):
        gaps = np.ones((n, 8)) if scheme == "visits" else rng.uniform(0.2, 2, (n, 8))
        visits = np.column_stack([np.zeros(n), gaps.cumsum(axis=1), np.full(n, np.inf)])
        after = (visits < t[:, None]).sum(axis=1)
        start, end = visits[np.arange(n), after - 1], visits[np.arange(n), after]
        code = np.select([start == 0, np.isinf(end)], [-1, 1], 2)
        t, upper = np.where(code == -1, end, start), np.where(code == 2, end, np.nan)
    elif scheme == "current status":
        seen = rng.uniform(0.2, 9, n)
        t, code = seen, np.where(t > seen, 1, -1)
    else:
        low = rng.uniform(0.3, 2, n) if scheme in ("left", "both") else 0
        high = extra.get("entry", 0) + np.minimum(rng.uniform(2, 20, n), 10)
        high = {"left": np.inf, "by arm": np.where(arm, 12, 2.5), "frequencies": 10}.get(scheme, high)
        t, code = np.clip(t, low, high), np.select([t > high, t <= low], [1, -1])
    data = pd.DataFrame({"t": t, "code": code, "arm": arm, **extra})
    if scheme == "frequencies":
        data = data.groupby(["t", "code", "arm"], as_index=False).sum()
    if 2 in code:
        return data.assign(upper=upper), "t | cens(code, upper) ~ arm"
    return data, f"t | cens(code){additions} ~ arm"


def best_values(model, start):
    """The maximum likelihood estimate: the Weibull model that is hardest to tell from the data."""

    def loss(values):
        blocks = row_blocks(model, State(values[None], np.zeros((1, 0))))
        return np.nan_to_num(-sum(block.log_likelihood().sum() for block in blocks), nan=np.inf)

    return minimize(loss, start, method="Nelder-Mead", options={"xatol": 0.01, "fatol": 0.05}).x


@pytest.fixture
def tails(model_of, fit_of):
    def run(scheme, is_wrong, studies):
        """The tail probability of the default overlay in each study."""
        found = []
        for seed in range(studies):
            data, formula = study(scheme, np.random.default_rng([seed, SCHEMES.index(scheme)]), is_wrong)
            fit = fit_of(model := model_of(data, formula, family="weibull"), 100, **TRUTH)
            if is_wrong:
                fit.state.values[:] = best_values(model, fit.state.values[0])
            found.append(run_checks([fit], plan_checks(model, False)[:1]).rows[0].tail_probability)
        return np.array(found)

    return run


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_true_model_passes_and_the_best_wrong_one_fails(tails, scheme):
    right = tails(scheme, False, 12)
    assert (right < 0.05).sum() <= 2 and 0.25 < right.mean() < 0.9
    assert np.median(tails(scheme, True, 3)) < 0.05


def test_the_curve_with_delayed_entry_and_weights_is_survfits():
    """survfit(Surv(entry, time, event) ~ 1, weights = w)$surv, in R's survival."""
    entry, time = np.array([0, 0, 1, 2, 2, 3, 0, 4.0]), np.array([2, 3, 3, 5, 4, 6, 6, 7.0])
    event, weights = np.array([1, 0, 1, 1, 1, 0, 1, 0], bool), np.array([1, 2, 1, 0.5, 3, 1, 2, 1])
    assert_allclose(
        kaplan_meier(time, event, weights, entry)[1],
        [0.8333333, 0.7352941, 0.3959276, 0.3519356, 0.1759678, 0.1759678],
        rtol=1e-6,
    )


def test_loo_pit_is_refused_since_it_would_impute(model_of):
    data, formula = study("right", np.random.default_rng(0), False)
    with pytest.raises(InputError, match="Use km_overlay"):
        plan_checks(model_of(data, formula, family="weibull", checks={"predictive": ["loo_pit"]}), False)


def test_the_description_counts_events_and_sums_the_scaled_weights(model_of):
    data = pd.DataFrame({"t": [1, 2, 3, 4, 5], "code": [0, 0, 1, 1, -1], "w": [1, 2, 3, 4, 10]})
    for scale, total in (("FALSE", 20), ("TRUE", 5)):
        description = describe_model(model_of(data, f"t | cens(code) + weights(w, scale = {scale}) ~ 1"))
        facts = dict(model_facts(description))
        assert facts["Censoring"] == "t: 2 events, 2 right-censored rows and 1 left-censored row"
        assert description.responses[0].sum_of_weights == pytest.approx(total)
        assert facts["Weights"].startswith(f"they sum to {total};")
