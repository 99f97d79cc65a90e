"""Merging and threading respect the likelihood's unit."""

import numpy as np
import pandas as pd
import pytest

from bglm_cli.model.rows import distinct_rows, join_units
from bglm_cli.program.evaluation import collapse
from bglm_cli.program.likelihoods import threads
from bglm_cli.terms.parameters import State
from tests.models import model_of

# Few distinct values, so that many rows are alike even with their lags; and the series are interleaved.
RNG = np.random.default_rng(4)
TABLE = pd.DataFrame(
    {"y": RNG.integers(0, 2, 480), "z": RNG.normal(size=480), "t": np.arange(480), "g": np.arange(480) % 24}
).assign(pair=lambda table: table.g // 2)


def total_log_likelihood(model, rows):
    state = State(np.full((1, len(model.parameters)), 0.4), np.zeros((1, 0)))
    return model.log_likelihood(state.values, rows.linear(state), rows).sum()


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(threads, "_LEAST_ROWS", 0)
    monkeypatch.setattr(threads, "_LEAST_CHUNK_ROWS", 100)


def test_rows_are_merged_only_where_they_are_the_unit():
    plain, lagged = model_of(TABLE, "y ~ 1"), model_of(TABLE, "y ~ ar(t, g)")
    assert (plain.unit.name, lagged.unit.name) == ("row", "series")
    assert len(distinct_rows(plain.rows).first) == 2
    assert len(collapse(lagged)) == len(TABLE)


def test_threads_take_whole_series(small_chunks):
    model = model_of(TABLE, "z ~ ar(t, g)")
    chunks = threads.deal_rows(collapse(model), 0)
    assert [len(set(chunk.series)) for chunk in chunks] == [6] * 4
    found = sum(total_log_likelihood(model, chunk) for chunk in chunks)
    assert found == pytest.approx(total_log_likelihood(model, model.rows))


def test_one_long_series_is_never_cut(small_chunks):
    assert [len(chunk) for chunk in threads.deal_rows(collapse(model_of(TABLE, "z ~ ar(t)")), 0)] == [480]


def test_the_series_of_several_responses_are_joined():
    rows = model_of(TABLE, ["y ~ ar(t, g)", "z ~ ar(t, pair)"], rescor=False).rows
    assert rows.units.tolist() == TABLE.pair.tolist()
    assert rows.splits_a_unit(np.flatnonzero(TABLE.g == 0))
    assert not rows.splits_a_unit(np.flatnonzero(TABLE.pair == 0))
    assert join_units([np.array([7, 7, 3, 3, 9]), np.array([0, 1, 1, 2, 3])]).tolist() == [0, 0, 0, 0, 1]
