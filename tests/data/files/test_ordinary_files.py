"""Files as survey tools, experiments and R really save them."""

import gzip
import json
import re
from datetime import date, datetime, time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

from bglm_cli.data.design import design_matrix
from bglm_cli.data.encoder_state import EncoderState
from bglm_cli.data.prepare import prepare, prepare_new, with_frames
from bglm_cli.data.starter import starter_spec
from bglm_cli.errors import InputError
from bglm_cli.formula.formulas import parse_formula
from bglm_cli.formula.terms import expand
from bglm_cli.model.build import load_model
from bglm_cli.spec.load import load_spec, spec_from_mapping
from tests.data.files.reading import levels, needed_by, read, refusal, save
from tests.data.files.test_binary_files import REFERENCE, workbook

ATTRIBUTES = REFERENCE / "attributes.rds"
ANSWERS = "".join(f"R_{n},{'Cat' if n % 2 else 'Dog'},{n % 5}\n" for n in range(12))
IMPORT_IDS = '"{""ImportId"":""_recordId""}","{""ImportId"":""QID1""}","{""ImportId"":""QID2""}"\n'


def design(model, frame=None):
    terms = expand(parse_formula(model.spec.formula[0]).right).terms
    frame = model.dataset.frame if frame is None else frame
    found = design_matrix(terms, True, frame, model.learned, model.encoder.contrasts)
    return dict(zip(found.names, found.matrix.T.tolist(), strict=True))


def model_of(path, formula, family="gaussian", **options):
    mapping = {"data": {"path": path, **options}, "formula": formula, "family": family}
    return load_model(spec_from_mapping({**mapping, "default_priors": "rstanarm"}))


def new_rows(model, source):
    needed = dict(list(needed_by(model.spec).items())[1:])
    return prepare_new(model.spec, source, needed, model.learned).frame


@pytest.mark.parametrize(
    "header",
    [
        'ResponseId,Q1,Q2\nResponse ID,"Which pet,\nif any?",Mood\n' + IMPORT_IDS,
        "ResponseId,Q1,Q2\nResponse ID,Pet,Mood\n",
        "ResponseId,Q1,Q2\n" + IMPORT_IDS,
        "V1,Q1,Q2\nResponseID,Pet,Mood\n",
        "who,Q1,Q2\nName,Which pet do you like?,Mood\n",
    ],
)
def test_qualtrics_headers(tmp_path, header):
    dataset = read(save(tmp_path, header + ANSWERS + header + ANSWERS), "Q2 ~ Q1")
    assert (dataset.rows_read, levels(dataset, "Q1")) == (24, ["Cat", "Dog"])
    assert "header rows" in dataset.notes[0]


def test_surveymonkey_names_the_parts_of_a_question(tmp_path):
    rows = [
        ["Respondent ID", "Pet?", "Rate these", None, None, None, None, None, None],
        [None, "Response", "Tea", "Jam", "c", "d", "e", "f", "g"],
        *([900 + n, "Cat" if n % 2 else "Dog", n, 2 * n, 1, 1, 1, 1, 1] for n in range(6)),
    ]
    text = "".join(",".join("" if cell is None else str(cell) for cell in row) + "\n" for row in rows)
    for path in (save(tmp_path, text), workbook(tmp_path, sheet=rows)):
        dataset = read(path, "`Rate these - Jam` ~ `Pet?` + `Rate these - Tea`")
        assert levels(dataset, "Pet?") == ["Cat", "Dog"]
        assert list(dataset.frame["Rate these - Jam"]) == [0, 2, 4, 6, 8, 10]


def test_a_first_row_with_rare_answers_is_data(tmp_path):
    text = "who,Q1,Q2\nAnn,Some other kind of pet,3\n" + ANSWERS
    assert read(save(tmp_path, text), "Q2 ~ Q1").rows_read == 13
    assert read(save(tmp_path, "respondent_id,Q1,Q2\n,Cat,3\n" + ANSWERS), "Q2 ~ Q1").rows_read == 13


@pytest.mark.parametrize(
    "text",
    [
        "g\tx y\na\t1\t2\nb c\t3\t4\n".replace("b c", '"b c"'),
        'g x y\na \t1 2\n\t"b c"\t3   4 \n',
        "g x y\n'a' 1 2\n'b c' 3 4 # checked\n",
        '# A comment, with a comma\n"g" "x" "y"\n"1" "a" 1 2\n# gone\n"2" "b c" 3 4\n',
        '# g x y\na 1 2\n"b c" 3 4\n',
        'g\tx\ty\na\t\t1\t2\n"b c"\t3\t\t4\n',
        'g x y note\na 1 2 so,so\n"b c" 3 4 "5\\" tall, or so"\n',
    ],
)
def test_whitespace_tables_as_read_table_reads_them(tmp_path, text):
    frame = read(save(tmp_path, text, "data.txt"), "y ~ x + g").frame
    assert frame.to_dict("list") == {"y": [2, 4], "x": [1, 3], "g": ["a", "b c"]}


def test_a_late_stray_space_and_a_short_row_among_tabs(tmp_path):
    assert read(save(tmp_path, "x\ty\n" + "1\t2\n" * 300 + "3 4\n"), "y ~ x").rows_read == 301
    assert read(save(tmp_path, "g\tx\ty\n1\t2\t3\n.\t4\t5\n6 7\t8\n"), "y ~ x").rows_read == 3
    assert "has 2 cells" in refusal(save(tmp_path, "g\tx\ty\nRome\t1\t2\nNew York\t3\n"), "y ~ 1")
    assert list(read(save(tmp_path, "y\tmy x\n1\t5\t6\n2\t7\t8\n"), "y ~ `my x`").frame["y"]) == [5, 7]


def test_files_with_no_header(tmp_path):
    path = save(tmp_path, "1.5,,a\n2.5,4,b\n3,5,a\n")
    assert "`data.header: false`" in refusal(path, "y ~ x")
    assert list(read(path, "V1 ~ V3", header=False).frame.index) == [1, 2, 3]
    assert read(path, "y ~ x", header=["y", "x", "g"]).dropped == {"x": 1}
    mixed = save(tmp_path, "a 2\t3\nb 5\t6\n", "data.txt")
    assert list(read(mixed, "V3 ~ V2", header=False).frame["V2"]) == [2, 5]
    assert list(read(mixed, "y ~ x", header=["g", "x", "y"]).frame["x"]) == [2, 5]
    assert "lists 2 names" in refusal(path, "y ~ x", header=["y", "x"])
    sheet = workbook(tmp_path, s=[[], [None, 1.5, "a"], [None, 2.5, "b"]])
    assert list(read(sheet, "V1 ~ V2", header=False).frame["V1"]) == [1.5, 2.5]
    model = model_of(path, "V1 ~ V2", header=False)
    for text in ("V2\n7\n8\n", "0,7,a\n0,8,a\n"):
        assert list(new_rows(model, save(tmp_path, text, "new.csv"))["V2"]) == [7, 8]
    with pytest.raises(InputError, match="first row has 2 cells"):
        new_rows(model, save(tmp_path, "7,1\n8,1\n", "new.csv"))


RECORDS = [{"y": 0.1, "a": {"ok": True}, "keys": [1]}, {"y": 2, "a": {"ok": False}}, {"y": None}]
FLAT = pd.DataFrame({"y": [0.1, 2, None], "a.ok": [True, False, None]})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("d.json", json.dumps(RECORDS, indent=1)),
        ("d.jsonl.gz", gzip.compress("\r\n".join(map(json.dumps, RECORDS)).encode(), mtime=0)),
        ("results.txt", json.dumps(RECORDS[:1]) + "\n" + json.dumps(RECORDS[1:])),
        ("d.json", json.dumps({"version": 2, "notes": [{"z": 1}], "trials": RECORDS})),
        ("d.json", json.dumps({"y": [0.1, 2, float("nan")], "a.ok": [True, False, None]})),
        *(("d.json", FLAT.to_json(orient=orient)) for orient in ("columns", "split", "index", "table")),
    ],
)
def test_json(tmp_path, name, text):
    dataset = read(save(tmp_path, text, name), "y ~ a.ok")
    assert (dataset.frame.to_dict("list"), dataset.rows_read) == ({"y": [0.1, 2], "a.ok": [True, False]}, 3)


def test_bad_json_names_its_line(tmp_path):
    assert "line 2: This is not valid JSON" in refusal(
        save(tmp_path, '{"y": 1}\n{"y": }\n', "d.jsonl"), "y ~ 1"
    )
    assert "row 2, column 'y': '<5'" in refusal(save(tmp_path, '[{"y": 1}, {"y": "<5"}]', "d.json"), "y ~ 1")


# The first three rows of R's model.matrix, which attributes.R prints.
@pytest.mark.parametrize(
    ("term", "columns"),
    [
        ("summed", {"summed1": [1, 0, -1], "summed2": [0, 1, -1]}),
        ("named", {"named1": [-1, 1, 0], "named2": [-1, -1, 2]}),
        ("sas", {"sasa": [1, 0, 0], "sasb": [0, 1, 0]}),
        ("based", {"baseda": [1, 0, 0], "basedc": [0, 0, 1]}),
        ("planned", {"plannedtrend": [-1, 0.25, 0.75]}),
        ("asked", {"askedyes": [1, 0, 0], "askedNA": [0, 1, 0]}),
        ("day", {"day": [19780, 19781, 19783]}),
        ("time", {"time": [1709294400, 1709294400.25, 1709294460]}),
        ("gap", {"gap": [0, 0.25 / 3600, 1 / 60]}),
    ],
)
def test_what_r_stores_with_a_column(term, columns):
    assert {name: found[:3] for name, found in design(model_of(ATTRIBUTES, f"y ~ {term}")).items()} == columns


def test_stored_contrasts_reach_new_rows_and_yield_to_the_spec(tmp_path):
    model = model_of(ATTRIBUTES, "y ~ planned + asked")
    frame = new_rows(model, save(tmp_path, "planned,asked\nc,NA\nb,yes\nb,\n"))
    assert design(model, frame) == {
        "plannedtrend": [0.75, 0.25, 0.25],
        "askedyes": [0, 1, 0],
        "askedNA": [1, 0, 1],
    }
    assert EncoderState.from_json(json.loads(json.dumps(model.learned.to_json()))) == model.learned
    for declared in ({"contrasts": "treatment"}, {"levels": ["a", "b", "c"]}):
        assert list(design(model_of(ATTRIBUTES, "y ~ summed", factors={"summed": declared}))) == [
            "summedb",
            "summedc",
        ]


def test_deferred_strings_keep_na():
    dataset = read(ATTRIBUTES, "y ~ whole + real", text=["whole", "real"])
    assert dataset.dropped == {"whole": 1, "real": 1}
    assert list(dataset.frame["whole"][:2]) == ["1", "100000"]
    assert list(dataset.frame["real"][:3]) == ["0.3", "1e+05", "0.333333333333333"]


DAYS = [date(2024, 2, 27) + timedelta(n * n) for n in range(12)]
TIMES = pd.DataFrame(
    {
        "y": np.arange(12.0) ** 0.5,
        "day": DAYS,
        "at": [datetime.combine(day, time(6, 30)) for day in DAYS],
        "clock": [time(1, n) for n in range(12)],
    }
)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx", "sav", "dta", "json"])
def test_dates_count_days_and_times_count_seconds(tmp_path, suffix):
    path = tmp_path / f"data.{suffix}"
    if suffix in ("sav", "dta"):
        getattr(pyreadstat, f"write_{suffix}")(TIMES, str(path))
    elif suffix == "xlsx":
        workbook(tmp_path, s=[list(TIMES), *TIMES.astype(object).to_numpy().tolist()])
    elif suffix == "json":
        path.write_text(json.dumps(TIMES.to_dict("records"), default=str))
    else:
        getattr(TIMES, f"to_{suffix}")(path)
    derive = {"hours": 'difftime(at, day, units = "hours")', "whole": "as.Date(at) - day"}
    frame = read(
        path, "y ~ day + at + clock + hours + whole", derive=derive, filter='day > "2024-02-27"'
    ).frame
    assert list(frame.iloc[0][["day", "at", "clock", "hours", "whole"]]) == [19781, 1709101800, 3660, 6.5, 0]


def test_a_few_written_dates_are_a_factor_until_numbers_are_needed(tmp_path):
    path = save(tmp_path, "y,day\n1,2024-03-01\n2,2024-03-02\n4,2024-03-10\n")
    assert len(design(model_of(path, "y ~ day"))) == 2
    model = model_of(path, "y ~ as.numeric(day)")
    assert design(model) == {"as.numeric(day)": [19783, 19784, 19792]}
    assert design(model, new_rows(model, pd.DataFrame({"day": [date(2024, 3, 3)]}))) == {
        "as.numeric(day)": [19785]
    }


def test_new_dates_count_in_the_fitted_unit(tmp_path):
    TIMES.to_csv(path := tmp_path / "data.csv")
    model = model_of(path, "y ~ at + late", derive={"late": 'at >= "2024-03-01"'})
    frame = new_rows(model, save(tmp_path, "at\n2024-02-29\n2024-03-01\n", "new.csv"))
    assert frame[["at", "late"]].to_dict("list") == {"at": [1709164800, 1709251200], "late": [False, True]}
    zoned = read(path, "y ~ t", derive={"t": 'at - as.POSIXct("2024-02-27 07:30", tz = "Europe/Paris")'})
    assert zoned.frame["t"].iloc[0] == 0
    assert "difftime(at, day" in refusal(path, "y ~ t", derive={"t": "at - day"})


@pytest.mark.parametrize(
    ("cells", "is_factor"),
    [
        ([0, 1, 2, "3+"] * 5, True),
        ([0, 1, 2] * 5 + ["3+"], True),
        (["<1", 1, 2, 3, ">3"] * 4, True),
        (["K", 1, 2, 3, 4] * 4, True),
        ([5, 6, 7] * 9 + ["<5"], False),
        ([*range(5, 15), "<5"] * 4, False),
        ([1, 2, 3, "n/a"] * 5, False),
        ([1, 2, 3, "Don't know"] * 5, False),
        ([1, 2, 3, "2 kg"] * 5, False),
        ([1, 2, 3] * 9 + ["2o"], False),
    ],
)
def test_a_few_repeated_values_with_a_label(tmp_path, cells, is_factor):
    path = save(tmp_path, "y,x\n" + "".join(f"{n / 2},{cell}\n" for n, cell in enumerate(cells)))
    if is_factor:
        assert set(levels(read(path, "y ~ x"), "x")) == set(map(str, cells))
    else:
        assert f"'{cells[-1]}' is not a number" in refusal(path, "y ~ x")


def ratings(tmp_path, values):
    return save(tmp_path, "r,z\n" + "".join(f"{value},{np.sin(n):.3f}\n" for n, value in enumerate(values)))


@pytest.mark.parametrize(
    ("stray", "formula", "family"),
    [
        (99, "r ~ z", "cumulative"),
        (55, "r ~ z", "acat"),
        (-9, "r ~ z", "gaussian"),
        (999, "z ~ r", "student"),
    ],
)
def test_a_stray_code_in_a_rating_is_refused(tmp_path, stray, formula, family):
    with pytest.raises(InputError, match=f"(?s)line 32.*{stray}|{stray}.*line 32"):
        model_of(ratings(tmp_path, [1, 2, 3, 4, 5] * 6 + [stray]), formula, family)


@pytest.mark.parametrize(
    ("values", "formula", "family"),
    [
        ([0, 1, 2, 3] * 6 + [99], "r ~ z", "negbinomial"),
        ([*range(1, 100, 7), 99] * 2, "r ~ z", "cumulative"),
        ([1, 2, 3, 7] * 6, "r ~ z", "cumulative"),
        ([*range(-5, 6), -7] * 3, "r ~ z", "gaussian"),
        ([1, 2, 3] * 6 + [99], "z ~ factor(r)", "gaussian"),
        ([1, 2, 3] * 6 + [99], "z ~ I(r == 1)", "gaussian"),
    ],
)
def test_honest_values_are_no_codes(tmp_path, values, formula, family):
    assert len(model_of(ratings(tmp_path, values), formula, family).dataset.frame) == len(values)


def test_pandas_and_polars_frames(tmp_path):
    order = ["low", "high"]
    pandas = pd.DataFrame(
        {
            "y": pd.array([1, 2, None, 4], "Int64"),
            "g": pd.Categorical(["high", "low", "low", "low"], order),
            "h": pd.array(["b", "a", "a", "b"], "string[pyarrow]"),
            "day": DAYS[:4],
            "junk": [1, "a", None, object()],
        },
        index=pd.Index([7, 7, 8, 9], name="id"),
    )
    polars = pl.DataFrame(
        {
            "y": [1, 2, None, 4],
            "g": pl.Series(["high", "low", "low", "low"], dtype=pl.Enum(order)),
            "h": pl.Series(["b", "a", "a", "b"], dtype=pl.Categorical),
            "day": DAYS[:4],
            "id": [7, 7, 8, 9],
        }
    )
    spec = spec_from_mapping({"data": "unused", "formula": "y ~ g + h + day + (1 | id)"})
    for frame in (pandas, polars, polars.lazy()):
        dataset = prepare(with_frames(spec, frame), needed_by(spec), EncoderState())
        assert (levels(dataset, "g"), levels(dataset, "h")) == (order, ["a", "b"])
        assert dataset.frame[["y", "day", "id"]].to_dict("list") == {
            "y": [1, 2, 4],
            "day": [19780, 19781, 19789],
            "id": [7, 7, 9],
        }
        assert dataset.written()["g"].tolist() == ["high", "low", "low"]
    with pytest.raises(InputError, match="cannot be read as a table"):
        with_frames(spec, 3)


def test_a_frame_is_copied_and_its_odd_categories_are_labels():
    frame = pd.DataFrame(
        {
            "y": [1.0, 2, 3],
            "bin": pd.cut([1, 5, 9], [0, 4, 10]),
            "dose": pd.Categorical([2.0, 1, 2], [2.0, 1]),
        }
    )
    spec = with_frames(spec_from_mapping({"data": "unused", "formula": "y ~ bin + dose"}), frame)
    frame.loc[0, "y"] = 100
    dataset = prepare(spec, needed_by(spec), EncoderState())
    assert (levels(dataset, "bin"), levels(dataset, "dose")) == (["(0, 4]", "(4, 10]"], ["2", "1"])
    assert list(dataset.frame["y"]) == [1, 2, 3]


@pytest.mark.parametrize(
    ("text", "formula"),
    [
        ("ResponseId,Q1,Q2\nResponse ID,Pet,Mood\n" + ANSWERS, "Q2 ~ Q1"),
        ("".join(f"{n} {n * 7 % 5}.5\n" for n in range(1, 7)), "V2 ~ 1"),
        ("mouse,mass\n" + "".join(f"{n * 7 % 11 + 1},{n % 4 + 20}\n" for n in range(11)), "mass ~ 1"),
        ("rat,mass\n" + "".join(f"{n // 3 * 5},{n * n % 7}\n" for n in range(12)), "mass ~ rat"),
        ("Patient No.,cured\n" + "".join(f"{n * 37},{n % 3 // 2}\n" for n in range(9)), "cured ~ 1"),
        ("id,pet\n" + "".join(f"{n * 37},{'abc'[n % 3]}\n" for n in range(9)), "pet ~ 1"),
    ],
)
def test_init_reads_it_and_passes_over_ids(tmp_path, text, formula):
    spec = load_spec(save(tmp_path, starter_spec(save(tmp_path, text), tmp_path), "spec.yaml"))
    assert spec.formula == (formula,)
    assert load_model(spec).dataset.rows_dropped == 0


def test_init_takes_the_first_of_several_sheets_and_speaks_of_flags(tmp_path):
    rows = [["y"], [1.5], [2.5], [4]]
    assert re.search(r"^  sheet: a$", starter_spec(workbook(tmp_path, a=rows, b=rows)), re.MULTILINE)
    with pytest.raises(InputError, match="`--set data.skip_end=1`"):
        starter_spec(save(tmp_path, "g,y\na,1\nb,2\nTotal,3\n"))


def repeated(tmp_path):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"g": np.repeat(range(8), 4), "h": np.tile([0, 1], 16), "x": rng.normal(size=32)})
    frame["y"] = rng.uniform(0.1, 0.9, 8)[frame["g"]]
    frame["cell"] = rng.uniform(0.1, 0.9, 16)[2 * frame["g"] + frame["h"]]
    frame["gapped"], frame["count"] = frame["y"] * frame["h"], frame["g"] % 3
    frame.to_csv(tmp_path / "data.csv")
    return tmp_path / "data.csv"


@pytest.mark.parametrize(
    ("formula", "family", "group"),
    [
        *(
            ("y ~ x + (x | g)", family, "g")
            for family in ("gaussian", "student", "gamma", "beta", "von_mises")
        ),
        ("cell ~ (1 | g / h)", "lognormal", "g:h"),
        ("gapped ~ (1 | h) + (0 + factor(h) | g)", "hurdle_gamma", "g"),
        ("y | se(0.1) ~ (1 | g)", "gaussian", None),
        ("y ~ (0 + x | g)", "gaussian", None),
        ("y ~ (1 | g)", "exponential", None),
        ("count ~ (1 | g)", "negbinomial", None),
        ("cell ~ (1 | g)", "gaussian", None),
    ],
)
def test_a_response_that_only_repeats_within_groups(tmp_path, formula, family, group):
    if group:
        with pytest.raises(InputError, match=f"only repeats one value within each level of '{group}'"):
            model_of(repeated(tmp_path), formula, family)
    else:
        assert len(model_of(repeated(tmp_path), formula, family).dataset.frame) == 32
