import json
import pickle

import pandas as pd
import pytest

from bglm_cli.data.encoder_state import EncoderState
from bglm_cli.data.factors import has_stated_order
from bglm_cli.data.prepare import prepare, prepare_new, rederive, source_columns
from bglm_cli.errors import InputError
from bglm_cli.spec.load import load_spec, spec_from_mapping
from tests.data.files.reading import levels, needed_by, read, refusal, save

TRIAL = """y,age,arm,sync,site
1,10,drug,0,a
2,20,drug,1,b
NA,30,placebo,0,b
4,70,placebo,1,c
5,NA,other,NA,c
"""
DERIVED = {
    "filter": "age >= 18",
    "derive": {"age_c": "center(age)", "age2": "age_c^2", "half": "sync - 0.5", "unused": "log(site)"},
    "factors": {"sync": {"levels": [0, 1], "labels": ["Async", "Sync"]}},
}


@pytest.fixture
def trial(tmp_path):
    return save(tmp_path, TRIAL)


@pytest.fixture
def fitted(trial):
    learned = EncoderState()
    dataset = read(trial, "y ~ age2 + half + sync", learned, **DERIVED)
    return dataset, EncoderState.from_json(json.loads(json.dumps(learned.to_json())))


def test_aggregates_come_after_the_filter_and_before_dropping(fitted):
    dataset, _ = fitted
    assert dataset.frame["age_c"].to_dict() == {3: -20, 5: 30}
    assert (dataset.rows_read, dataset.rows_filtered, dataset.rows_dropped) == (5, 2, 1)
    assert dataset.dropped == {"y": 1}
    assert set(dataset.frame) == {"y", "age", "age_c", "age2", "half", "sync"}


def test_a_filter_s_aggregate_is_not_a_derived_column_s(trial):
    dataset = read(trial, "age ~ d", filter="age < mean(age)", derive={"d": "age - mean(age)"})
    assert list(dataset.frame["d"]) == [-10, 0, 10]


def test_missing_values_are_counted_by_column(trial):
    assert read(trial, "y ~ age + sync").dropped == {"y": 1, "age": 1, "sync": 1}
    spec = spec_from_mapping({"data": trial, "formula": "y ~ age"})
    assert list(prepare(spec, needed_by(spec), EncoderState(), may_be_missing=["age"]).frame.index) == [
        2,
        3,
        5,
        6,
    ]
    assert len(read(trial, "y ~ a", derive={"a": "ifelse(is.na(age), 0, age)"}).frame) == 4
    assert "None of the 1 rows is complete" in refusal(trial, "y ~ age", filter='arm == "other"')


def test_shuffled_rows_give_the_same_coding(tmp_path, trial):
    header, *rows = TRIAL.splitlines()
    shuffled = save(tmp_path, "\n".join([header, *rows[::-1]]), "shuffled.csv")
    assert levels(read(trial, "y ~ arm"), "arm") == levels(read(shuffled, "y ~ arm"), "arm")


def test_declared_levels_are_kept_unobserved_and_others_are_not(tmp_path, trial):
    learned = EncoderState()
    dataset = read(
        save(tmp_path, "y\n1\n4\n2.0\n", "scale.csv"),
        "y ~ 1",
        learned,
        factors={"y": {"levels": [1, 2, 3, 4]}},
    )
    assert (levels(dataset, "y"), list(dataset.frame["y"])) == (["1", "2", "3", "4"], ["1", "4", "2"])
    assert has_stated_order("y", learned) and not dataset.frame["y"].cat.ordered
    assert levels(read(trial, "y ~ arm", learned, filter='arm != "other"'), "arm") == ["drug", "placebo"]
    assert not has_stated_order("arm", learned)


def test_only_rows_past_the_filter_must_have_declared_levels(trial):
    factors = {"arm": {"levels": ["placebo", "drug"]}}
    assert "line 6, column 'arm': 'other' is not among" in refusal(trial, "y ~ arm", factors=factors)
    assert levels(read(trial, "y ~ arm", factors=factors, filter="age > 0"), "arm") == ["placebo", "drug"]


def test_a_derived_logical_can_be_labelled(trial):
    factors = {"old": {"levels": [True, False], "labels": ["Old", "Young"]}}
    dataset = read(trial, "y ~ old", derive={"old": "age > 50"}, factors=factors)
    assert (levels(dataset, "old"), list(dataset.frame["old"])) == (
        ["Old", "Young"],
        ["Young", "Young", "Old"],
    )


@pytest.mark.parametrize(
    ("options", "fragment"),
    [
        ({"filter": 'arm %in% c("drug", "plcebo")'}, 'Did you mean "placebo"'),
        ({"filter": 'arm != "Other"'}, 'Did you mean "other"'),
        ({"filter": 'sync != "Sync"', "factors": DERIVED["factors"]}, "compare with 1"),
        ({"filter": "age"}, "not true or false"),
        ({"filter": "age > 100"}, "No row of the 5"),
        ({"filter": "a > 0", "derive": {"a": "age"}}, "only after filtering"),
        ({"derive": {"a": "b", "b": "age"}}, "derived after it"),
        ({"factors": {"Arm": {"contrasts": "sum"}}}, "Did you mean 'arm'"),
    ],
)
def test_mistakes_in_the_data_section(trial, options, fragment):
    assert fragment in refusal(trial, "y ~ age", **options)


def test_excluding_a_level_that_is_absent_is_only_noted(trial):
    assert '"a7"' in read(trial, "y ~ 1", filter='site != "a7"').notes[0]


def test_a_misspelt_column_is_located_in_the_spec(tmp_path, trial):
    spec = load_spec(
        save(tmp_path, "data:\n  path: data.csv\n  derive:\n    a: agee / 2\nformula: y ~ a\n", "m.yaml")
    )
    with pytest.raises(InputError, match=r"(?s)line 4, data.derive.a: There is no column 'agee'.*'age'"):
        prepare(spec, needed_by(spec), EncoderState())


def test_a_grid_takes_derived_columns_with_it(fitted):
    dataset, learned = fitted
    assert source_columns(dataset.spec, ["age2", "half", "y"]) == ("age", "sync", "y")
    grid = pd.DataFrame({"age": [41.0, 43.0], "sync": pd.Categorical(["Sync", "Async"])})
    assert rederive(dataset.spec, grid, learned).to_dict("list") == {
        **grid.to_dict("list"),
        "age_c": [1, 3],
        "age2": [1, 9],
        "half": [0.5, -0.5],
    }
    assert list(rederive(dataset.spec, grid.assign(age_c=5.0), learned, keep=["age_c"])["age2"]) == [25, 25]
    pd.testing.assert_frame_equal(rederive(dataset.spec, dataset.frame, learned), dataset.frame)


def test_a_replaced_column_is_transformed_once(tmp_path, trial):
    learned = EncoderState()
    dataset = read(trial, "y ~ age + twice", learned, derive={"age": "age / 10", "twice": "2 * age"})
    assert dataset.frame[["age", "twice"]].to_dict("list") == {"age": [1, 2, 7], "twice": [2, 4, 14]}
    pd.testing.assert_frame_equal(rederive(dataset.spec, dataset.frame, learned), dataset.frame)
    new = prepare_new(dataset.spec, save(tmp_path, "age\n50\n", "new.csv"), {"twice": None}, learned)
    assert list(new.frame["twice"]) == [10]


@pytest.mark.parametrize("content", ["age,sync\n12,1\n", "age,sync\n12,Sync\n", "age_c,sync\n-28,1\n"])
def test_one_new_row_is_derived_as_the_fitted_ones_were(tmp_path, fitted, content):
    dataset, learned = fitted
    needed = dict.fromkeys(["age2", "half", "sync"], dataset.spec.where("formula"))
    new = prepare_new(dataset.spec, save(tmp_path, content, "new.csv"), needed, learned)
    assert new.frame[list(needed)].to_dict("list") == {"age2": [784], "half": [0.5], "sync": ["Sync"]}


def test_new_columns_keep_their_fitted_types(tmp_path):
    learned = EncoderState()
    spec = read(save(tmp_path, "y,x,id\n1,1,01\n2,2,1\n"), "y ~ x + (1 | id)", learned).spec
    needed = dict.fromkeys(["x", "id"], spec.where("formula"))
    assert list(prepare_new(spec, save(tmp_path, "x,id\n3,1\n", "new.csv"), needed, learned).frame["id"]) == [
        "1"
    ]
    with pytest.raises(InputError, match="'high' is not a number"):
        prepare_new(spec, save(tmp_path, "x,id\nhigh,1\n", "new.csv"), needed, learned)


def test_other_columns_come_on_the_same_rows(trial, fitted):
    dataset = pickle.loads(pickle.dumps(fitted[0]))
    assert dataset.column("site").to_dict() == {3: "b", 5: "c"}
    assert list(dataset.take([1]).column("arm").cat.categories) == ["placebo"]
    assert dataset.written().loc[5].to_dict() == {
        "y": "4",
        "age": "70",
        "arm": "placebo",
        "sync": "1",
        "site": "c",
    }
    trial.write_text("Title\n" + TRIAL)
    with pytest.raises(InputError, match="has changed"):
        dataset.column("site")


def test_imputed_copies_share_their_centres(tmp_path):
    paths = [save(tmp_path, f"y,x\n1,0\n2,{x}\n", f"copy{x}.csv") for x in (2, 4)]
    spec = spec_from_mapping({"data": {"path": paths, "derive": {"c": "center(x)"}}, "formula": "y ~ c"})
    learned = EncoderState()
    frames = [prepare(spec, needed_by(spec), learned, copy=copy).frame for copy in (0, 1)]
    assert [list(frame["c"]) for frame in frames] == [[-1, 1], [-1, 3]]


def test_t_and_f_are_logicals_unless_they_are_columns(tmp_path):
    learned = EncoderState()
    path = save(tmp_path, "y,ok,F\n1,TRUE,5\n2,FALSE,6\n")
    dataset = read(path, "y ~ z", learned, filter="ok == T", derive={"z": "ifelse(ok == T, F, 0)"})
    assert list(dataset.frame["z"]) == [5]
    assert list(rederive(dataset.spec, dataset.frame.assign(F=7.0), learned)["z"]) == [7]
