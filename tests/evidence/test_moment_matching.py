"""Moment matching in `compare`, held to exact leave-one-out by closed forms and quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import gammaln, logsumexp

import bglm_cli as bglm
from bglm_cli.analysis.comparison import moment_matching

pytestmark = pytest.mark.filterwarnings("ignore::bglm_cli.api.process.BglmWarning")

FLAT = {"Intercept": "flat", "sigma": "flat"}
NORMAL = {"Intercept": "normal(0, 2)", "b": "normal(0, 1)"}
TOLERANCE = 0.2  # three times the largest Monte Carlo error that is accepted


def rows_of(*fits, **asked):
    return bglm.compare(*fits, **asked).tables["loo_pointwise"]


def assert_mended(fit, exact, with_first=True):
    """Some rows are mended, every mended row is right, and no other row is touched."""
    before, after = rows_of(fit, moment_match=False), rows_of(fit)
    mended = np.flatnonzero(after.moment_matched)
    assert len(mended) and (0 in mended or not with_first) and not before.moment_matched.any()
    assert (before.pareto_k[mended] > 0.7).all() and (after.pareto_k[mended] <= 0.7).all()
    assert after.elpd[mended].to_numpy() == pytest.approx([exact(row) for row in mended], abs=TOLERANCE)
    assert after.drop(mended).equals(before.drop(mended))
    return mended


def line(far=0.0, outlier=0.0, count=30):
    rng, is_first = np.random.default_rng(3), np.arange(count) == 0
    x = rng.standard_normal(count) + far * is_first
    return pd.DataFrame({"x": x - x.mean(), "y": 0.5 * x + rng.standard_normal(count) + outlier * is_first})


def regression(frame, row):
    """The row's held-out Student t, under flat priors."""
    design, y = np.column_stack([np.ones(len(frame)), frame.x]), frame.y.to_numpy()
    others, rest = np.delete(design, row, axis=0), np.delete(y, row)
    b, (squares,), *_ = np.linalg.lstsq(others, rest)
    freedom, leverage = len(rest) - 3, design[row] @ np.linalg.solve(others.T @ others, design[row])
    return stats.t(freedom, design[row] @ b, np.sqrt(squares / freedom * (1 + leverage)))


def conditional(y, covariance, row):
    """The log density of one element of a centred normal vector, given the others."""
    precision = np.linalg.inv(covariance)
    return stats.norm.logpdf(precision[row] @ y / precision[row, row], 0, precision[row, row] ** -0.5)


def on_a_grid(log_prior, log_likelihood):
    """Exact leave-one-out from (points,) and (points, rows)."""
    joint = log_prior + log_likelihood.sum(axis=1)
    return lambda row: logsumexp(joint) - logsumexp(joint - log_likelihood[:, row])


def grid(*axes):
    return [each.reshape(-1, 1) for each in np.meshgrid(*(np.linspace(*axis) for axis in axes))]


@pytest.mark.parametrize(("far", "outlier"), [(0, 10), (0, 300), (60, 0), (15, 30)])
def test_gaussian_outliers_and_leverage(far, outlier):
    frame = line(far, outlier)
    fit = bglm.fit(data=frame, formula="y ~ x", priors=FLAT)
    assert_mended(fit, lambda row: regression(frame, row).logpdf(frame.y[row]))
    errors = [frame.y[row] - regression(frame, row).mean() for row in range(30)]
    accuracy = bglm.compare(fit).tables["loo_accuracy"]
    assert accuracy.rmse_loo[0] == pytest.approx(np.sqrt(np.mean(np.square(errors))), rel=0.05)


@pytest.mark.parametrize(("far", "count"), [(0, 90), (9, 2)])
def test_poisson_outliers_and_leverage_among_merged_rows(far, count):
    x = np.r_[far, np.tile([-1.0, 0, 1], 13)]
    y = np.r_[count, np.random.default_rng(1).poisson(np.exp(0.5 + 0.4 * x[1:]))]
    a, b = grid((-1, 2.5, 250), (-1, 1.5, 500))
    prior = (stats.norm.logpdf(a, 0, 2) + stats.norm.logpdf(b))[:, 0]
    exact = on_a_grid(prior, stats.poisson.logpmf(y, np.exp(a + b * (x - x.mean()))))
    fit = bglm.fit(data=pd.DataFrame({"x": x, "y": y}), formula="y ~ x", family="poisson", priors=NORMAL)
    assert_mended(fit, exact)


def test_an_effect_for_each_row():
    rng = np.random.default_rng(2)
    y = rng.poisson(np.exp(2.5 + rng.standard_normal(25)))
    y[0] = 4 * y.max()
    (mean, sd), eta = grid((0.5, 4.5, 50), (0.4, 3.5, 50)), np.arange(-10, 14, 0.01)
    likelihood = stats.norm.pdf(eta, mean, sd) @ stats.poisson.pmf(y, np.exp(eta)[:, None]) * 0.01
    exact = on_a_grid((stats.norm.logpdf(mean, 0, 2) + stats.norm.logpdf(sd, 0, 2))[:, 0], np.log(likelihood))
    priors = {"Intercept": "normal(0, 2)", "sd": "normal(0, 2)"}
    frame = pd.DataFrame({"y": y, "id": range(25)})
    # The outlier's mended k is near the limit, so that some seeds leave it flagged.
    spec = {"formula": "y ~ (1 | id)", "family": "poisson", "priors": priors, "sampler": {"seed": 2}}
    fit = bglm.fit(data=frame, **spec, cores=1)
    assert len(assert_mended(fit, exact)) > 12
    again = bglm.fit(data=frame, **spec, cores=2)
    assert rows_of(again).equals(rows_of(fit))


@pytest.mark.parametrize("path", ["auto", "plain"])
def test_group_effects_whether_integrated_out_or_sampled(path):
    """The first group has one row, so leaving that out leaves the group's effect to its prior."""
    rng, groups = np.random.default_rng(4), np.r_[0, np.repeat(np.arange(1, 41), 2)]
    y = rng.standard_normal(41)[groups] + 0.3 * rng.standard_normal(81)
    y[0], y[1] = 4, y[1] + 3
    same, (sd, sigma) = groups[:, None] == groups, grid((0.5, 2.2, 25), (0.15, 0.9, 50))

    def evidence(rows):
        covariances = (
            4 + sd[..., None] ** 2 * same[rows][:, rows] + sigma[..., None] ** 2 * np.eye(rows.sum())
        )
        squares = np.linalg.solve(covariances, y[rows]) @ y[rows] + rows.sum() * np.log(2 * np.pi)
        return logsumexp(-(sd + sigma)[:, 0] - (squares + np.linalg.slogdet(covariances)[1]) / 2)

    priors = {"Intercept": "normal(0, 2)", "sd": "exponential(1)", "sigma": "exponential(1)"}
    frame, whole = pd.DataFrame({"y": y, "g": groups}), evidence(groups >= 0)
    fit = bglm.fit(data=frame, formula="y ~ (1 | g)", priors=priors, sampler={"path": path})
    assert_mended(fit, lambda row: whole - evidence(np.arange(81) != row), with_first=path == "auto")


def test_a_row_is_left_out_with_all_its_weight():
    frame = line(outlier=10).assign(w=np.r_[1, np.full(29, 2)])
    fit = bglm.fit(data=frame, formula="y | weights(w) ~ x", priors=FLAT)

    def evidence(rows):
        table, total = rows.assign(one=1)[["one", "x", "y"]].to_numpy(), rows.w.sum()
        *pivots, residual = np.log(np.diag(np.linalg.cholesky(table.T * rows.w.to_numpy() @ table)))
        return gammaln((total - 3) / 2) - (total - 3) * residual - sum(pivots) - total / 2 * np.log(np.pi)

    assert_mended(fit, lambda row: evidence(frame) - evidence(frame.drop(row)))


def test_each_imputed_copy_is_mended_with_its_own_data(project):
    copies = line(15, 30), line(15, 30).assign(x=line().x)
    for name, copy in zip("ab", copies, strict=True):
        copy.to_csv(project / f"{name}.csv", index=False)
    fit = bglm.fit(data=[str(project / "a.csv"), str(project / "b.csv")], formula="y ~ x", priors=FLAT)
    assert_mended(fit, lambda row: np.mean([regression(copy, row).logpdf(copy.y[row]) for copy in copies]))


def test_on_common_rows():
    frame = line(15, 30)[::-1].reset_index(drop=True)
    gappy = frame.assign(w=frame.x.where(frame.index > 2))
    fits = [bglm.fit(data=gappy, formula=f"y ~ {name}", priors=FLAT) for name in "xw"]
    mended = rows_of(*fits, common_rows=True).query("moment_matched")
    assert mended.elpd.tolist() == pytest.approx([regression(frame[3:], 26).logpdf(frame.y[29])] * 2, abs=0.1)


def test_under_ar_the_row_still_informs_the_next():
    frame = line(40, 10).assign(t=range(30), g=np.repeat(range(6), 5))
    priors = NORMAL | {"ar": "constant(0.5)", "sigma": "constant(1)"}
    fit = bglm.fit(data=frame, formula="y ~ x + ar(t, g)", priors=priors)
    columns = frame[["y", "x"]].assign(one=2.0)
    y, *design = (columns - 0.5 * columns.groupby(frame.g).shift().fillna(0)).to_numpy().T
    assert_mended(fit, lambda row: conditional(y, np.eye(30) + np.transpose(design) @ design, row))


def test_under_me_the_measurement_stays():
    frame = line(outlier=12)
    fixed = {"Intercept": 0, "b": 2, "sigma": 1, "meanme": 0, "sdme": 1}
    fit = bglm.fit(data=frame, formula="y ~ me(x, 1)", priors={k: f"constant({v})" for k, v in fixed.items()})
    assert_mended(fit, lambda row: stats.norm.logpdf(frame.y[row], frame.x[row], np.sqrt(3)))


def test_under_mi_the_incomplete_rows_still_inform_the_fit():
    """With sigmas and the slope known, every observed x and y is jointly normal."""
    frame = line(outlier=40)
    frame.loc[[5, 6], "x"] = np.nan
    priors = {"Intercept": "normal(0, 2)", "bsp": "constant(1)", "sigma": "constant(1)"}
    fit = bglm.fit(data=frame, formula=["y ~ mi(x)", "x | mi() ~ 1"], rescor=False, priors=priors)
    own, values = 4 + np.eye(30), np.r_[frame.x, frame.y]
    covariance = np.kron([[1, 1], [1, 2]], own)

    def evidence(*left_out):
        kept = np.delete(np.arange(60), [5, 6, *left_out])
        return stats.multivariate_normal(cov=covariance[kept][:, kept]).logpdf(values[kept])

    first = rows_of(fit).iloc[0]
    assert first.moment_matched and first.elpd == pytest.approx(evidence() - evidence(0, 30), abs=TOLERANCE)


def test_a_row_with_a_missing_predictor_is_not_mended():
    """Without the row its x has no posterior, and a prediction from a typical x would make it an outlier."""
    frame = line().assign(t=np.linspace(-6, 6, 30))
    frame = frame.assign(x=frame.t + 0.3 * frame.x, y=frame.t + 0.3 * frame.y)
    frame.loc[[0, 1, 28, 29], "x"] = np.nan
    fit = bglm.fit(data=frame, formula=["y ~ mi(x)", "x | mi() ~ t"], rescor=False)
    rows = fit.residuals().table.query("response == 'y'").iloc[[0, 1, 28, 29]]
    assert (rows.pareto_k > 0.7).any() and not rows.moment_matched.any()
    assert rows.loo_mean.to_numpy() == pytest.approx(rows.observed.to_numpy(), abs=2)


def test_a_row_without_which_the_posterior_is_improper_stays_flagged():
    fit = bglm.fit(data=line().assign(x=np.arange(30) == 0), formula="y ~ x", priors=FLAT)
    assert rows_of(fit).pareto_k[0] > 0.7


def test_a_row_that_hides_a_mode_stays_flagged():
    """The prior is far from the data, and the outlier rules out the mode that has a small sigma."""
    frame = line(outlier=600).eval("y = y + 100")
    priors = {"Intercept": "normal(0, 6.5)", "b": "normal(0, 1)", "sigma": "student_t(3, 0, 2.5)"}
    fit = bglm.fit(data=frame, formula="y ~ x", priors=priors)
    assert rows_of(fit).pareto_k[0] > 0.7


def test_the_work_is_bounded_and_reloo_takes_what_remains(monkeypatch):
    frame = line(60)
    frame.loc[1, "y"] += 40
    fit = bglm.fit(data=frame, formula="y ~ x", priors=FLAT)
    monkeypatch.setattr(moment_matching, "_MOST_ROWS", 1)
    with pytest.warns(bglm.BglmWarning, match="1 of them would have taken too long"):
        assert rows_of(fit).moment_matched.sum() == 1
    rows = rows_of(fit, reloo=True)[:2]
    assert sorted(zip(rows.moment_matched, rows.refitted, strict=True)) == [(False, True), (True, False)]


@pytest.mark.parametrize("outlier", [10, 300])
def test_a_refit_scores_an_outlier_that_its_draws_never_reach(outlier):
    frame = line(outlier=outlier)
    first = rows_of(bglm.fit(data=frame, formula="y ~ x", priors=FLAT), moment_match=False, reloo=True).iloc[
        0
    ]
    assert first.refitted and first.elpd == pytest.approx(regression(frame, 0).logpdf(frame.y[0]), abs=0.05)


def test_the_command_says_what_it_mended(spec, project, compared):
    line(15, 30).to_csv(project / "far.csv", index=False)
    model = spec("y ~ x", data="far.csv")
    found = compared(model)
    mended = found["models"][0]["moment_matched_rows"]
    assert 2 in mended and not found["warnings"]
    assert any(f"mended {len(mended)} of {len(mended)}" in note for note in found["notes"])
    plain = compared(model, "--no-moment-match")["models"][0]
    assert (plain["moment_matched_rows"], plain["high_pareto_k_rows"]) == ([], mended)
