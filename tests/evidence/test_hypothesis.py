"""Probabilities, odds, ROPEs and refusals of `bglm hypothesis`."""

import csv

import numpy as np
import pytest
from scipy import stats

from bglm_cli.analysis.hypotheses.factors import factor_text

KNOWN_SIGMA = {"sigma": "constant(1)"}


def posterior_of_x(y, x, mean=0.0):
    """With sigma 1 and a normal(mean, 1) prior; x is orthogonal to the intercept."""
    return stats.norm((y @ x + mean) / 31, 31**-0.5)


def test_directions_and_intervals_equal_their_closed_forms(spec, table, hypotheses):
    posterior, prior = posterior_of_x(table.near, table.x, 1), stats.norm(1, 1)
    tests = {"x > 0": (0, np.inf), "-0.1 < x < 0.3": (-0.1, 0.3), "exp(x) < 1.2": (-np.inf, np.log(1.2))}
    rows = hypotheses(spec("near ~ x", b="normal(1, 1)", **KNOWN_SIGMA), *tests, "--draws", 5000)
    for row, (text, limits) in zip(rows, tests.items(), strict=True):
        after, before = np.diff(posterior.cdf(limits))[0], np.diff(prior.cdf(limits))[0]
        assert (row["hypothesis"], row["h1"], row["h0"]) == (text, text, f"not ({text})")
        assert row["probability"] == pytest.approx(after, abs=0.015)
        assert row["prior_odds"] == pytest.approx(before / (1 - before), rel=0.03)
        truth = np.log(after / (1 - after) * (1 - before) / before)
        assert abs(row["log_bf10"] - truth) < 4 * row["log_bf10_error"] < 0.25
        assert row["bf10"] == pytest.approx(row["posterior_odds"] / row["prior_odds"])
    assert rows[0]["ci_low"] == pytest.approx(posterior.ppf(0.025), abs=0.02)  # 95%, though one-sided
    assert rows[1]["rope_share"] == rows[1]["probability"]


def test_without_data_the_odds_are_the_priors_and_the_factor_is_one(spec, hypotheses):
    direction, point = hypotheses(spec("near ~ x", b="normal(1, 1)"), "x > 0", "x = 0", "--prior")
    assert direction["prior_odds"] == pytest.approx(5.303, abs=0.001)
    assert direction["posterior_odds"] == pytest.approx(5.3, rel=0.12)
    assert (direction["bf10"], point["bf10"]) == (pytest.approx(1, abs=0.12), 1)


def test_unanimous_draws_give_bounds_and_every_run_the_same_file(spec, bglm, project):
    words = ("hypothesis", spec("far ~ x"), "x > 0", "x < 0", "x = 0", "--json", "--no-plots")
    first = bglm(*words)
    above, below, _ = first.json["hypotheses"]
    assert (above["probability"], above["log_bf10"], above["posterior_odds"]) == (1, None, None)
    assert 500 < above["posterior_odds_above"] <= 4000 / 3
    assert below["log_bf10_below"] == pytest.approx(-above["log_bf10_above"])
    assert (
        bglm(*words, "--cores", 1).stdout
        == first.stdout
        == (project / "results/model/hypothesis.json").read_text()
    )


def test_a_flat_prior_withholds_the_factor_alone(spec, bglm, table):
    model = spec("near ~ x + w", b=None, b_w="normal(0, 1)")
    ran = bglm("hypothesis", model, "x = 0", "x > 0", "x / sigma > 0", "w = 0", "--json", "--no-plots")
    assert "prior of b_x is flat" in ran.stderr
    *flat, proper = ran.json["hypotheses"]
    for row in flat:
        assert row["log_bf10"] is None and "priors.b_x" in row["note"] and row["mean"] > 0
    assert flat[1]["posterior_odds"] > 3
    assert proper["log_bf10"] < 0  # a flat prior that both models share cancels


def test_a_flat_prior_that_cancels_from_a_sum_is_no_obstacle(spec, hypotheses):
    model = spec(
        "near ~ far_x", data="{path: table.csv, derive: {far_x: x + 3}}", b=None, Intercept="cauchy(0, 1)"
    )
    (row,) = hypotheses(model, "Intercept + 3 * far_x > 0 & sigma < 1")
    assert row["prior_probability"] == pytest.approx(0.5 * (1 - np.exp(-1)), abs=0.01)


def test_nulls_that_imply_no_one_model_say_why(spec, hypotheses):
    reasons = {
        "exp(x) = 1": "not linear",
        "x / sigma = 0": "not linear",
        "r_g[1,Intercept] = 0": "no prior of its own",
        "sigma = 0": "edge of the range",
        "x = 0 & x = 1": "rules the null out",
        "x - x = 0": "holds this to be so",
        "sd_g__Intercept > 0": "already makes it certain",
    }
    rows = hypotheses(spec("grouped ~ x + (1 | g)"), *reasons, "r_g[1,Intercept] > 0")
    for row, reason in zip(rows, reasons.values(), strict=False):
        assert row["log_bf10"] is None and reason in row["note"]
    assert rows[-1]["prior_probability"] == pytest.approx(0.5, abs=0.02)


def test_an_undefined_expression_is_an_error(spec, bglm):
    assert "undefined in" in bglm("hypothesis", spec("near ~ x"), "log(x) > 0", status=2).stderr


@pytest.mark.parametrize(("contrasts", "is_even"), [("treatment", False), ("equal-prior", True)])
def test_orders_of_levels(spec, bglm, contrasts, is_even):
    data = f"{{path: table.csv, factors: {{f: {{contrasts: {contrasts}}}}}}}"
    model = spec("near ~ f", data=data, rest="effects: {m: {means: f}}")
    tests = ("m[a] < m[b] < m[c]", "m[b] < m[a] < m[c]", "m[a] = m[b]", "m[b] = m[c]")
    ran = bglm("hypothesis", model, *tests, "--json", "--no-plots")
    first, middle, *pairs = ran.json["hypotheses"]
    expected = [1 / 6, 1 / 6] if is_even else [1 / 8, 1 / 4]
    assert [first["prior_probability"], middle["prior_probability"]] == pytest.approx(expected, abs=0.005)
    assert ("treatment-coded" in ran.stderr) != is_even
    assert first["mean"] is None and len(first["parts"]) == 2
    assert all(row["log_bf10"] is not None for row in pairs)


def test_an_effect_gives_the_factor_of_the_coefficient_that_it_equals(spec, hypotheses):
    model = spec("near ~ x * w", rest="effects: {slope: {slopes: w, by: x}}")
    by_effect, by_hand = hypotheses(model, "slope[1] = 0", "w + x:w = 0")
    assert by_effect["log_bf10"] == pytest.approx(by_hand["log_bf10"], abs=1e-4)


def test_the_default_rope_is_free_of_units_and_a_declared_one_decides(spec, hypotheses):
    (small,) = hypotheses(spec("near ~ w", b=None), "w = 0")
    declared = "hypotheses: [{test: big, rope: [-1, 1]}, {test: sigma, rope: [5, 6]}, big = 0]"
    model = spec("near ~ big", "big", declared, "{path: table.csv, derive: {big: w * 1000}}", b=None)
    inside, outside, large = hypotheses(model)
    assert large["rope_share"] == pytest.approx(small["rope_share"], abs=0.04)
    assert large["rope_high"] == pytest.approx(small["rope_high"] / 1000)
    assert [row["rope_decision"] for row in (inside, outside, large)] == [
        "equivalent",
        "not equivalent",
        "undecided",
    ]


def test_every_correlation_of_three_gets_a_factor_whatever_the_order(project, hypotheses):
    """The last correlation is no parameter itself, but reordering the terms makes it one."""
    rng = np.random.default_rng(3)
    g, x, w = np.repeat(np.arange(20), 8), *rng.standard_normal((2, 160))
    effects = rng.multivariate_normal([0, 0, 0], [[1, 0, 0], [0, 1, 0.3], [0, 0.3, 1]], 20)[g]
    y = effects[:, 0] + effects[:, 1] * x + effects[:, 2] * w + rng.standard_normal(160)
    project.write(
        "d.csv",
        "y,one,x,w,g\n" + "".join(f"{a},1,{b},{c},{d}\n" for a, b, c, d in zip(y, x, w, g, strict=True)),
    )
    found = []
    for name, terms in (("last", "1 + x + w"), ("first", "0 + x + w + one")):
        project.write(f"{name}.yaml", f"data: d.csv\nformula: y ~ 1 + ({terms} | g)\npriors: {{cor: lkj(2)}}")
        found.append(hypotheses(f"{name}.yaml", "cor_g__x__w = 0")[0]["log_bf10"])
    assert found[0] == pytest.approx(found[1], abs=0.05)


def test_files_and_table(spec, bglm, project):
    ran = bglm("hypothesis", spec("near ~ x"), "x / sigma", "-1 < x < 0.3", "--all")
    folder = project / "results/model"
    with (folder / "hypothesis.csv").open() as stream:
        tests = [row["hypothesis"] for row in csv.DictReader(stream)]
    assert tests == ["x / sigma", "'-1 < x < 0.3", "b_Intercept = 0", "b_x = 0"]
    assert "95% ETI" in ran.stdout and "Prior x10" in ran.stdout
    assert (folder / "plots/hypothesis.png").stat().st_size > 10_000 and (folder / "hypothesis.ok").exists()


def test_factors_past_the_range_of_a_float_are_still_printed():
    assert [factor_text(v) for v in (np.log(2971), np.log(0.25), 1000 * np.log(10))] == [
        "2,970",
        "0.25",
        "1.00e+1000",
    ]


@pytest.mark.parametrize("style", ["auto", "rstanarm"])
def test_a_prior_centred_on_the_data_gives_no_bayes_factor_by_any_route(spec, hypotheses, style):
    rest = f"default_priors: {style}\neffects: {{m: {{means: f}}}}"
    model = spec("near ~ x + f", rest=rest, Intercept=None)
    refused = ["Intercept = 0", "Intercept + x = 0", "Intercept > 0", "exp(Intercept) > 1.2", "m[a] > 0"]
    kept = ["x = 0", "m[a] = m[b]", "x > 0", "exp(m[a]) > exp(m[b])"]
    rows = {row["hypothesis"]: row for row in hypotheses(model, *refused, *kept)}
    assert all(rows[text]["log_bf10"] is None and "centred on" in rows[text]["note"] for text in refused)
    assert all(rows[text]["log_bf10"] is not None for text in kept)
    assert rows["Intercept > 0"]["probability"] == pytest.approx(rows["m[a] > 0"]["probability"], abs=0.01)


def test_a_predicted_rate_tests_the_intercept_but_an_order_of_rates_does_not(spec, hypotheses):
    model = spec("count ~ f", rest="family: poisson\neffects: {m: {means: f}}", Intercept=None, sigma=None)
    level, gap, order = hypotheses(model, "m[a] > 4", "m[a] - m[b] > 0.5", "m[a] > m[b]")
    assert level["log_bf10"] is gap["log_bf10"] is None
    assert order["prior_probability"] == pytest.approx(0.5, abs=0.02)
