"""The paragraphs say what the tables say, with the same caveats."""

import re

import pytest

import bglm_cli as bglm
from bglm_cli.report.prose.naming import Names
from bglm_cli.report.prose.results import results_paragraphs
from tests.models import grouped_table


@pytest.fixture
def report(project):
    table = grouped_table(groups=30)
    extra = {f"z{k}": table.x.sample(frac=1, random_state=k).to_numpy() for k in range(14)}
    table.assign(**extra).to_csv(project / "d.csv", index=False)

    def run(spec):
        project.write("model.yaml", f"data: d.csv\n{spec}")
        return project.bglm("report", "model.yaml", "--json", "--no-plots").json

    return run


def test_cell_odds_are_not_ratios_and_have_no_reference(report):
    found = report("formula: yes ~ 0 + f\nfamily: bernoulli\nsummary: {exponentiate: true}")
    assert found["results"].count("(odds ") == 3
    text = found["methods"] + found["results"]
    assert not [word for word in ("odds ratio", "reference", "ROPE", "positive with") if word in text]


def test_noisy_predictors_and_components_are_named_in_words():
    table = grouped_table(groups=30).assign(e=0.1, w=lambda rows: rows.x**2)
    noisy = Names(bglm.Model(data=table, formula="y ~ me(x, e) + me(w, e)")._inputs.model)
    assert noisy.parameter("bsp_mexe") == "the coefficient of x"
    assert noisy.parameter("sdme_mex") == "the SD of the true x"
    assert noisy.parameter("corme__mex__mew") == "the correlation between the true x and the true w"
    mixed = Names(bglm.Model(data=table, formula="y ~ x", family="mixture(gaussian, gaussian)")._inputs.model)
    assert mixed.parameter("sigma2") == "the standard deviation in component 2 (sigma2)"
    assert mixed.parameter("b_mu1_x") == "the coefficient of x for the mean in component 1 (mu1)"


def test_no_term_or_prior_is_left_out(report):
    names = [*(f"z{k}" for k in range(14)), "x"]
    found = report(f"formula: y ~ {' + '.join(names)}\ndefault_priors: rstanarm")
    assert all(f"difference in y per unit of {name} was" in found["results"] for name in names)
    assert re.search(r"normal\(0, [\d.]+\) for the regression coefficients;", found["methods"])
    assert "The prior of the intercept was centred on the data." in found["methods"]
    assert (
        "the regression coefficients and the residual standard deviation (sigma) were scaled"
        in found["methods"]
    )


def test_hypotheses_keep_their_names_errors_bounds_and_reasons(report):
    tests = "[{name: no slope, test: z1 = 0}, {name: some noise, test: sigma > 0.5}, Intercept = 0]"
    text = report(f"formula: y ~ z1\npriors: {{b: 'normal(0, 1)'}}\nhypotheses: {tests}")["results"]
    assert "the coefficient of z1 equals 0 (“no slope”)" in text and "Monte Carlo error of its log" in text
    assert "“some noise”" in text and "a bound set by the number of draws" in text
    assert "No Bayes factor: the default prior of Intercept_centered is centred on the data" in text


def test_hypotheses_on_one_coefficient_give_its_estimate_and_rope_once(report):
    text = report("formula: y ~ z1\npriors: {b: 'normal(0, 1)'}\nhypotheses: [z1 = 0, z1 > 0]")["results"]
    assert text.count("The estimate of the coefficient of z1 was") == text.count("the decision by") == 1
    assert "The posterior probability that the coefficient of z1 is positive was" in text


def test_contrasts_of_numbers_are_not_written_as_arithmetic():
    table = grouped_table().assign(half=[0.5, -0.5] * 45)
    keys = {
        "formula": "rating ~ half",
        "family": "cumulative",
        "priors": {"b": "normal(0, 1)"},
        "prior": True,
    }
    effects = {"h": {"means": "half", "contrast": "reference"}}
    fit = bglm.fit(data=table, effects=effects, labels={"rating": "Pain", "half": "Arm"}, **keys)
    text = " ".join(results_paragraphs(fit._fitted.model, [fit.summary().value, fit.effects().value]))
    assert re.search(r"For Arm \(0\.5 versus −0\.5\), the difference was \S+ \[.*?\] for category 1, ", text)
    assert "rating" not in text and "| 0.5 vs −0.5 | 1 |" in fit.effects().to_markdown()
