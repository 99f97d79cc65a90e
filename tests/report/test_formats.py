import csv
import json

import numpy as np
import pytest

from bglm_cli.report.finding import Finding, Table
from bglm_cli.report.formats import json_bytes, write_csv
from bglm_cli.report.terminal import format_cell, format_column, render


def read_back(columns, tmp_path):
    write_csv(columns, tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_text_that_a_spreadsheet_would_run_stays_text(tmp_path):
    active, inert = (
        ["=1+1", "+x", "-2+3", "@SUM(A1)", " =1", "\tx"],
        ["-1", 'a"; b', "a,\nb", "é", "<script>"],
    )
    rows = read_back({"=h": active + inert}, tmp_path)
    assert [row[0] for row in rows] == ["'=h", *(f"'{text}" for text in active), *inert]


def test_numbers_keep_every_bit_and_missing_cells_are_empty(tmp_path):
    rows = read_back({"x": np.array([-0.1 - 0.2, np.nan]), "y": [None, 2], "z": ["=a", -1.5]}, tmp_path)
    assert rows[1:] == [["-0.30000000000000004", "", "'=a"], ["", "2", "-1.5"]]


def test_json_is_strict():
    document = {"a": np.array([[np.nan, 1.0], [np.inf, 2.0]]).T, "b": float("-inf"), "c": np.int64(3)}
    assert json.loads(json_bytes(document)) == {"a": [[None, None], [1, 2]], "b": None, "c": 3}


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (251.4051, "251.41"),
        (0.012345, "0.0123"),
        (1e9 + 0.25, "1000000000.25"),
        (3e-9, "3.00e-09"),
        (np.nan, ""),
    ],
)
def test_numbers_are_printed_to_a_useful_precision(value, text):
    assert format_cell("mean", value) == text


def test_tables_align_and_labels_cannot_drive_the_terminal():
    table = Table("t", "Title", {"name": ["日本", "\x1b[2J"], "mean": [1.0, -20.0]})
    lines = render(Finding("f", "", {}, (table,))).splitlines()
    assert lines == ["Title", "name       mean", "日本       1.00", "\\x1b[2J  -20.00"]


def test_a_precise_estimate_gets_the_decimals_of_its_sd():
    table = Table("t", "", {"mean": [1.00312, 1.00312, 1.00312], "sd": [0.0025, 5.0, None]})
    assert format_column(table, "mean") == ["1.0031", "1.00", "1.00"]


def test_a_number_that_rounds_up_to_one_looks_like_one():
    assert [format_cell("pd", value) for value in (0.9997, 1.0, 0.999)] == ["1.00", "1.00", "0.999"]
