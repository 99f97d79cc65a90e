"""A remedy, pasted as it is printed, gets past the error. Names are chosen to upset YAML and the shell."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
import yaml

from bglm_cli.errors import InputError, as_yaml
from bglm_cli.fitting.prior_draws import refuse_flat_priors
from bglm_cli.formula.deparse import quote_name
from bglm_cli.model.build import load_model
from bglm_cli.spec.document import parse_yaml
from bglm_cli.spec.load import load_spec
from bglm_cli.spec.merging import plain
from bglm_cli.workflow.job import open_job
from bglm_cli.workflow.options import Options
from bglm_cli.workflow.saved_fits import _fit_command

NAMES = ["x", "Dose, mg: [a] #1", 'it\'s "so"', "null", "a.b", "*2"]
NUMBERS = [str(n * 1.5) for n in range(23)]


def pasted(message):
    return re.findall(
        r"`((?:\"?(?:data|priors)\.|'priors\.).+?)`(?=\.$|\. [A-Z]|,? or | if | for | to )",
        message,
        re.MULTILINE,
    )


def write(tmp_path, name, cells, formula="y ~ {}", more=""):
    y = np.random.default_rng(1).normal(size=len(cells))
    pd.DataFrame({"y": y, name: cells, "other": "01"}).to_csv(tmp_path / "d.csv", index=False)
    return f"data: {{path: d.csv, text: other}}\nformula: {as_yaml(formula.format(quote_name(name)))}\n{more}"


def model_of(tmp_path, text):
    (tmp_path / "spec.yaml").write_text(text)
    return load_model(load_spec(tmp_path / "spec.yaml"))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("cells", "formula", "more"),
    [
        (NUMBERS * 2 + ["n/a", 'he said "no", twice', "#REF!"], "y ~ {}", ""),
        (NUMBERS * 2 + ["<5"], "y ~ {}", ""),
        (NUMBERS + ["-Inf"], "y ~ {}", ""),
        (["1,500", "2,250", "700"] * 3, "y ~ {}", ""),
        (["a", "b", "?"] * 3, "y ~ {}", ""),
        (["a", "b", "B"] * 3, "y ~ {}", ""),
        (["yes", "no", "no."] * 3, "y ~ {}", ""),
        (["TRUE", "FALSE", "x: y"] * 3, "y ~ {}", ""),
        (["1.1", "1.10", "2"] * 3, "y ~ (1 | {})", ""),
        (["1", "2", "3"] * 6 + ["99"], "y ~ {}", ""),
        ([f"{n}/03/2024" for n in range(1, 13)], "y ~ {}", ""),
        ([f"Mar {n}, 2024" for n in range(1, 13)], "y ~ {}", ""),
        ([f"10:{n}" for n in range(11, 23)], "y ~ {}", ""),
        (["low, very", "null", "10%"] * 3, "y ~ mo({})", ""),
        (["low, very", "null", "10%"] * 3, "{} ~ y", "family: cumulative\n"),
        (["2"] * 9, "y ~ {}", "priors: {sigma: exponential(1)}\n"),
    ],
)
def test_each_setting_that_is_offered_works(tmp_path, name, cells, formula, more):
    text = write(tmp_path, name, cells, formula, more)
    with pytest.raises(InputError) as caught:
        model_of(tmp_path, text)
    assert (lines := pasted(caught.value.remedy)), caught.value
    for line in lines:
        assert "other" in model_of(tmp_path, f"{text}{line}\n").spec.data.text


@pytest.mark.parametrize("name", NAMES)
def test_the_example_of_a_prior_is_proper(tmp_path, name):
    text = write(tmp_path, name, NUMBERS)
    with pytest.raises(InputError) as caught:
        refuse_flat_priors(model_of(tmp_path, text))
    assert not model_of(tmp_path, text + pasted(caught.value.remedy)[0]).prior.flat


@pytest.mark.parametrize(
    "text", [*NAMES, "", " a", "a ", "01", "1.10", "-", "~", "a\\b", "é\n'\"", "a: b", "x # y", "-9"]
)
def test_text_survives_yaml(text):
    for value in (text, [text], {text: [text, "z"]}):
        line = f"key: {as_yaml(value)}"
        assert yaml.load(line, yaml.BaseLoader) == {"key": value}
        assert text == "-9" or plain(parse_yaml(line, "spec")) == {"key": value}


def test_the_command_to_fit_again_is_quoted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my model's.yaml").write_text(write(tmp_path, "x", NUMBERS))
    job = open_job("my model's.yaml", Options(seed=3, overrides=("priors.b=normal(0, 1)",)))
    assert shlex.split(_fit_command(job))[2:] == [
        "my model's.yaml",
        "--seed",
        "3",
        "--set",
        "priors.b=normal(0, 1)",
    ]


def test_advice_to_compile_names_the_spec(project, monkeypatch):
    project.write("my model.yaml", write(project.path, "x", NUMBERS))
    monkeypatch.setenv("BGLM_CACHE", str(project / "d.csv" / "cache"))
    assert "`bglm setup 'my model.yaml'`" in " ".join(
        project.bglm("fit", "my model.yaml", status=1).stderr.split()
    )
