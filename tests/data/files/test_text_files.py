import gzip
import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bglm_cli.errors import InputError
from tests.data.files.reading import levels, read, refusal, save

CLEAN = "y,größe cm,g\n1.5,170,Zürich\n-2.25,165.5,Bern\n3,180,Zürich\n0.125,NA,Bern\n4e-3,150,Bern\n"
FORMULA = "y ~ `größe cm` + g"
LINES = CLEAN.splitlines()
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def lines(rows):
    return "\n".join(rows) + "\n"


def quote_cells(delimiter):
    return [delimiter.join(f'"{cell}"' for cell in line.split(",")) for line in LINES]


SAVED = {
    "clean": CLEAN,
    "no last newline": CLEAN.rstrip(),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "sep line": "sep=;\n" + EUROPEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "windows": CLEAN.encode("cp1252"),
    "utf-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "title": "Heights, wave 1\n\n" + CLEAN,
    "padded title": "Heights,,\nExported:,today,\n,,\n" + CLEAN,
    "title with a comma above semicolons": "Heights, wave 1, final\n" + EUROPEAN,
    "comments": "# one, two, three\n" + CLEAN,
    "empty rows": "\n\n" + CLEAN.replace("\n", "\n\n", 3) + ",,\n \n,\n",
    "spaces": CLEAN.replace(",", " , "),
    "quoted": lines(quote_cells(",")),
    "quoted after spaces": lines(quote_cells(", ")),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing delimiters under the header": lines([LINES[0], *(line + "," for line in LINES[1:])]),
    "write.csv": lines(f'"{n or ""}",{line}' for n, line in enumerate(LINES)),
    "write.table": lines(f'"{n}" {line}' if n else line for n, line in enumerate(quote_cells(" "))),
    "two files joined": lines([*LINES[:3], LINES[0], *LINES[3:]]),
    "true minus": CLEAN.replace("-2", "−2"),
    "plus": CLEAN.replace("\n3,", "\n+3,"),
    "odd columns that are not used": lines(
        f"{line},{'x' if n == 0 else '<5'},x" for n, line in enumerate(LINES)
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_alike_however_it_was_saved(tmp_path, form):
    dataset = read(save(tmp_path, SAVED[form]), FORMULA)
    assert dataset.frame.to_dict("list") == {
        "y": [1.5, -2.25, 3, 0.004],
        "größe cm": [170, 165.5, 180, 150],
        "g": ["Zürich", "Bern", "Zürich", "Bern"],
    }
    assert levels(dataset, "g") == ["Bern", "Zürich"]
    assert (dataset.rows_read, dataset.dropped) == (5, {"größe cm": 1})


def test_gzip(tmp_path):
    zipped = save(tmp_path, gzip.compress(CLEAN.replace(",", "\t").encode()), "data.tsv.gz")
    pd.testing.assert_frame_equal(read(zipped, FORMULA).frame, read(save(tmp_path, CLEAN), FORMULA).frame)


def test_floats_parse_exactly(tmp_path):
    rng = np.random.default_rng(1)
    values = rng.normal(size=5000) * 10.0 ** rng.integers(-300, 300, 5000)
    text = lines(["y,x", *(f"{value!r},1" for value in values.tolist())])
    for content in (text, text.replace(",", ";").replace(".", ",")):
        assert (read(save(tmp_path, content), "y ~ x").frame["y"] == values).all()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("y,g\n1,a\n\n2,b\n", [2, 4]),
        ("Title\r\n\r\ny,g\r\n1,a\r\n,\r\n2,b\r\n", [4, 6]),
        ('y,g,note\n1,a,"two\nlines"\n2,b,\n', [2, 4]),
    ],
)
def test_rows_are_known_by_their_lines(tmp_path, content, expected):
    assert list(read(save(tmp_path, content), "y ~ g").frame.index) == expected


@pytest.mark.parametrize(
    ("content", "fragments", "setting", "expected"),
    [
        ("y;x\n1.234;1\n2.500;2\n", ["line 2", "'1.234'", "data.decimal"], {"decimal": "."}, [1.234, 2.5]),
        ("y;x\n1,234;1\n2,500;2\n", ["line 2", "data.thousands"], {"thousands": ","}, [1234, 2500]),
        ("y;x\n1.234;1,5\n980;2,5\n", ["'1.234'", "data.thousands"], {"thousands": "."}, [1234, 980]),
        ("y;x\n1 234,5;1\n2,5;2\n", ["data.thousands"], {"thousands": " "}, [1234.5, 2.5]),
        ('y,x\n"1,5",1\n"2,5",2\n', ["'1,5'", "data.decimal"], {"decimal": ","}, [1.5, 2.5]),
        ("y,x\n1,1\n2,2\nSource: us\n", ["line 4", "data.skip_end: 1"], {"skip_end": 1}, [1, 2]),
        ("g,y,x\na,1,1\nb,2,2\nTotal,3,3\n", ["line 4", "'Total'", "data.skip_end"], {"skip_end": 1}, [1, 2]),
        ("y,x\nkg,cm\n1,1\n2,2\n", ["line 2", "kg, cm", "data.header: 2"], {"header": 2}, [1, 2]),
        ("y,x\nkg,cm\n1,1\n2,2\n", ["second header row"], {"missing": ["kg", "cm"]}, [1, 2]),
        ("y,x\n1,1\n2,2\n".encode("utf-16-le"), ["data.encoding"], {"encoding": "utf-16-le"}, [1, 2]),
        ("y:x\n1:1\n2:2\n", ["data.delimiter"], {"delimiter": ":"}, [1, 2]),
    ],
)
def test_an_ambiguous_file_names_the_key_that_settles_it(tmp_path, content, fragments, setting, expected):
    path = save(tmp_path, content)
    message = refusal(path, "y ~ x")
    assert all(fragment in message for fragment in fragments), message
    assert list(read(path, "y ~ x", **setting).frame["y"]) == expected


@pytest.mark.parametrize(
    ("content", "fragments"),
    [
        ("", ["no header"]),
        ("y,x\n", ["no rows"]),
        ("y,x\n1,1\n2,5,2\n3,3\n", ["line 3", "3 cells", "header has 2"]),
        ("y,x,z\n1,1,1\n2,2\n3,3,3\n", ["line 3", "2 cells"]),
        ('y,x,z\n1,1,a\n2,2,"b\n3,3,c\n', ["line 3", "quote"]),
        ('y,x,z\n1,1,a\n2,2,"b', ["line 3", "quote"]),
        ('y,x,z\n1,1,"a\n2,2,b\n3,3,c"\n4,4,d\n', ["line 2", "quote"]),
        ("y,x,x\n1,1,1\n", ["2 and 3", "'x'"]),
        ("y,X\n1,1\n", ["no column 'x'", "Did you mean 'X'"]),
        ("y,x value\n1,1\n", ["'x value'", "backticks"]),
        ("1,2\n3,4\n", ["no column 'y'", "header"]),
    ],
)
def test_a_broken_file_is_refused_with_its_place(tmp_path, content, fragments):
    message = refusal(save(tmp_path, content), "y ~ x")
    assert all(fragment in message for fragment in fragments), message


def test_an_assumed_encoding_is_noted_and_can_be_stated(tmp_path):
    path = save(tmp_path, "y,g\n1,Łódź\n2,Kraków\n".encode("cp1250"))
    assert "data.encoding" in read(path, "y ~ g").notes[0]
    assert levels(read(path, "y ~ g", encoding="cp1250"), "g") == ["Kraków", "Łódź"]
    assert "line 2" in refusal(path, "y ~ g", encoding="utf-8")


def test_skip_names_the_header(tmp_path):
    assert list(read(save(tmp_path, "y,x\n0,0\ny,x\n1,2\n"), "y ~ x", skip=2).frame.index) == [4]


def test_a_missing_file_gets_a_suggestion(tmp_path):
    save(tmp_path, CLEAN, "heights.csv")
    assert "Did you mean 'heights.csv'" in refusal(tmp_path / "hieghts.csv", FORMULA)


PIECES = [
    b"y",
    b"x",
    b",",
    b";",
    b"\t",
    b"\n",
    b"\r",
    b'"',
    b" ",
    b"1",
    b"0",
    b".",
    b"NA",
    b"\xff",
    b"-",
    b"T",
]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.sampled_from([b"", b"y,x\n", b"y;x\n1;2\n"]), st.lists(st.sampled_from(PIECES), max_size=25))
def test_any_bytes_give_a_table_or_a_message(tmp_path_factory, start, pieces):
    path = save(tmp_path_factory.getbasetemp(), start + b"".join(pieces))
    try:
        assert not read(path, "y ~ x").frame.isna().any(axis=None)
    except InputError as error:
        assert error.__cause__ is None, "a reader crashed"
