import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bglm_cli.errors import InputError
from bglm_cli.spec.load import load_spec, spec_from_mapping, spec_to_mapping

BASE = "data: d.csv\nformula: y ~ x\n"
FULL = """\
name: trial_main
data:
  path: trial.xlsx
  sheet: 2020
  filter: age >= 18 & arm %in% c("drug", "placebo")     # a comment
  derive: {one: 1}
  factors:
    answer: {levels: [yes, No, None, null, NA, true, 01, 1.10], contrasts: sdif}
    sync: {levels: [0, 1], labels: [Async, Sync], contrasts: [[-0.5], [0.5]]}
formula:
  - score ~ arm
  - sigma ~ arm
family: student(link = identity, link_sigma = log)
priors:
  b: normal(0, 5)
  b_Petal.Length: {prior: "normal(0, 1)", lb: 1e-3}
sampler: {chains: 2, warmup: auto, adapt_delta: 0.9}
summary: {rope: {armplacebo: [-2, 2]}}
checks:
  predictive: [dens_overlay, {type: stat_grouped, stat: sd, group: arm, min_tail: 0.01}]
hypotheses:
  - x > 0
  - {name: d, test: armplacebo / exp(sigma_Intercept)}
effects:
  curve: {means: x, at: {x: [-1, 0, 1]}}
"""


def write(folder, content, name="model.yaml"):
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def refusal(path, overrides=()):
    with pytest.raises(InputError) as caught:
        load_spec(path, overrides)
    return str(caught.value)


def test_two_lines_are_a_spec(tmp_path):
    spec = load_spec(write(tmp_path, BASE))
    assert (spec.name, spec.formula, spec.family) == ("model", ("y ~ x",), ("gaussian",))
    assert spec.data.paths == (tmp_path / "d.csv",)
    assert (spec.sampler.chains, spec.sampler.draws, spec.sampler.seed) == (4, 1000, 1)


def test_yaml_1_2_and_labels_as_typed(tmp_path):
    spec = load_spec(write(tmp_path, FULL))
    assert spec.data.factors["answer"].levels == ("yes", "No", "None", "null", "NA", "true", "01", "1.10")
    assert spec.priors["b_Petal.Length"].lb == 0.001
    assert spec.data.contrasts == {"answer": "sdif", "sync": [[-0.5], [0.5]]}
    assert (spec.data.sheet, spec.data.derive) == ("2020", {"one": "1"})


def test_keys_know_their_lines_even_in_another_process(tmp_path):
    spec = pickle.loads(pickle.dumps(load_spec(write(tmp_path, FULL))))
    places = [
        ("formula", 1),
        ("priors", "b", "prior"),
        ("priors", "absent"),
        ("data", "path", 0),
        ("rescor",),
    ]
    assert [spec.where(*keys).line for keys in places] == [12, 15, 14, 3, None]


def test_a_spec_survives_being_saved(tmp_path):
    mapping = spec_to_mapping(load_spec(write(tmp_path, FULL)))
    assert spec_to_mapping(spec_from_mapping(mapping, "/elsewhere")) == mapping


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_however_it_was_saved(tmp_path, encoding, newline):
    text = "# Größe – wave 1\n\ndata: sub\\d.csv  \nformula: größe ~ x\n".replace("\n", newline)
    spec = load_spec(write(tmp_path, text.encode(encoding)))
    assert (spec.formula, spec.where("formula").line) == (("größe ~ x",), 4)
    assert spec.data.paths == (tmp_path / "sub" / "d.csv",)


def test_extends(tmp_path):
    parent = write(tmp_path, FULL, "shared/base.yaml")
    child = "extends: shared/base.yaml\nformula: y ~ 1\npriors:\n  b: null\n  b_Petal.Length: cauchy(0, 1)\n"
    spec = load_spec(write(tmp_path, child))
    assert (spec.name, spec.parents, spec.formula) == ("model", (parent,), ("y ~ 1",))
    assert spec.data.paths == (tmp_path / "shared" / "trial.xlsx",)
    assert {key: (p.prior, p.lb) for key, p in spec.priors.items()} == {
        "b_Petal.Length": ("cauchy(0, 1)", 0.001)
    }
    assert spec.where("family").file.endswith("base.yaml")
    grandchild = load_spec(write(tmp_path, "extends: model.yaml\ndata: new.csv\n", "third.yaml"))
    assert (grandchild.data.paths, grandchild.data.filter) == ((tmp_path / "new.csv",), spec.data.filter)


def test_a_circle_of_parents(tmp_path):
    write(tmp_path, "extends: model.yaml\n", "base.yaml")
    assert "model.yaml -> base.yaml -> model.yaml" in refusal(write(tmp_path, "extends: base.yaml\n"))


def test_overrides(tmp_path, monkeypatch):
    path = write(tmp_path, FULL, "specs/model.yaml")
    monkeypatch.chdir(tmp_path)
    overrides = [
        "sampler.draws=50",
        "priors.b_Petal.Length.ub=3",
        "priors.b_Petal.Length=cauchy(0, 1)",
        "priors.b_Sepal.Width=normal(0, 2)",
        "priors.b=null",
        "data=other.csv",
        "data.filter=x == 1",
        "data.decimal=,",
        "data.factors.a.b.levels=[No, Yes]",
    ]
    spec = load_spec(path, overrides)
    assert (spec.sampler.draws, spec.sampler.chains) == (50, 2)
    assert {key: (p.prior, p.lb, p.ub) for key, p in spec.priors.items()} == {
        "b_Petal.Length": ("cauchy(0, 1)", 0.001, 3),
        "b_Sepal.Width": ("normal(0, 2)", None, None),
    }
    assert (spec.data.paths, spec.data.filter, spec.data.decimal) == (
        (tmp_path / "other.csv",),
        "x == 1",
        ",",
    )
    assert spec.data.factors["a.b"].levels == ("No", "Yes")


def test_the_longest_known_name_wins(tmp_path):
    path = write(tmp_path, BASE + "priors:\n  b_x: normal(0, 1)\n  b_x.scale: normal(0, 2)\n")
    priors = load_spec(path, ["priors.b_x.scale=normal(0, 3)"]).priors
    assert (priors["b_x.scale"].prior, priors["b_x"].scale) == ("normal(0, 3)", None)


@pytest.mark.parametrize(
    ("setting", "fragment"),
    [
        ("sampler.drawz=5", "Did you mean 'draws'"),
        ("sampler.draws=many", "'many' should be a whole number"),
        ("priors.b_Petal.Lenght=null", "Did you mean 'b_Petal.Length'"),
        ("draws", "needs a key and a value"),
        ("formula.0=y ~ 1", "replaced whole"),
        ("data.filter=! excluded", "tag"),
        ("priors.b.lbb=0", "Did you mean 'lb'"),
    ],
)
def test_a_wrong_override_is_quoted(tmp_path, setting, fragment):
    message = refusal(write(tmp_path, FULL), [setting])
    assert message.startswith(f"--set {setting}") and fragment in message


@pytest.mark.parametrize(
    ("lines", "fragments"),
    [
        ("familly: student", ["line 3", "'familly'", "Did you mean 'family'"]),
        ("familly:", ["line 3", "Did you mean 'family'"]),
        ("sampler:\n  chain: 2", ["line 4", "Did you mean 'chains'"]),
        ("chains: 2", ["line 3", "belongs under 'sampler'"]),
        ("sampler: {iter: 2000}", ["'draws'"]),
        ("sampler:\n  chains: 0", ["line 4, sampler.chains", "0 should be greater than or equal to 1"]),
        ("sampler: {chains: true}", ["should be a number"]),
        ("sampler: {warmup: soon}", ["'soon' should be 'auto' or a whole number"]),
        ("sampler: 4", ["should be a mapping"]),
        ("summary: {interval: 95}", ["95 should be less than 1"]),
        ("summary: {rope: {x: [2, -2]}}", ["lower limit first"]),
        ("summary: {rope: {x: [2]}}", ["too short"]),
        ("default_priors: rstanram", ["Did you mean 'rstanarm'"]),
        ("priors:\n  b: {lb: 0}", ["line 4", "'prior' is missing"]),
        ("priors:\n  b: {prior: flat, lb: 1, ub: 0}", ["line 4", "lb (1) below ub (0)"]),
        ("priors: {b: normal(0, 5)}", ["line 3", "normal(0", "quotes"]),
        ("priors:\n  b:", ["line 4", "'b' has no value"]),
        ("formula: y ~ z", ["line 3", "repeated", "line 2"]),
        ("family: ! student", ["line 3", "tag", "quotes"]),
        ("family: !student", ["tag"]),
        ("family: !!python/object/apply:os.getcwd []", ["tag"]),
        ("family: *other", ["alias"]),
        ("hypotheses:\n  - a: b > 0", ["line 4", "Unknown key 'a'"]),
        ("hypotheses:\n  - `a b` > 0", ["line 4", "quote"]),
        ("sampler:\n\tchains: 2", ["line 4", "tabs"]),
        ("family: [a, b\nrescor: true", ["line 3", "not valid YAML"]),
        ("family:\u00a0student", ["line 3", "no-break space"]),
        ("name: ../up", ["folder's name"]),
        ("extends: bas.yaml", ["line 3", "no file"]),
        ("---\nname: two", ["second YAML document"]),
    ],
)
def test_a_mistake_has_a_line_a_value_and_a_remedy(tmp_path, lines, fragments):
    message = refusal(write(tmp_path, f"{BASE}{lines}\n"))
    assert all(fragment in message for fragment in fragments), message


@pytest.mark.parametrize(
    ("content", "fragment"),
    [
        ("", "empty"),
        ("y,x\n1,2\n", "not a spec"),
        ("data: d.csv\n", "'formula' is missing"),
        (b"PK\x03\x04", "not allowed"),
        ("#" * 1_000_001, "1,000,000 bytes"),
        ("a: " + "[" * 100_000, "nested more than 20"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(30)), "nested more than 20"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)),
            "50,000 values",
        ),
        ("a: &a [*a]", "alias"),
    ],
    ids=range(9),
)
def test_limits_and_files_that_are_not_specs(tmp_path, content, fragment):
    assert fragment in refusal(write(tmp_path, content))


def test_aliases_work_within_the_limits(tmp_path):
    spec = load_spec(write(tmp_path, BASE + "priors:\n  b: &wide normal(0, 9)\n  Intercept: *wide\n"))
    assert spec.priors["Intercept"].prior == "normal(0, 9)"


KEYS = st.sampled_from(
    [
        "data",
        "path",
        "factors",
        "levels",
        "labels",
        "contrasts",
        "missing",
        "formula",
        "priors",
        "prior",
        "lb",
        "sampler",
        "warmup",
        "summary",
        "rope",
        "hypotheses",
        "effects",
        "at",
        "means",
        "checks",
        "predictive",
        "extends",
        "name",
        "x",
    ]
)
VALUES = st.recursive(
    st.sampled_from(["1", "1e999", "x", "null", "true", "''", '"\\0"', '"\\ud800"', "~nobody", "9" * 400]),
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{', '.join(items)}]")
        | st.dictionaries(KEYS, inner, max_size=2).map(
            lambda d: f"{{{', '.join(map(': '.join, d.items()))}}}"
        )
    ),
    max_leaves=5,
)


@settings(max_examples=120, derandomize=True, deadline=None)
@given(st.lists(KEYS, min_size=1, max_size=3), VALUES | st.text(max_size=12))
def test_any_value_gives_a_spec_or_a_located_error(tmp_path_factory, keys, value):
    folder = tmp_path_factory.getbasetemp()
    base = write(folder, FULL, "base.yaml")
    nested = "".join(f"\n{' ' * depth}{key}:" for depth, key in enumerate(keys))
    child = write(folder, f"extends: base.yaml{nested} {value}\n")
    for path, overrides in ((child, ()), (base, [f"{'.'.join(keys)}={value}"])):
        try:
            assert load_spec(path, overrides).formula
        except InputError as error:
            assert error.where.file
