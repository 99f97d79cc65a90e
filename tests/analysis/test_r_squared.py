import numpy as np

from bglm_cli.analysis.summary.r_squared import bayes_r2
from bglm_cli.terms.parameters import State
from tests.models import grouped_table, model_of


def test_an_intercept_alone_explains_exactly_nothing():
    model = model_of(grouped_table(), "y ~ 1")
    state = State(np.random.default_rng(0).uniform(0.1, 2, (200, 2)), np.zeros((200, 0)))
    assert not bayes_r2(model, state, model.submodels[0]).any()
