"""Specs and tables from Python, and fits that go to a folder and back."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bglm_cli as bglm

pytestmark = pytest.mark.filterwarnings("ignore::bglm_cli.BglmWarning")
KEPT = Path(__file__).parents[1] / "store/kept_fits/format-1"


def table(seed=1):
    rng = np.random.default_rng(seed)
    x, arm = rng.normal(size=60), rng.choice(["a", "b"], 60)
    columns = {
        "y": 1 + 2 * x + (arm == "b") + rng.normal(size=60),
        "x": x,
        "arm": arm,
        "site": np.arange(60) % 3,
    }
    return pd.DataFrame(columns, index=np.arange(60)[::-1] * 2)


@pytest.fixture(scope="module")
def fit():
    return bglm.fit(data=table(), formula="y ~ x + arm")


def test_every_way_to_give_a_spec_and_its_data_is_the_same_fit(fit, project):
    frame, formula = table(), "y ~ x + arm"
    frame.to_parquet(project / "t.parquet")
    project.write("m.yaml", f"data: absent.csv\nformula: {formula}")
    fits = [
        bglm.fit({"data": frame, "formula": formula}),
        bglm.fit({"data": table(2), "formula": "y ~ 1"}, data=project / "t.parquet", formula=formula),
        bglm.fit(project / "m.yaml", data=frame),
        bglm.fit(data=pl.from_pandas(frame), formula=formula, seed=np.int64(1)),
        bglm.fit(data=frame.to_dict("list"), formula=[formula], sampler={"chains": 2}, chains=4),
        bglm.Model(
            data={"path": frame.rename(columns={"x": "u"}), "derive": {"x": "u"}}, formula=formula
        ).fit(),
    ]
    for other in fits:
        assert other.draws().equals(fit.draws())
    slope = np.linalg.lstsq(np.c_[np.ones(60), frame.x, frame.arm == "b"], frame.y)[0][1]
    assert fit.draws()["b_x"].mean() == pytest.approx(slope, abs=0.01)


def test_imputed_copies_are_pooled():
    copies = [table().assign(y=lambda t, shift=shift: t.y + shift * t.x) for shift in (0, 3)]
    fit = bglm.fit(data=copies, formula="y ~ x")
    by_copy = fit.draws().groupby(fit.draws()[".chain"] > 4)["b_x"].mean()
    assert fit.passed and by_copy[True] - by_copy[False] == pytest.approx(3, abs=0.05)
    assert len(fit.effects("x", at={"x": [0, 1]}).table) == 2 and len(fit.predict().table) == 60


def test_the_frame_is_neither_changed_nor_shared(fit):
    frame = table()
    own = bglm.fit(data=frame, formula="y ~ x + arm")
    pd.testing.assert_frame_equal(frame, table())
    predicted = own.predict(frame)
    frame.iloc[:, :2] = 0.0
    for made in own.draws(), own.summary().tables["summary"], predicted.table:
        made.loc[:, made.select_dtypes("float").columns] = 0.0
    assert own.draws().equals(fit.draws()) and own.summary().table.equals(fit.summary().table)
    assert own.predict().table.equals(fit.predict().table) and predicted.table.equals(fit.predict().table)


def test_predictions_line_up_with_the_frame_though_rows_are_dropped(fit):
    new = table().head(5).set_axis(list("vwxyz"))
    new.loc["w", "x"] = np.nan
    with pytest.warns(bglm.BglmWarning, match="1 incomplete row"):
        result = fit.predict(new, ndraws=100)
    pd.testing.assert_frame_equal(result.table[list(new)], new.dropna(), check_dtype=False)
    assert result.table["x"].dtype == float
    np.testing.assert_allclose(result.draws().groupby("row")["value"].mean(), result.table["mean"])
    assert list(fit.predict(pl.from_pandas(new)).table.index) == [0, 2, 3, 4]
    filtered = bglm.fit(data={"path": table(), "filter": "x > 0"}, formula="y ~ x").predict().table
    assert filtered["x"].equals(table().query("x > 0")["x"])


def test_polars_text_of_every_kind_can_be_predicted_and_saved(fit, project):
    frame = pl.from_pandas(table()).with_columns(
        kind=pl.col("arm").cast(pl.Categorical),
        rank=pl.col("arm").cast(pl.Enum(["b", "a"])),
        tags=pl.concat_list("arm", "arm"),
        pair=pl.struct("arm", "x"),
    )
    own = bglm.fit(data=frame, formula="y ~ x + rank")
    assert "b_ranka" in own.draws() or "b_rank.L" in own.draws()
    assert list(bglm.load(own.save(project / "p")).predict().table["kind"]) == list(frame["arm"])
    frame.write_ipc(project / "new.feather")
    assert list(fit.predict(project / "new.feather").table["mean"]) == list(fit.predict().table["mean"])


def test_comparison_names_its_fits_and_never_pairs_different_rows(fit):
    assert list(bglm.compare(fit, bglm.fit(data=table(), formula="y ~ x")).table["name"]) == [
        "y ~ x + arm",
        "y ~ x",
    ]
    assert list(bglm.compare(fit, fit, names=["a", "b"]).table["elpd_diff"]) == [0, 0]
    with pytest.raises(bglm.InputError, match="no rows in common"):
        bglm.compare(fit, bglm.fit(data=table(2), formula="y ~ x"))
    backwards = bglm.compare(fit, bglm.fit(data=table().iloc[::-1], formula="y ~ x + arm"))
    assert backwards.table["se_diff"].max() < 0.2


def test_a_saved_frame_opens_from_the_command_line_and_from_python(fit, project):
    assert fit.save(project / "kept") == project / "kept"
    shutil.move(project / "kept", project / "moved")
    assert project.bglm("predict", "moved", "--json").json == fit.predict().to_dict()
    project.bglm("ppcheck", "moved", "--stat", "mean", "--group", "site", "--no-plots")  # not in the model
    project.bglm("report", "moved", "--no-plots")
    loaded = bglm.load(project / "moved")
    loaded.save(project / "copy")
    for seed in 2, 3:  # the files that it came from are deleted
        bglm.fit(data=table(seed), formula="y ~ x").save(project / "moved")
    for again in loaded, bglm.load(project / "copy"):
        assert again.draws().equals(fit.draws())
        assert again.ppcheck(stat="sd", group="site").table.equals(fit.ppcheck(stat="sd", group="site").table)


def test_saved_draws_from_the_prior_open(project):
    prior = bglm.fit(data=table(), formula="y ~ x", priors={"b": "normal(0, 3)"}, prior=True)
    prior.save(project / "p")
    assert bglm.load(project / "p").draws().equals(prior.draws())
    assert prior.draws()["b_x"].std() == pytest.approx(3, rel=0.05)


def test_a_fit_of_format_1_loads_and_saves_without_a_change_to_its_folder(project):
    shutil.copytree(KEPT, project / "old")
    before = {path: path.stat().st_mtime_ns for path in project.path.rglob("*")}
    fit = bglm.load(project / "old/saved/model")
    summary = fit.summary().table
    assert len(fit.predict().table) and len(fit.effects().table)
    assert before == {path: path.stat().st_mtime_ns for path in project.path.rglob("*")}
    printed = project.bglm("fit", "old/saved/model", "--json", "--no-plots", status=None).json
    assert list(summary["mean"]) == [row["mean"] for row in printed["parameters"]]
    assert bglm.load(fit.save(project / "new")).draws().equals(fit.draws())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: bglm.fit(), "'data' is missing"),
        (lambda _: bglm.fit("y ~ x", data=table()), "formula="),
        (lambda _: bglm.fit(table(), formula="y ~ x"), "DataFrame is not a spec"),
        (lambda _: bglm.fit(data=table(), formula="y ~ x", famly="poisson"), "Did you mean 'family'"),
        (lambda _: bglm.fit(data=table(), formula="y ~ z"), "'z'"),
        (lambda _: bglm.fit(data=3, formula="y ~ x"), "cannot be read as a table"),
        (lambda _: bglm.fit(data=table(), formula="y ~ x", draws=0), "sampler.draws"),
        (lambda _: bglm.fit(data=table(), formula="y ~ x", cores=0), "cores"),
        (lambda _: bglm.fit(data=table(), formula="y ~ x", prior=True), "flat"),
        (lambda _: bglm.load("nowhere"), "no fit in nowhere"),
        (lambda fit: fit.predict(type="linaer"), "Did you mean 'linear'"),
        (lambda fit: fit.predict(type="new", dpar="sigma"), 'Use type="expected"'),
        (lambda fit: fit.predict(table().head(0)), "new data frame"),
        (lambda fit: fit.predict(ndraws=-1), "ndraws"),
        (lambda fit: fit.effects("arm", contrsat="pairwise"), "Did you mean 'contrast'"),
        (lambda fit: fit.summary(interval=95), "summary.interval"),
        (lambda fit: fit.ppcheck("dens"), "no type 'dens'"),
        (lambda fit: fit.hypothesis(), "everything=True"),
        (lambda fit: fit.sensitivity(scales=-1), "sensitivity.scales"),
        (lambda fit: fit.summary().plot("trcae"), "Did you mean 'trace'"),
        (lambda fit: bglm.compare([fit, fit]), "takes fits"),
        (lambda fit: bglm.compare(fit, method="lo"), "Did you mean 'loo'"),
    ],
)
def test_a_wrong_call_raises_bglms_error(fit, call, message):
    with pytest.raises(bglm.InputError, match=message):
        call(fit)


def test_labels_stay_text_in_a_notebook_and_a_terminal():
    frame = table().replace({"arm": {"b": "<script>\x1b[2J"}})
    fit = bglm.fit(data=frame, formula="y ~ arm", name="<b>")
    for shown in (
        fit,
        fit.effects("arm"),
        fit.predict(),
        bglm.Model(data=frame, formula="y ~ arm", name="<b>"),
    ):
        html = shown._repr_html_()
        assert (
            "&lt;" in html
            and "<script" not in html
            and "<b>" not in html
            and "\x1b" not in html + repr(shown)
        )
    json.dumps(fit.standata(sampled=True))


def test_arviz_gets_what_the_netcdf_file_holds(fit, project):
    data = fit.to_arviz()
    import arviz

    project.bglm("export", fit.save(project / "kept"), "--format", "netcdf")
    read = arviz.from_netcdf(project / "kept/draws.nc")
    for group in "posterior", "sample_stats", "log_likelihood", "posterior_predictive", "observed_data":
        assert data[group].equals(read[group]), group
    assert arviz.summary(data, round_to=9).loc["b_x", "mean"] == pytest.approx(fit.draws()["b_x"].mean())
    loo = arviz.loo(data)
    elpd = loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo
    assert elpd == pytest.approx(bglm.compare(fit).table["elpd_loo"][0], abs=0.05)
