"""Verification passes right fits and catches planted errors. Three readable programs serve every test."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import signal, special, stats

from bglm_cli.analysis.verify import sampling
from bglm_cli.analysis.verify.result import compare_draws, limit_for, verify
from bglm_cli.engine.settings import Resources
from bglm_cli.fitting.fit import fit_model
from bglm_cli.posterior.fit import Draws
from bglm_cli.program.modes import Mode, ModeSearch, find_modes
from bglm_cli.program.plan import fitted_program
from tests.models import grouped_table, model_of

FORMULA = "y ~ x + (1 + x | g)"  # as in the tests of `path: plain`, so that it is compiled once
SPEC = f"data: table.csv\nformula: {FORMULA}\npriors: {{sd: 'normal(0, 1)'}}\n"
GRID = np.linspace(-60, 60, 24_001)


def fitted(model):
    return fit_model(model, model.spec.sampler)


def verified(fit):
    return verify([fit], Resources())


def differing(found):
    return {row["name"] for row in found.records() if row["verdict"] == "disagrees"}


def stretched(fit, name, shift=0.0, factor=1.0):
    """With one parameter or effect shifted by so many SDs, and spread by a factor."""
    values, effects = fit.sample.values.copy(), fit.sample.effects.copy()
    if name in fit.effect_names:
        own = effects[fit.effect_names.index(name)]
    else:
        own = values[..., [p.name for p in fit.model.parameters].index(name)]
    own[:] = own.mean() + shift * own.std() + factor * (own - own.mean())
    return replace(fit, sample=replace(fit.sample, values=values, effects=effects))


@pytest.fixture(scope="module")
def grouped():
    return fitted(model_of(grouped_table(), FORMULA, priors={"sd": "normal(0, 1)"}))


@pytest.fixture(scope="module")
def second(grouped):
    return sampling.SecondSampler(grouped, Resources(), 1).sample()


@pytest.fixture
def sampled_once(second, monkeypatch):
    monkeypatch.setattr(sampling.SecondSampler, "sample", lambda _: second)


def test_a_right_fit_agrees_in_every_parameter_and_effect(grouped, sampled_once):
    found = verified(grouped)
    assert (found.verdict, found.failures, found.warnings) == ("agrees", (), ())
    assert [row.name for row in found.quantities] == [*grouped.names, *grouped.effect_names]
    assert found.modes[0].dispersed_chains == found.starts
    assert 0.05 < found.visible[0] < 0.3


@pytest.mark.parametrize(
    ("name", "error"),
    [("b_x", {"shift": 0.3}), ("b_x", {"factor": 1.25}), ("sigma", {"factor": 0.8}), (3, {"shift": -0.3})],
)
def test_a_shift_or_a_wrong_spread_disagrees(grouped, sampled_once, name, error):
    name = name if isinstance(name, str) else grouped.effect_names[name]
    found = verified(stretched(grouped, name, **error))
    assert found.verdict == "disagrees"
    assert differing(found) == {name}
    assert f"{'mean' if 'shift' in error else 'spread'} of {name}" in found.failures[0]


def test_a_wrong_prior_in_the_fast_path_disagrees(grouped, sampled_once):
    wrong = fitted(model_of(grouped_table(), FORMULA, priors={"sd": "normal(0, 0.5)"}))
    assert "sd_g__Intercept" in differing(verified(replace(wrong, model=grouped.model)))


def test_a_fit_far_from_the_posterior_disagrees(grouped):
    assert verified(stretched(grouped, "b_x", shift=12)).verdict == "disagrees"


def test_a_second_sample_that_does_not_converge_blames_no_fit(grouped, monkeypatch):
    short = replace(sampling._FIRST, warmup=100, draws=30)
    monkeypatch.setattr(sampling, "_FIRST", short)
    monkeypatch.setattr(sampling, "_HARDER", (short,))
    found = verified(stretched(grouped, "b_x", shift=1))
    assert (found.verdict, found.attempts, found.passed) == ("inconclusive", 2, True)
    assert "effective sample size" in found.warnings[0]


def test_the_stated_error_rates_hold_for_slow_chains_with_heavy_tails(grouped):
    rng, count = np.random.default_rng(5), len(grouped.effect_names)

    def chains(*shape):
        normal = signal.lfilter([0.6], [1, -0.8], rng.standard_normal((*shape[:-1], shape[-1] + 50)))[
            ..., 50:
        ]
        return np.sinh(2 * normal)

    scores = []
    for _ in range(30):
        fit = replace(grouped, sample=Draws(grouped.sample.values, chains(count, 4, 1000)))
        theirs = np.vstack([grouped.draws(grouped.names), chains(count, 4, 1000)]).transpose(1, 2, 0)
        rows = compare_draws(fit, np.ones((4, 1000), dtype=bool), theirs)
        scores += [row.scores for row in rows if row.is_group_effect]
    assert np.std(scores, axis=0) == pytest.approx(1, abs=0.15)
    assert np.abs(scores).max() < limit_for(np.size(scores))


def two_clusters(low, high, **sampler):
    """A Cauchy location between clusters of so many points, and the mass above 0 by quadrature."""
    y = np.append(np.linspace(-10.2, -9.8, low), np.linspace(9.8, 10.2, high))
    priors = {"Intercept": "normal(4, 10)", "sigma": "constant(1)", "nu": "constant(1.001)"}
    log = stats.t.logpdf(y[:, None] - GRID, 1.001).sum(axis=0) + stats.norm.logpdf(GRID, 4, 10)
    model = model_of(pd.DataFrame({"y": y}), "y ~ 1", family="student", priors=priors, sampler=sampler)
    return model, special.softmax(log)[GRID > 0].sum()


@pytest.fixture(scope="module")
def bimodal():
    model, above = two_clusters(6, 6)
    return fitted(model), above


def test_a_pooled_fit_agrees_and_the_weights_are_those_of_quadrature(bimodal):
    fit, above = bimodal
    found = verified(fit)
    assert fit.is_pooled
    assert found.verdict == "agrees"
    assert [mode.verify_weight for mode in found.modes] == pytest.approx([above, 1 - above], abs=0.01)
    assert {row.mode for row in found.quantities} == {1, 2}


def test_a_mode_that_no_dispersed_chain_reaches_gets_chains_of_its_own(bimodal, monkeypatch):
    fit, above = bimodal
    start = sampling.SecondSampler(fit, Resources())._z(fit.runs[0].own_draws.state)[0]
    monkeypatch.setattr(sampling, "dispersed_start", lambda *_: start)
    found = verified(fit)
    assert found.verdict == "agrees"
    assert found.modes[1].verify_weight == pytest.approx(1 - above, abs=0.01)


@pytest.mark.parametrize("kept", [0, 1])
def test_a_fit_that_lacks_a_mode_disagrees(bimodal, monkeypatch, kept):
    model = bimodal[0].model
    search = find_modes(model, "fast")
    monkeypatch.setattr(
        "bglm_cli.fitting.fit.find_modes", lambda *_: replace(search, modes=(search.modes[kept],))
    )
    found = verified(fitted(model))
    assert found.verdict == "disagrees"
    assert "but 0.0% of the fit's draws" in found.failures[0]
    assert not differing(found)


def test_the_mode_of_the_data_is_found_though_no_draw_of_the_priors_leads_there(monkeypatch):
    rng = np.random.default_rng(3)
    table = pd.DataFrame(rng.normal(size=(80, 6)), columns=list("abcdef"))
    table["y"] = 10 * table.sum(axis=1) + rng.normal(0, 0.3, 80)
    model = model_of(table, "y ~ a + b + c + d + e + f", priors={"b": "normal(0, 1)"})
    start = np.array([{"sigma": 20.0}.get(p.name, 0.0) for p in model.parameters])
    minor = ModeSearch((Mode(fitted_program(model, start), "fast", start, 0.0),), trusted=True)
    monkeypatch.setattr("bglm_cli.fitting.fit.find_modes", lambda *_: minor)
    found = verified(fitted(model))
    assert found.verdict == "disagrees"
    assert (found.modes[0].weight, found.modes[0].verify_weight) == pytest.approx((0, 1), abs=1e-3)


def test_wrong_weights_disagree(bimodal, monkeypatch):
    monkeypatch.setattr("bglm_cli.posterior.fit.Part.weights", np.array([0.6, 0.4]))
    found = verified(fitted(bimodal[0].model))
    assert found.verdict == "disagrees"
    assert "but 60.0% of the fit's draws" in found.failures[0]


@pytest.mark.parametrize("sizes", [(6, 8), (6, 12)])
def test_chains_in_a_mode_of_negligible_mass_are_no_disagreement(sizes):
    found = verified(fitted(two_clusters(*sizes)[0]))
    assert found.verdict == "agrees"
    assert found.modes[0].dispersed_chains < found.starts


def test_a_plain_fit_is_verified_with_other_random_numbers():
    found = verified(fitted(two_clusters(0, 6, path="plain")[0]))
    assert found.verdict == "agrees"
    assert found.quantities[0].mean != found.quantities[0].verify_mean
    assert "readable program too" in found.notes[0]


def test_the_report_says_how_the_current_fit_was_verified(project, sampled_once, monkeypatch):
    def report(status=0):
        project.bglm("report", "model.yaml", "--no-plots", status=status)
        return (folder / "report.md").read_text(encoding="utf-8")

    grouped_table().to_csv(project / "table.csv", index=False)
    project.write("model.yaml", SPEC)
    folder = project / "results/model"
    assert "had not been verified" in report()
    assert project.bglm("verify", "model.yaml", "--json", "--no-plots").json["verdict"] == "agrees"
    assert set(pd.read_csv(folder / "verify.csv")["verdict"]) == {"agrees"}
    assert (folder / "verify.ok").exists()
    assert "Verified" in report()

    project.bglm("fit", "model.yaml", "--seed", 7, "--no-plots")
    assert not list(folder.glob("verify*"))
    assert "had not been verified" in report()

    monkeypatch.setattr(
        "bglm_cli.analysis.verify.result.verify", lambda fits, _: verify([stretched(fits[0], "b_x", 1)], _)
    )
    assert "mean of b_x" in project.bglm("verify", folder, status=3).stderr
    assert not [*folder.glob("report.*"), *folder.glob("verify.ok")]
    assert "Do not use these results" in report(status=3)


def test_each_imputed_copy_is_verified(project):
    table = grouped_table()
    table.to_csv(project / "table.csv", index=False)
    table.assign(y=table["y"] + 0.3 * table["x"]).to_csv(project / "other.csv", index=False)
    project.write("model.yaml", SPEC.replace("table.csv", "{path: [table.csv, other.csv]}"))
    found = project.bglm("verify", "model.yaml", "--json", "--no-plots").json
    first, other = (row for row in found["parameters"] if row["name"] == "b_x")
    assert found["verdict"] == "agrees"
    assert abs(first["verify_mean"] - other["verify_mean"]) > 0.5 * first["sd"]


def test_draws_from_the_prior_are_refused(project):
    grouped_table().to_csv(project / "table.csv", index=False)
    project.write("model.yaml", SPEC)
    assert "without --prior" in project.bglm("verify", "model.yaml", "--prior", status=2).stderr
