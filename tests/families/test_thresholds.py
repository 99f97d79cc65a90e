"""cs(), thres(gr), structured thresholds, hurdle_cumulative and rate(), against brms and definitions."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

from bglm_cli.analysis.summary.coefficients import coefficients
from bglm_cli.analysis.summary.studies import read_studies
from bglm_cli.errors import InputError
from bglm_cli.families.links import PROBABILITY_LINKS
from bglm_cli.posterior.prediction import row_blocks
from bglm_cli.program import differences
from bglm_cli.program.coordinates.noncentred import starting_point
from bglm_cli.program.evaluation import collapse
from bglm_cli.program.likelihoods.by_rows import ByRows
from bglm_cli.program.space import Space
from bglm_cli.terms.parameters import State
from tests.families import oracles
from tests.models import grouped_table, model_of, priors_of

BRMS = json.loads((Path(__file__).parent.parent / "reference" / "ordinal.json").read_text())
TABLE = pd.DataFrame(BRMS["data"])
WIDE = {"b": "normal(0, 2)"}


def brms_draw(name):
    """Its draw of one response's parameters, under the names that they would have in a model of it alone."""
    own = {key: value for key, value in BRMS["draw"].items() if re.search(rf"_{name}(_|\[|$)", key)}
    return {re.sub(rf"(?<=__){name}_|__{name}(?=\[)|_{name}(?=_|\[|$)", "", key): own[key] for key in own}


def state_with(model, reported):
    """The state at which the model's linear quantities have these values. Group effects are 0."""
    known = [each for each in model.quantities if each.weights and each.name in reported]
    weights = [[each.weights.get(i, 0) for i in range(len(model.parameters))] for each in known]
    values = np.linalg.lstsq(weights, [reported[each.name] for each in known])[0]
    return State(values[None], np.zeros((1, model.n_effects)))


def block_at(model, reported):
    return next(row_blocks(model, state_with(model, reported)))


@pytest.mark.parametrize(
    "name", ["ragged", "summed", "stop", "go", "adjacent", "hurdle", "pois", "nb", "geo"]
)
def test_names_densities_and_expectations_are_those_of_brms(name):
    case, draw = BRMS["models"][name], brms_draw(name)
    model = model_of(TABLE, case["formula"], family=case["family"], priors=WIDE, default_priors="brms")
    names = [each.name for each in model.quantities if each.kind != "centered"]
    theirs = [key for key in draw if not key.startswith(("Intercept", "disc", "merged", "r_", "z_", "L_"))]
    assert names == theirs
    assert set(model.effect_names) == {key for key in draw if key.startswith("r_")}
    block = block_at(model, draw)
    assert block.log_likelihood()[0] == pytest.approx(case["log_lik"], rel=1e-7)
    assert block.expected(model.submodels[0])[0].T.ravel() == pytest.approx(case["expected"], rel=1e-7)
    stated = {each["prior"] for each in BRMS["priors"] if each["resp"] == name}
    assert set(priors_of(model).values()) - {WIDE["b"], "lkj(1)"} == stated


@pytest.mark.parametrize(("name", "key"), [("ragged", "Intercept_1[1]"), ("adjacent", "Intercept[1]")])
def test_the_prior_is_on_the_same_thresholds_as_in_brms(name, key):
    """With strata they are not centred, and under cs() only the shared columns are."""
    case, draw = BRMS["models"][name], brms_draw(name)
    model = model_of(TABLE, case["formula"], family=case["family"], priors=WIDE)
    first = model.submodels[0].vectors["thresholds"].indices[0]
    assert state_with(model, draw).values[0, first] == pytest.approx(draw[key])


@pytest.mark.parametrize("link", [link.name for link in PROBABILITY_LINKS])
@pytest.mark.parametrize("family", ["cumulative", "acat", "sratio", "cratio", "hurdle_cumulative"])
def test_each_stratum_has_its_own_equidistant_scale(family, link):
    if link == "softit" and "ratio" in family:
        return
    table = TABLE.assign(n=np.where(TABLE.item == "a", 2, 4))
    text = f"{family}({link}, threshold = 'equidistant')"
    model = model_of(table, "ragged | thres(n, item) ~ x", family=text, priors=WIDE)
    reported = {
        "b_Intercept[a,1]": -1,
        "delta_1": 2,
        "b_Intercept[b,1]": 0.5,
        "delta_2": 0.3,
        "b_x": 0.4,
        "hu": 0.2,
    }
    block, hurdles = block_at(model, reported), int(family.startswith("hurdle"))
    chances, scales = block.expected(model.submodels[0])[0], {"a": [-1, 1], "b": [0.5, 0.8, 1.1, 1.4]}
    for row, (item, x, y) in enumerate(table[["item", "x", "ragged"]].to_numpy()):
        p = {"disc": 1, "thresholds": np.array(scales[item]), "mu": 0.4 * x, "hu": 0.2}
        truth = oracles.category_chances(family, link, p)
        assert chances[row] == pytest.approx(np.pad(truth, (0, 5 + hurdles - len(truth))))
        assert np.exp(block.log_likelihood()[0, row]) == pytest.approx(truth[y - 1 + hurdles])
    assert model.parameters[-1].prior.lower == (0 if "cumulative" in family else -np.inf) or hurdles


def test_thresholds_that_cross_leave_a_distribution():
    model = model_of(TABLE, "cut ~ cs(x)", family="cumulative", priors=WIDE)
    cuts, slopes = np.array([-1, 0, 1]), np.array([0, 1, 0])
    reported = {f"b_Intercept[{k + 1}]": cuts[k] for k in range(3)} | {
        f"bcs_x[{k + 1}]": slopes[k] for k in range(3)
    }
    chances, x = block_at(model, reported).expected(model.submodels[0])[0], TABLE.x.to_numpy()
    in_order = np.abs(x) < 1
    assert chances[in_order].cumsum(axis=1)[:, :3] == pytest.approx(
        expit(cuts - np.outer(x[in_order], slopes))
    )
    assert chances.sum(axis=1) == pytest.approx(1) and (chances[x > 1, 1] == 0).all() and chances.min() == 0


def test_specific_coefficients_take_their_keys_and_say_what_they_mean():
    priors = {"b": "normal(0, 1)", "b_z": "normal(0, 2)", "bcs_z[3]": "normal(0, 3)"}
    model = model_of(TABLE, "go ~ cs(x + z)", family="acat", priors=priors)
    assert [priors_of(model)[name] for name in ("bcs_x[1]", "bcs_z[2]", "bcs_z[3]")] == list(priors.values())
    assert coefficients(model)["bcs_z[2]"].scale.subject == "go being 3 and not 2"


def test_strata_share_channels_without_changing_the_curvature(monkeypatch):
    model = model_of(TABLE, "ragged | thres(gr = item) ~ x", family="cumulative")
    space, others = Space(model.prior), np.array(model.submodels[0].vectors["thresholds"].indices)

    def expansion():
        return ByRows(model, collapse(model)).expand(space, starting_point(model, space), np.zeros(0), others)

    assert len(differences.shared_channels(model, others)) == 3
    shared = expansion()
    monkeypatch.setattr(differences, "shared_channels", lambda *_: [{index: None} for index in others])
    assert shared.gradient == pytest.approx(expansion().gradient, abs=1e-3)
    assert shared.curvature.toarray() == pytest.approx(expansion().curvature.toarray(), abs=0.02, rel=0.02)
    assert "never reaches 4 in a" in model.notes[0]


def test_a_column_that_repeats_the_strata_is_noted():
    (note,) = model_of(TABLE, "go | thres(gr = item) ~ x + item", family="cumulative").notes
    assert "columns of b_itemb are aliased" in note


def test_a_rate_is_truncated_and_drawn_at_its_exposure():
    model = model_of(
        TABLE,
        "geo | rate(days) + trunc(lb = 1) ~ 1",
        family="geometric(identity)",
        data={"filter": "geo > 0"},
    )
    block, frame = block_at(model, {"b_Intercept": 0.3}), model.dataset.frame
    law = stats.nbinom(frame.days, 1 / 1.3)
    assert block.log_likelihood()[0] == pytest.approx(law.logpmf(frame.geo) - law.logsf(0))
    assert block.expected(model.submodels[0])[0] == pytest.approx(law.mean() / law.sf(0))


def test_the_studies_of_a_meta_analysis_have_their_own_rates():
    table = TABLE.assign(study=[f"s{row:02d}" for row in TABLE.index]).query("pois > 0")
    studies = read_studies(model_of(table, "pois | rate(days) ~ 1 + (1 | study)", family="poisson"))
    assert studies.observed == pytest.approx(np.log(table.pois / table.days))


def test_default_priors_of_a_rate_follow_the_unit_of_exposure():
    found = priors_of(model_of(TABLE, "nb | rate(days * 1e4) ~ 1", family="negbinomial"))
    centre = float(found["Intercept_centered"].split(",")[1])
    assert centre == pytest.approx(np.log(1e-4 / 3), abs=0.2) and found["shape"] == "inv_gamma(0.4, 3e-06)"


def test_the_cutpoints_prior_makes_the_three_chances_uniform():
    model = model_of(
        grouped_table().assign(p=lambda t: np.clip(t.y / 3, 0, 1)), "p ~ 1", family="ordered_beta"
    )
    cuts = model.prior.draw(4000, np.random.default_rng(1))[:, model.prior.ordered]
    for chance in np.diff(expit(cuts), prepend=0, append=1).T:
        assert stats.kstest(chance, stats.beta(1, 2).cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("formula", "family", "priors", "message"),
    [
        ("x ~ cs(z)", "gaussian", {}, "no thresholds"),
        ("go ~ x:cs(z)", "acat", {}, "out of place"),
        (["go ~ x", "disc ~ 0 + cs(z)"], "acat", {}, "out of place"),
        (["go ~ x", "disc ~ 0 + (cs(1) | g)"], "acat", {}, "out of place"),
        ("go ~ (cs(1) + x | g)", "acat", {}, "term of its own"),
        ("go ~ cs(1)", "acat", {}, "not a category-specific"),
        ("go ~ cs(mo(level))", "acat", {}, "not a category-specific"),
        ("go ~ x + cs(x)", "acat", {}, "made from one another"),
        ("go ~ cs(x)", "acat", {"b": "horseshoe()"}, "cannot reach"),
        ("go ~ (cs(1) | g)", "acat", {"sd": "R2D2()"}, "cannot reach"),
        ("ragged ~ cs(item)", "acat", {}, r"bcs_itemb\[3\] predict some outcomes perfectly"),
        ("ragged ~ cs(item)", "sratio", {}, r"bcs_itemb\[3\] predict some outcomes perfectly"),
        ("go | thres(gr = item) ~ cs(x)", "acat", {}, "cannot be combined"),
        ("go | thres(item) ~ x", "cumulative", {}, "gr = item"),
        ("go | thres(level, gr = item) ~ x", "cumulative", {}, "another number"),
        ("go | thres(ifelse(item == 'a', 2, 3), gr = item) ~ x", "cumulative", {}, "top category"),
        ("go | thres(gr = go) ~ x", "cumulative", {}, "never passes"),
        ("go ~ x", "cumulative(threshold = 'even')", {}, "not a kind of thresholds"),
        ("go ~ x", "acat(threshold = sum_to_zero)", {"Intercept": "flat"}, "it is flat"),
        ("hurdle ~ x", "cumulative", {}, "numbered 1, 2"),
        ("hurdle - 1 ~ x", "hurdle_cumulative", {}, "numbered 0, 1"),
        ("pois | rate(x) ~ 1", "poisson", {}, "exposures must be"),
        ("pois | rate(days) ~ 1", "zero_inflated_poisson", {}, "does not take rate"),
        (["error ~ x", "cut0 ~ x"], "ordered_beta", {}, "takes no formula"),
        ("error ~ x", "ordered_beta", {"cut": "uniform(-3, 3)"}, "whole real line"),
        ("x | trunc(lb = -9) ~ z", "hurdle_gaussian", {}, "does not take trunc"),
    ],
)
def test_refusals(formula, family, priors, message):
    with pytest.raises(InputError, match=message):
        model_of(TABLE, formula, family=family, priors=priors)
