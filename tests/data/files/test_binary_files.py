from datetime import date
from pathlib import Path

import openpyxl
import pandas as pd
import pyreadstat
import pytest

from tests.data.files.reading import levels, read, refusal, save

REFERENCE = Path(__file__).parents[2] / "reference"
ROWS = [["y", "g"], [0.1, "b"], [1 / 3, "a"], [None, "a"], [7, "b"]]


def workbook(tmp_path, merged=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        if merged:
            sheet.merge_cells(merged)
    book.save(tmp_path / "data.xlsx")
    return tmp_path / "data.xlsx"


def test_a_sheet_with_a_title_and_margins(tmp_path):
    rows = [[], ["Trial 1"], [], *([None, *row] for row in ROWS)]
    dataset = read(workbook(tmp_path, notes=[["Read me"]], empty=[], wave=rows), "y ~ g")
    assert dataset.frame.to_dict("list") == {"y": [0.1, 1 / 3, 7], "g": ["b", "a", "b"]}
    assert list(dataset.frame.index) == [5, 6, 8]


def test_several_fitting_sheets_need_a_choice(tmp_path):
    path = workbook(tmp_path, wave1=ROWS, wave2=ROWS[:2])
    assert "wave1, wave2" in refusal(path, "y ~ g") and "data.sheet" in refusal(path, "y ~ g")
    assert [read(path, "y ~ g", sheet=sheet).rows_read for sheet in ("wave1", "wave2", 2)] == [4, 1, 1]
    assert "Did you mean 'wave2'" in refusal(path, "y ~ g", sheet="Wave 2")


def test_cells_of_a_sheet_are_judged_like_text(tmp_path):
    assert "row 3, column 'y': '<5'" in refusal(workbook(tmp_path, s=[["y"], [1], ["<5"], [2]]), "y ~ 1")
    assert list(read(workbook(tmp_path, s=[["y"], [1.5], ["2,5"]]), "y ~ 1", decimal=",").frame["y"]) == [
        1.5,
        2.5,
    ]
    assert "row 3" in refusal(workbook(tmp_path, s=[["y"], [1], [date(2020, 5, 1)], [2]]), "y ~ 1")


def test_a_merged_label_belongs_to_each_of_its_rows(tmp_path):
    path = workbook(tmp_path, "B2:B3", s=[["y", "g"], [1, "a"], [2, None], [3, "b"]])
    assert list(read(path, "y ~ g").frame["g"]) == ["a", "a", "b"]


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_arrow_formats_keep_types_and_factor_order(tmp_path, suffix):
    frame = pd.DataFrame(
        {
            "y": [0.1, 2, 3],
            "g": pd.Categorical(["low", "high", None], ["low", "high"], ordered=True),
            "n": pd.array([1, 2, None], "Int64"),
            "ok": [True, False, True],
            "id": [2**60, 2**60 + 1, 5],
            "digits": ["1", "2", "3"],
            "day": pd.date_range("2020-01-01", periods=3),
            "lists": [[1], [2], [3]],
        }
    )
    getattr(frame, f"to_{suffix}")(path := tmp_path / f"data.{suffix}")
    dataset = read(path, "y ~ g + n + ok + (1 | id)")
    assert (levels(dataset, "g"), dataset.frame["g"].cat.ordered) == (["low", "high"], True)
    assert dataset.frame[["y", "n", "ok"]].to_dict("list") == {
        "y": [0.1, 2],
        "n": [1, 2],
        "ok": [True, False],
    }
    assert (dataset.frame["id"].nunique(), dataset.dropped) == (2, {"g": 1, "n": 1})
    assert "data.numeric: [digits]" in refusal(path, "y ~ digits")
    assert list(read(path, "y ~ digits", numeric="digits").frame["digits"]) == [1, 2, 3]
    assert read(path, "y ~ day").frame["day"].iloc[0] == 1577836800
    assert "lists or" in refusal(path, "y ~ lists")
    assert len(levels(read(path, "y ~ (1 | day)"), "day")) == 3


@pytest.fixture(params=["sav", "dta"])
def survey(tmp_path, request):
    frame = pd.DataFrame({"y": [0.1, 0.2, 0.3], "g": [3, 1, 2], "age": [30, 99, 41], "rating": [1, 3, 5]})
    labels = {
        "g": {1: "Low", 2: "Medium", 3: "High"},
        "age": {99: "Refused"},
        "rating": {1: "Bad", 5: "Good"},
    }
    path = tmp_path / f"data.{request.param}"
    getattr(pyreadstat, f"write_{request.param}")(frame, str(path), variable_value_labels=labels)
    return path


def test_value_labels_become_levels_in_the_order_of_their_codes(survey):
    dataset = read(survey, "y ~ g")
    assert levels(dataset, "g") == ["Low", "Medium", "High"]
    assert list(dataset.frame["g"]) == ["High", "Low", "Medium"]
    assert list(read(survey, "y ~ g", numeric="g").frame["g"]) == [3, 1, 2]
    by_code = {"g": {"levels": [3, 2, 1], "labels": ["c", "b", "a"]}}
    assert list(read(survey, "y ~ g", factors=by_code).frame["g"]) == ["c", "a", "b"]
    assert "data.numeric: [g]" in refusal(survey, "y ~ 1", filter="g != 1")


def test_partly_labelled_columns_need_a_decision(survey):
    assert "99 = Refused" in refusal(survey, "y ~ age")
    for code in (99, "Refused"):
        assert list(read(survey, "y ~ age", missing=[code]).frame["age"]) == [30, 41]
    assert list(read(survey, "y ~ age", missing=["Refused"], numeric="age").frame["age"]) == [30, 41]
    assert list(read(survey, "y ~ rating", numeric="rating").frame["rating"]) == [1, 3, 5]
    assert levels(read(survey, "y ~ rating", text="rating"), "rating") == ["Bad", "3", "Good"]


def test_codes_that_spss_declares_missing_are_missing(tmp_path):
    pyreadstat.write_sav(pd.DataFrame({"y": [1, -9, 2]}), str(tmp_path / "d.sav"), missing_ranges={"y": [-9]})
    assert read(tmp_path / "d.sav", "y ~ 1").dropped == {"y": 1}


def test_sas_transport(tmp_path):
    pyreadstat.write_xport(pd.DataFrame({"y": [0.5, None, 2], "g": ["b", "a", "a"]}), str(tmp_path / "d.xpt"))
    assert read(tmp_path / "d.xpt", "y ~ g").frame.to_dict("list") == {"y": [0.5, 2], "g": ["b", "a"]}


@pytest.mark.parametrize(
    ("name", "values", "order"),
    [
        ("y", [0.1, 1 / 3, -2e-300], None),
        ("n", [1, 3, 4], None),
        ("ok", [True, False, True], None),
        ("sequence", [1, 2, 3, 4], None),
        ("scaled", pytest.approx([-1.161895, -0.3872983, 0.3872983, 1.161895]), None),
        ("arm", ["placebo", "drug", "drug"], ["placebo", "drug"]),
        ("dose", ["low", "high", "low", "mid"], ["low", "mid", "high"]),
        ("place", ["Zürich", "NA", "None"], ["NA", "None", "Zürich"]),
        ("sex", ["female", "male", "female"], ["male", "female"]),
    ],
)
def test_columns_saved_by_r(name, values, order):
    dataset = read(REFERENCE / "trial.rds", f"{name} ~ 1")
    assert list(dataset.frame[name]) == values
    if order:
        assert (levels(dataset, name), dataset.frame[name].cat.ordered) == (order, name == "dose")


def test_r_ids_dates_and_lists():
    path = REFERENCE / "trial.rds"
    assert levels(read(path, "sequence ~ (1 | id)"), "id") == ["01", "1", "2"]
    assert levels(read(path, "sequence ~ factor(day)"), "day")[0] == "2020-01-01"
    assert "lists" in refusal(path, "y ~ nested")
    assert "no data frame" in refusal(REFERENCE / "list.rds", "y ~ 1")


def test_a_workspace_with_several_tables():
    path = REFERENCE / "workspace.rda"
    assert list(read(path, "y ~ z").frame["y"]) == [5, 6]
    assert "trial, other" in refusal(path, "y ~ 1") and "data.object" in refusal(path, "y ~ 1")
    assert read(path, "y ~ 1", object="trial").rows_read == 4


@pytest.mark.parametrize(
    "suffix", ["xlsx", "xls", "parquet", "sav", "dta", "sas7bdat", "rds", "rda", "csv.gz"]
)
def test_a_damaged_file_gets_a_message(tmp_path, suffix):
    assert "cannot be read" in refusal(save(tmp_path, "y,x\n1,2\n", f"data.{suffix}"), "y ~ x")


def test_a_factor_made_of_numbers_and_one_odd_cell(tmp_path):
    cells = [*map(str, range(200)), "n/a"]
    pd.DataFrame({"x": pd.Categorical(cells)}).to_parquet(tmp_path / "d.parquet")
    assert "row 201, column 'x': 'n/a' is not a number" in refusal(tmp_path / "d.parquet", "x ~ 1")
    assert read(tmp_path / "d.parquet", "x ~ 1", missing="n/a", numeric="x").frame["x"].sum() == 19900
