import os
import sys

import pytest

from benchmarks.cases import CASES, SETS
from benchmarks.ratios import Ratio, agreement, geometric_mean, rate_ratio, rivals, time_ratio
from benchmarks.tables import render, render_details
from benchmarks.timing import timed


def record(seconds, outcome="finished", **found):
    origin = {"rows": 150, "simulated": False, "machine": "a machine", "when": "today"}
    return {"warm": {"outcome": outcome, "seconds": seconds, "megabytes": 1}, **origin, **found}


def sampled(seconds, ess, rhat=1.0):
    return record(seconds, ess=ess, rhat=rhat, divergences=0)


def posterior(mean, sd=1.0, name="b_x"):
    return {"parameters": {name: {"mean": mean, "sd": sd, "ess_bulk": 800}}}


def test_the_best_peer_may_differ_between_time_and_rate():
    ours, peers = record(2, ess=4000), [record(8, ess=100), record(20, ess=2000), record(1, "failed")]
    assert time_ratio(ours["warm"], [peer["warm"] for peer in peers]) == Ratio(4, False)
    assert rate_ratio(ours, peers) == Ratio(20, False)
    assert geometric_mean([Ratio(2, False), Ratio(8, True)]) == Ratio(pytest.approx(4), True)


def test_a_capped_peer_gives_bounds_that_favour_it():
    results = {"swiss": {"bglm": sampled(2, 4000), "brms": record(600, "capped")}}
    assert "| 2.0 (4,000) | > 600 | > 300 | > 83.3 |" in render(results)
    assert "not checked" in render_details(results)


def test_a_peer_that_was_stopped_far_behind_brms_is_not_counted():
    brms, stopped = sampled(10, 1000), record(20, "capped")
    assert rivals({"brms": brms, "rstanarm": stopped}) == [brms]
    assert stopped in rivals({"brms": sampled(15, 1000), "rstanarm": stopped})


def test_maximum_likelihood_has_its_own_ratio_and_an_unsound_peer_is_marked_but_counted():
    peers = {"brms": sampled(3, 10, rhat=1.5), "lme4": record(1), "glmmtmb": record(4)}
    tables = render({"oats": {"bglm": sampled(2, 4000), **peers}})
    assert "| 0 of 1 | 1.5 (1.5) | 600 (600) | 0.50 (0.50) |" in tables
    assert "| 3.0 (10) † |" in tables


def test_one_model_of_each_pair_is_held_out():
    held_out, tuning = ({case.title for case in SETS[name]} for name in ("held-out", "tuning"))
    assert held_out == tuning
    assert len(SETS["held-out"]) == len(SETS["tuning"]) == len(tuning) >= 30
    assert sum(map(len, SETS.values())) == len(CASES)  # no name is used twice


def test_no_ratio_is_claimed_when_bglm_did_not_finish():
    assert rate_ratio(record(1, "failed"), [record(8, ess=100)]) is None


@pytest.mark.parametrize(
    ("ours", "holds"),
    [
        (posterior(0.1), True),
        (posterior(0.3), False),
        (posterior(0, 0.7), False),
        (posterior(0, name="b"), False),
    ],
)
def test_agreement_sees_a_shift_a_spread_and_a_missing_parameter(ours, holds):
    assert agreement(ours, posterior(0)).holds == holds


@pytest.mark.parametrize(("ours", "brms"), [("b_livch3+", "b_livch3P"), ("b_sppEC-A", "b_sppECMA")])
def test_agreement_pairs_names_whose_signs_brms_spells_as_letters(ours, brms):
    assert agreement(posterior(0, name=ours), posterior(0, name=brms)).holds


@pytest.mark.parametrize(
    ("script", "cap", "outcome"),
    [
        ("pass", 60, "finished"),
        ("exit(1)", 60, "failed"),
        ("raise MemoryError", 60, "out of memory"),
        ("import time; time.sleep(600)", 0.2, "capped"),
    ],
)
def test_how_a_run_ends(script, cap, outcome, tmp_path):
    assert timed([sys.executable, "-c", script], os.environ, tmp_path / "run.log", cap).outcome == outcome
