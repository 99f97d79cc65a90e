from pathlib import Path

import jsonschema
import pytest
import yaml

from bglm_cli.spec.reference import json_schema, reference_page
from tests.spec.test_load import BASE, FULL


def test_the_reference_page_is_current():
    page = (Path(__file__).parents[2] / "docs" / "spec.md").read_text(encoding="utf-8")
    assert page == reference_page(), "Run: python -m bglm_cli.spec.reference > docs/spec.md"


@pytest.fixture(scope="module")
def editor():
    jsonschema.Draft202012Validator.check_schema(json_schema())
    return jsonschema.Draft202012Validator(json_schema())


@pytest.mark.parametrize("text", [BASE, FULL.replace("1e-3", "0.001"), "extends: a.yaml\npriors: {b: null}"])
def test_an_editor_accepts_shorthands_and_partial_specs(editor, text):
    editor.validate(yaml.safe_load(text))


@pytest.mark.parametrize("text", ["familly: student", "sampler: {chains: 0}", "priors: {b: {lower: 0}}"])
def test_an_editor_marks_mistakes(editor, text):
    assert not editor.is_valid(yaml.safe_load(text))
