"""`path: plain` samples the readable program, and gives a fit like any other."""

import numpy as np
import pytest

from bglm_cli.engine.settings import Resources
from bglm_cli.errors import ToolchainError
from bglm_cli.fitting.fit import extend_fit, fit_model, refitter
from bglm_cli.fitting.plain import PlainProgram
from bglm_cli.model.readable import ReadableProgram
from bglm_cli.posterior.record import fit_arrays, fit_record, open_fit
from bglm_cli.program.modes import find_modes
from tests.models import grouped_table, model_of

# The same model as in the comparison of paths, so that it is compiled once.
MODEL = model_of(
    grouped_table(),
    "y ~ x + (1 + x | g)",
    priors={"sd": "normal(0, 1)"},
    sampler={"path": "plain", "chains": 2},
)


@pytest.mark.parametrize(
    ("formula", "spec"),
    [
        ("y ~ x + mo(t) + s(se, k = 4) + (1 + x + w | g) + (1 | h)", {"priors": {"b_x": "constant(1)"}}),
        ("rating ~ x + f + (1 + x || g)", {"family": "cumulative", "priors": {"b": "horseshoe(1)"}}),
    ],
)
def test_the_maps_to_and_from_z_are_inverses(formula, spec):
    program = find_modes(model_of(grouped_table(), formula, **spec), "plain").modes[0].program
    plain, z = PlainProgram(program), np.random.default_rng(0).normal(size=(4, program.geometry.size))
    assert plain.coordinates(plain.parameters(z)) == pytest.approx(z, abs=1e-8)


def test_it_samples_the_program_that_is_shown_and_resumes_and_extends_exactly(tmp_path):
    fit = fit_model(MODEL, MODEL.spec.sampler, Resources(checkpoints=tmp_path))
    assert fit.code == ReadableProgram(MODEL).code
    assert fit.runs[0].draws.transitions.lp[0] == pytest.approx(
        fit.runs[0].program(MODEL).log_density(fit.runs[0].z[0])
    )
    next(tmp_path.glob("*.npz")).unlink()
    resumed = fit_model(MODEL, MODEL.spec.sampler, Resources(checkpoints=tmp_path))
    assert (resumed.state.values == fit.state.values).all()
    longer = fit_model(
        MODEL, MODEL.spec.sampler.model_copy(update={"draws": 1200}), Resources(checkpoints=tmp_path)
    )
    assert (extend_fit(fit, 200).state.values == longer.state.values).all()


def test_a_density_that_differs_from_stans_gives_no_fit(monkeypatch):
    own = ReadableProgram.log_density
    monkeypatch.setattr(ReadableProgram, "log_density", lambda *arguments: own(*arguments) + 1)
    with pytest.raises(ToolchainError, match="differs"):
        fit_model(MODEL, MODEL.spec.sampler.model_copy(update={"draws": 10, "warmup": 30}))


def test_a_plain_fit_of_format_1_extends_in_the_coordinates_that_it_sampled():
    sampler = MODEL.spec.sampler.model_copy(update={"draws": 50, "warmup": 100})
    rough = refitter(sampler)(MODEL, 0)
    record = fit_record(rough)
    record["parts"][0]["path"] = "plain"
    del record["parts"][0]["trusted"]
    old = open_fit(MODEL, fit_arrays(rough), record)
    assert rough.runs[0].attempt.path == "rough"
    assert (extend_fit(old, 20).state.values == extend_fit(rough, 20).state.values).all()
