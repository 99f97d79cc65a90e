"""Shared by the tests of data files and of their preparation."""

import pytest

from bglm_cli.data.encoder_state import EncoderState
from bglm_cli.data.prepare import prepare
from bglm_cli.errors import InputError
from bglm_cli.formula.parser import parse
from bglm_cli.formula.walk import variables
from bglm_cli.spec.load import spec_from_mapping


def save(folder, content, name="data.csv"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def needed_by(spec):
    return dict.fromkeys(variables(parse(spec.formula[0])), spec.where("formula", 0))


def read(path, formula, learned=None, **options):
    spec = spec_from_mapping({"data": {"path": path, **options}, "formula": formula})
    return prepare(spec, needed_by(spec), EncoderState() if learned is None else learned)


def refusal(path, formula, **options):
    with pytest.raises(InputError) as caught:
        read(path, formula, **options)
    return str(caught.value)


def levels(dataset, name):
    return list(dataset.frame[name].cat.categories)
