from bglm_cli.engine.settings import Resources
from bglm_cli.fitting.fit import fit_model
from bglm_cli.program.likelihoods import threads
from bglm_cli.program.modes import make_program
from tests.models import grouped_table, model_of


def test_only_large_models_are_split():
    assert threads.chunk_count(20_000, 0) == 1
    assert threads.chunk_count(200_000, 30_000) == 4
    assert threads.chunk_count(1_000_000, 0) == 64


def test_a_split_likelihood_is_the_same_on_any_number_of_cores(monkeypatch):
    table = grouped_table(groups=15, per_group=11)
    model = model_of(table, "yes | weights(w) ~ x + (1 | g)", family="bernoulli", sampler={"chains": 1})
    whole = make_program(model)
    monkeypatch.setattr(threads, "_LEAST_ROWS", 0)
    monkeypatch.setattr(threads, "_LEAST_CHUNK_ROWS", 40)
    one, four = (fit_model(model, model.spec.sampler, Resources(cores=cores)) for cores in (1, 4))
    assert "reduce_sum_static" in one.code
    assert (one.sample.values == four.sample.values).all()
    assert abs(one.sample.transitions.lp[0] - whole.log_density(one.runs[0].z[0])).max() < 1e-8
