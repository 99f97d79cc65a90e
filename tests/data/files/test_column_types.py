import pytest

from tests.data.files.reading import levels, read, refusal, save


def table(tmp_path, cells):
    return save(tmp_path, "y,x\n" + "".join(f'{n},"{cell}"\n' for n, cell in enumerate(cells)))


@pytest.mark.parametrize("cell", ["n/a", "<5", "1,5", ".", "#DIV/0!", "12 kg", "None", "1O"])
@pytest.mark.parametrize("others", [[n / 7 for n in range(200)], list(range(200)), [0, 1] * 100])
def test_one_odd_cell_does_not_make_a_factor(tmp_path, cell, others):
    path = table(tmp_path, [*others[:150], cell, *others[150:]])
    message = refusal(path, "y ~ x")
    assert f"line 152, column 'x': '{cell}' is not a number" in message
    dataset = read(path, "y ~ x", missing=[cell])
    assert (list(dataset.frame["x"]), dataset.dropped) == (others, {"x": 1})


@pytest.mark.parametrize("form", ["{}%", "${}.50", "{} kg", "1,2{:02}"])
def test_numbers_written_with_symbols_do_not_make_a_factor(tmp_path, form):
    assert "is not a number" in refusal(table(tmp_path, [form.format(n) for n in range(1, 25)]), "y ~ x")


def test_a_column_mostly_below_a_limit_is_still_numeric(tmp_path):
    assert "'<5'" in refusal(table(tmp_path, ["<5"] * 30 + [6, 7.5]), "y ~ x")


def test_one_odd_cell_among_logicals(tmp_path):
    assert "line 4, column 'x': '1'" in refusal(table(tmp_path, ["TRUE", "FALSE", 1]), "y ~ x")


@pytest.mark.parametrize(
    "cells",
    [
        ["No", "None", "null", "yes"],
        ["0-39g/day", "120+", "40-79"],
        ["10mg", "20mg"],
        ["-", "+"],
        ["F"],
    ],
)
def test_labels_stay_labels(tmp_path, cells):
    assert levels(read(table(tmp_path, cells * 2), "y ~ x"), "x") == cells


def test_mixed_labels_can_be_declared(tmp_path):
    path = table(tmp_path, [1, 2, "3+", 1])
    assert "data.text: [x]" in refusal(path, "y ~ x")
    for options in ({"text": "x"}, {"factors": {"x": {}}}, {"factors": {"x": {"levels": [1, 2, "3+"]}}}):
        assert levels(read(path, "y ~ x", **options), "x") == ["1", "2", "3+"]
    assert levels(read(path, "y ~ factor(x)"), "x") == ["1", "2", "3+"]


def test_na_is_missing_unless_declared_a_level(tmp_path):
    path = table(tmp_path, ["EU", "NA", ""])
    assert read(path, "y ~ x").dropped == {"x": 2}
    assert read(path, "y ~ x", missing=[-99]).dropped == {"x": 2}
    for options in ({"missing": []}, {"missing": {"x": []}}, {"factors": {"x": {"levels": ["EU", "NA"]}}}):
        assert list(read(path, "y ~ x", **options).frame["x"]) == ["EU", "NA"]


def test_a_missing_code_matches_by_value_and_by_column(tmp_path):
    path = table(tmp_path, ["1.0", 1, "NaN", 5])
    assert read(path, "y ~ x", missing={"x": [1]}).dropped == {"x": 3}
    assert read(path, "y ~ x", missing=[1]).dropped == {"x": 3, "y": 1}
    assert "no column 'z'" in refusal(path, "y ~ x", missing={"z": [1]})


def test_a_gap_in_a_factor_is_not_silently_a_level(tmp_path):
    path = table(tmp_path, ["a", "N/A", "b"])
    assert "line 3" in refusal(path, "y ~ (1 | x)")
    assert levels(read(path, "y ~ x", missing="N/A"), "x") == ["a", "b"]
    assert levels(read(path, "y ~ x", text="x"), "x") == ["a", "b", "N/A"]


def test_quoted_digits_are_numbers_as_in_r(tmp_path):
    assert read(table(tmp_path, [0, 1, 1]), "y ~ x").frame["x"].dtype == float


@pytest.mark.parametrize("cells", [["TRUE", "FALSE"], ["T", "F"], ["true", "false"]])
def test_logicals(tmp_path, cells):
    column = read(table(tmp_path, [*cells, "NA"]), "y ~ x").frame["x"]
    assert (column.dtype, list(column)) == ("boolean", [True, False])


@pytest.mark.parametrize("formula", ["y ~ (1 | x)", "y ~ (1 | gr(x))", "y ~ factor(x)", "y ~ x"])
def test_ids_with_leading_zeros_stay_distinct(tmp_path, formula):
    assert levels(read(table(tmp_path, ["1", "01", "2", "01"]), formula), "x") == ["01", "1", "2"]


def test_long_ids_stay_distinct(tmp_path):
    ids = ["90071992547409931", "90071992547409932"]
    assert levels(read(table(tmp_path, ids), "y ~ (1 | x)"), "x") == ids


def test_padded_quantities_are_numbers(tmp_path):
    assert list(read(table(tmp_path, ["01", "02", "10"]), "y ~ x").frame["x"]) == [1, 2, 10]


def test_ids_that_are_one_number_need_a_decision(tmp_path):
    path = table(tmp_path, ["1.1", "1.10", "1.2"])
    assert "'1.10' and '1.1'" in refusal(path, "y ~ (1 | x)")
    assert len(levels(read(path, "y ~ (1 | x)", text="x"), "x")) == 3
    assert read(path, "y ~ (1 | x)", numeric="x").frame["x"].nunique() == 2
    assert read(table(tmp_path, ["1", "1.0", "2"]), "y ~ (1 | x)").frame["x"].nunique() == 2


def test_levels_that_differ_only_in_case(tmp_path):
    path = table(tmp_path, ["Aa", "b", "aa"])
    assert "line 4, column 'x': 'aa' and 'Aa' (line 2) differ only in case" in refusal(path, "y ~ x")
    assert len(levels(read(path, "y ~ x", text="x"), "x")) == 3


@pytest.mark.parametrize("twin", ["ab", "a  b", "a\u00a0b"])
def test_levels_that_differ_only_in_spaces(tmp_path, twin):
    path = table(tmp_path, ["a b", "c", twin])
    assert "differ only in spaces" in refusal(path, "y ~ x")


def test_spaces_around_a_cell_are_not_part_of_it(tmp_path):
    assert levels(read(table(tmp_path, ["a", "b", "a ", " b\u00a0"]), "y ~ x"), "x") == ["a", "b"]


@pytest.mark.parametrize("cell", ["Inf", "-inf", "1e999"])
def test_infinite_values(tmp_path, cell):
    path = table(tmp_path, [1, cell, 2])
    assert "line 3, column 'x': The value is infinite" in refusal(path, "y ~ x")
    assert len(read(path, "y ~ x", missing=["Inf", "-Inf"]).frame) == 2
    assert len(read(path, "y ~ x", filter="y != 1").frame) == 2


@pytest.mark.parametrize("level", ["<script>", "=1+1", "$x$", 'a"; b'])
def test_awkward_levels_are_kept_as_written(tmp_path, level):
    assert list(read(table(tmp_path, [level.replace('"', '""'), "z"]), "y ~ x").frame["x"]) == [level, "z"]
