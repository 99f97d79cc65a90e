import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from bglm_cli.engine import chains as chains_module
from bglm_cli.engine.failures import StartError
from bglm_cli.engine.sampling import Resources, Settings, extend, lengthen, sample
from bglm_cli.engine.segments import adaptation_windows
from bglm_cli.engine.stan_program import log_prob
from bglm_cli.errors import ToolchainError
from tests.engine.programs import ECHO, NORMAL, THREADED, assert_same, normal_data

DATA = normal_data([1, -2, 3], [0.5, 1, 2])
STARTS = np.zeros((4, 3))
SHORT = Settings(draws=60, warmup=150, segment_draws=20)


def test_draws_have_the_moments_and_density_of_the_target():
    chains = sample(NORMAL, DATA, STARTS, Settings(segment_draws=300))
    assert chains.z.shape == (4, 1000, 3)
    np.testing.assert_allclose(chains.z.mean((0, 1)), DATA["mean"], atol=0.15)
    np.testing.assert_allclose(chains.z.std((0, 1)), DATA["sd"], rtol=0.07)
    np.testing.assert_allclose(
        chains.lp, stats.norm.logpdf(chains.z, DATA["mean"], DATA["sd"]).sum(-1), 1e-14
    )
    assert not chains.divergent.any()
    assert (chains.leapfrogs >= 2**chains.treedepth - 1).all()
    assert (chains.energy >= -chains.lp).all()
    assert 0.7 < chains.accept.mean() < 1


def test_a_mean_of_a_billion_keeps_its_unit_spread():
    chains = sample(NORMAL, normal_data([1e9]), np.full((4, 1), 1e9), Settings())
    assert chains.z.mean() == pytest.approx(1e9, abs=0.15)
    assert chains.z.std() == pytest.approx(1, abs=0.08)
    assert len(np.unique(chains.z)) > 2500


def test_a_short_warm_up_learns_the_scales_only_when_asked():
    data = normal_data([0, 0], [0.1, 10])
    learnt = sample(NORMAL, data, np.zeros((4, 2)), SHORT)
    assert (np.abs(np.log(learnt.inverse_metrics / [0.01, 100])) < 1.2).all()
    unit = sample(NORMAL, data, np.zeros((4, 2)), replace(SHORT, adapt_metric=False))
    assert (unit.inverse_metrics == 1).all()
    assert unit.step_sizes.max() < 0.25 < learnt.step_sizes.min()


@pytest.mark.parametrize("warmup", [20, 100, 124, 125, 150, 300, 1000])
def test_the_windows_fit_the_warm_up(warmup):
    opening, window, closing = adaptation_windows(warmup)
    assert min(opening, window, closing) > 0
    assert opening + window + closing == warmup or opening + 3 * window + closing <= warmup


def test_without_warm_up_the_given_step_size_is_used():
    chains = sample(NORMAL, DATA, STARTS, replace(SHORT, warmup=0, step_size=0.123, max_treedepth=2))
    assert (chains.step_sizes == 0.123).all()
    assert chains.treedepth.max() == 2


def test_a_step_that_is_too_long_diverges():
    assert sample(NORMAL, DATA, STARTS, replace(SHORT, warmup=0, step_size=50.0)).divergent.mean() > 0.9


def test_thinned_draws_are_no_closer_across_segments():
    # With a tiny step and one leapfrog a chain is a random walk, whose squared steps count its iterations.
    walk = Settings(chains=1, draws=6, warmup=0, step_size=1e-4, max_treedepth=1, thin=5, segment_draws=2)
    chains = sample(NORMAL, normal_data(np.zeros(2000)), np.zeros((1, 2000)), walk)
    gaps = (np.diff(chains.z[0], axis=0) ** 2).mean(1) / 1e-8
    assert gaps.round().tolist() == [5, 6, 5, 6, 5]


def test_draws_do_not_depend_on_the_resources():
    watched = Resources(cores=3, progress=lambda *_: None)
    assert_same(
        sample(NORMAL, DATA, STARTS, SHORT, Resources(1)), sample(NORMAL, DATA, STARTS, SHORT, watched)
    )


def test_chains_seeds_and_streams_share_no_draws():
    variants = [SHORT, replace(SHORT, seed=2), replace(SHORT, stream=(1,)), replace(SHORT, stream=(0, 1))]
    ends = [sample(NORMAL, DATA, STARTS, settings).z[:, -1, 0] for settings in variants]
    assert len(np.unique(ends)) == 16


@pytest.mark.parametrize("changes", [{}, {"adapt_metric": False}, {"thin": 3}, {"thin": 6, "stride": 3}])
def test_extending_equals_one_longer_run(changes):
    settings = replace(SHORT, **changes)
    extended = extend(NORMAL, DATA, sample(NORMAL, DATA, STARTS, settings), settings, 30)
    assert_same(extended, sample(NORMAL, DATA, STARTS, replace(settings, draws=90)))


def test_lengthened_chains_are_longer_ones_thinned_with_no_divergence_lost():
    settings = replace(SHORT, warmup=0, step_size=1.02, segment_draws=20)
    long = sample(NORMAL, DATA, STARTS, replace(settings, draws=360))
    chains = sample(NORMAL, DATA, STARTS, settings)
    for factor in (3, 2):
        chains, settings = lengthen(NORMAL, DATA, chains, settings, factor)
    assert (settings.thin, settings.draws) == (6, 60)
    assert (chains.z == long.z[:, 5::6]).all() and (chains.lp == long.lp[:, 5::6]).all()
    assert (chains.treedepth == long.treedepth.reshape(4, 60, 6).max(axis=2)).all()
    assert (chains.divergent == long.divergent.reshape(4, 60, 6).any(axis=2)).all()
    assert chains.divergent.sum() > long.divergent[:, 5::6].sum()
    assert_same(chains, sample(NORMAL, DATA, STARTS, settings))


def test_progress_rises_to_the_total():
    seen = []
    resources = Resources(progress=lambda *report: seen.append(report))
    sample(NORMAL, DATA, STARTS, SHORT, resources)
    counts = [done for _, done, _ in seen]
    assert counts == sorted(counts)
    assert len(set(counts)) > 20
    assert seen[-1] == ("sampling", 840, 840)


def test_chains_run_elsewhere_are_gathered_without_sampling(tmp_path, monkeypatch):
    local = sample(NORMAL, DATA, STARTS, SHORT)
    batches = []

    def spread(tasks):
        batches.append(len(tasks))
        for task in tasks:
            pickle.loads(pickle.dumps(task))()
        monkeypatch.setattr("bglm_cli.engine.sampling.run_segment", None)

    resources = Resources(checkpoints=tmp_path, spread=spread)
    assert_same(sample(NORMAL, DATA, STARTS, SHORT, resources), local)
    assert_same(sample(NORMAL, DATA, STARTS, SHORT, resources), local)
    assert batches == [4]


def test_wide_draws_go_to_a_file_that_has_no_name(tmp_path, monkeypatch):
    monkeypatch.setenv("BGLM_SCRATCH", str(tmp_path))
    monkeypatch.setattr(chains_module, "_IN_MEMORY_BYTES", 0)
    mean = np.arange(30_000.0)
    settings = Settings(chains=1, draws=20, warmup=0, step_size=0.1, max_treedepth=2)
    chains = sample(NORMAL, normal_data(mean), mean[None], settings)
    assert isinstance(chains.z, np.memmap)
    np.testing.assert_allclose(chains.lp, stats.norm.logpdf(chains.z, mean).sum(-1), 1e-12)
    assert not list(tmp_path.iterdir())


def test_a_flood_of_messages_blocks_nothing_and_is_not_shown(capfd):
    chains = sample(NORMAL, normal_data([0], chatter=50), np.zeros((4, 1)), SHORT)
    assert np.isfinite(chains.z).all()
    assert "harmless" not in "".join(capfd.readouterr())


def test_one_failed_chain_fails_the_run_and_is_named():
    starts = np.array([[0.0], [0.0], [1e200], [0.0]])
    with pytest.raises(StartError, match="Chain 3"):
        sample(NORMAL, normal_data([0]), starts, SHORT)


def test_an_improper_density_is_reported_in_stans_words():
    with pytest.raises(ToolchainError, match="improper"):
        sample(NORMAL, normal_data([0], 1e300), np.zeros((4, 1)), SHORT)


def test_threads_within_chains_change_no_draw(monkeypatch):
    monkeypatch.setenv("STAN_NUM_THREADS", "7")
    y = np.random.default_rng(1).normal(2, 1, 400)
    alone, shared = (
        sample(
            THREADED, {"N": 400, "y": y}, np.zeros((1, 1)), Settings(chains=1, warmup=150), Resources(cores)
        )
        for cores in (1, 2)
    )
    assert_same(alone, shared)
    assert alone.z.mean() == pytest.approx(y.mean(), abs=0.015)


def test_the_log_density_keeps_every_digit_and_constant():
    z = np.random.default_rng(1).normal(size=(5, 3))
    expected = stats.norm.logpdf(z, DATA["mean"], DATA["sd"]).sum(1)
    np.testing.assert_allclose(log_prob(NORMAL, DATA, {"z": z})[0], expected, 1e-14)


def test_data_reach_stan_as_they_are():
    m = np.asfortranarray([[0.5, 1.5, 2.5], [3.5, 4.5, 1 / 3]])
    k = np.array([[True, False], [False, False], [True, True]]).T
    data = {"R": np.int32(2), "C": 3, "m": m, "k": k, "odd": [np.inf, -np.inf, np.nan]}
    data |= {"none": np.empty((0, 2)), "flat": np.empty((2, 0))}
    _, gradient = log_prob(ECHO, data, {"z": np.zeros((1, 9))})
    assert gradient[0].tolist() == [*(m + 100 * k).ravel(), 1, 1, 1]
