"""Reading hypotheses. Nothing here samples."""

import numpy as np
import pytest

from bglm_cli.analysis.hypotheses.statement import coefficients_against_zero, given_hypotheses
from bglm_cli.errors import InputError
from bglm_cli.model.build import load_model
from bglm_cli.spec.load import load_spec


@pytest.fixture
def model(spec, table, project):
    odd = table.assign(f=table.f.replace({"b": "A&B", "c": "a, b > 0"}), exp=table.w**2, x2=table.w**3)
    odd.assign(**{"my age": np.arange(30.0) ** 0.5, "k": table.g % 3}).to_csv(
        project / "odd.csv", index=False
    )
    data = "{path: odd.csv, factors: {k: {contrasts: sdif}, f: {levels: [a, A&B, 'a, b > 0']}}}"
    formula = "near ~ x * w + x2 + f + k + exp + log(positive) + `my age` + (1 | g)"
    return load_model(load_spec(project / spec(formula, data=data)))


def test_every_printed_name_can_be_typed_bare_short_or_quoted(model):
    names = [q.name for q in model.quantities] + model.blocks[0].effect_names
    assert {"b_fA&B", "b_k2-1", "b_log(positive)", "b_x:w", "r_g[3,Intercept]"} <= set(names)
    for name in names:
        for typed in (name, name.removeprefix("b_"), f"`{name}`"):
            (statement,) = given_hypotheses(model, [f"{typed}>0"])
            assert (statement.kind, statement.names) == ("direction", (name,))
    assert [s.names[0] for s in coefficients_against_zero(model)] == [n for n in names if n.startswith("b_")]


@pytest.mark.parametrize(
    ("text", "kind", "estimands", "limits"),
    [
        ("b_x / sigma", "estimate", ["b_x/sigma"], None),
        ("exp(exp) > 2", "direction", ["exp(exp) - 2"], (0, np.inf)),
        ("0 < x", "direction", ["x"], (0, np.inf)),
        ("x - w = 0", "point", ["x - w"], None),
        ("x == w - 1", "point", ["x - (w - 1)"], None),
        ("k2-1-1 < 0", "direction", ["`k2-1` - 1"], (-np.inf, 0)),
        ("x<-1", "direction", ["x - (-1)"], (-np.inf, 0)),
        ("-1 < x2 < 1/2", "interval", ["x2"], (-1, 0.5)),
        ("x < 1 & x > 0", "interval", ["x"], (0, 1)),
        ("abs(x - w) <= 0.1", "interval", ["x - w"], (-0.1, 0.1)),
        ("x < w < x2", "order", ["x - w", "w - x2"], None),
        ("fA&B > 0 & x > 0", "joint", ["fA&B", "x"], None),
        ("x = 0 & r_g[1, Intercept] = 0", "point", ["x", "r_g[1, Intercept]"], None),
    ],
)
def test_forms(model, text, kind, estimands, limits):
    (statement,) = given_hypotheses(model, [text])
    assert (statement.kind, [e.text for e in statement.estimands], statement.limits) == (
        kind,
        estimands,
        limits,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sigm > 1", "Did you mean 'sigma'"),
        ("x3 > 0", "'x3' names no parameter"),
        ("w:x > 0", "'w:x' names no parameter"),
        ("r_g[9,Intercept] > 0", "names no parameter"),
        ("x != 0", "Write ="),
        ("x = 0 & w > 0", "mixes an equality"),
        ("x = 0 | w = 0", "mixes an equality"),
        ("1 < x < 0", "No value satisfies"),
        ("1 > 0", "names no parameter"),
        ("x & w", "must be a comparison"),
        ("system(x) > 0", "cannot be applied"),
        ("x > 'a'", "'a' names no parameter"),
        ("x >", "the text ends"),
    ],
)
def test_mistakes(model, text, message):
    with pytest.raises(InputError, match=message):
        given_hypotheses(model, [text])


@pytest.mark.parametrize("command", ["validate", "fit", "hypothesis", "run"])
def test_a_wrong_name_is_found_before_sampling(spec, bglm, project, command):
    ran = bglm(command, spec("near ~ x", rest="hypotheses:\n  - x > 0\n  - sigmaa > 1"), status=2)
    assert "line 9" in ran.stderr and "Did you mean 'sigma'" in ran.stderr
    assert not list(project.path.glob("results/*/fits"))


def test_the_command_line_wants_a_test_and_known_options(spec, bglm):
    assert "no hypothesis" in bglm("hypothesis", spec("near ~ x"), status=2).stderr
    assert "--json" in bglm("hypothesis", "model.yaml", "--jsno", status=2).stderr
