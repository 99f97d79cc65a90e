"""Use each dependency once, through an installed bglm. It needs openpyxl and Polars."""

import errno
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import rdata
import submitit

import bglm_cli as bglm
from bglm_cli.engine.locks import exclusive

CHECKOUT = Path(__file__).resolve().parent.parent
FORMULA = "Reaction ~ Days + (Days | Subject)"


def command_line() -> None:
    """Fit with plots, report and export. Nothing may hang, and no library may warn."""
    Path("m.yaml").write_text(f"data: sleepstudy.csv\nformula: {FORMULA}\nhypotheses: [Days > 0]\n")
    for words in "fit --plot-format svg --plot-format pdf", "report", "export", "predict", "compare":
        command = [sys.executable, "-m", "bglm_cli", *words.split(), "m.yaml"]
        ran = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert ran.returncode == 0 and ".py:" not in ran.stderr, f"{words}\n{ran.stderr}"
    assert all(Path("results/m", name).stat().st_size for name in ("report.html", "plots/trace.pdf"))


def file_formats(frame: pd.DataFrame) -> None:
    """Each binary format gives the model the same data as the frame does."""
    writers = {
        "parquet": frame.to_parquet,
        "feather": frame.to_feather,
        "xlsx": lambda path: frame.to_excel(path, index=False),
        "sav": lambda path: pyreadstat.write_sav(frame, path),
        "dta": lambda path: pyreadstat.write_dta(frame, path),
        "xpt": lambda path: pyreadstat.write_xport(frame, path),
        "rds": lambda path: rdata.write_rds(path, frame),
        "rda": lambda path: rdata.write_rda(path, {"sleep": frame}),
        "json": lambda path: frame.to_json(path, orient="records"),
    }
    expected = bglm.Model(data=frame, formula=FORMULA).standata()
    for suffix, write in writers.items():
        with warnings.catch_warnings(action="ignore"):
            write(f"table.{suffix}")
        found = bglm.Model(data=f"table.{suffix}", formula=FORMULA).standata()
        for name, values in expected.items():
            np.testing.assert_allclose(found[name], values, err_msg=suffix)
    assert bglm.Model(
        data=CHECKOUT / "tests/reference/trial.rds", formula="sex ~ 1", family="bernoulli"
    ).priors()


def python_api(frame: pd.DataFrame) -> bglm.Fit:
    """A frame gives the command line's draws, and every result can be shown."""
    fit = bglm.fit(data=frame, formula=FORMULA)
    pd.testing.assert_frame_equal(fit.draws(), pd.read_parquet("results/m/draws.parquet"))
    text = pl.from_pandas(frame).with_columns(pl.col("Subject").cast(pl.String))
    results = fit.summary(), fit.effects(), fit.predict(text), fit.ppcheck(), fit.sensitivity(), fit.priors()
    for result in results:
        assert len(result.table) and result.plot().axes and repr(result) and result._repr_html_()
    assert bglm.load(fit.save("saved")).draws().equals(fit.draws())
    assert Path(bglm.__file__).with_name("py.typed").exists()
    return fit


def arviz_jobs(fit: bglm.Fit) -> None:
    """ArviZ loads without a warning or a file, reads both exports, and agrees with bglm."""
    from bglm_cli.analysis.arviz_adapter import chain_diagnostics

    with mock.patch.dict(os.environ, XDG_CACHE_HOME=str(Path("cache").absolute())):
        data = fit.to_arviz()
    assert not Path("cache/arviz").exists()
    import arviz

    ours = fit.summary().table.set_index("name").loc["b_Days"]
    assert np.isclose(chain_diagnostics({"b": data.posterior["b_Days"].values})["b"].rhat, ours["rhat"])
    with warnings.catch_warnings(action="ignore"):  # from here on they are ArviZ's own
        assert np.isclose(arviz.summary(data, round_to=6).loc["b_Days", "mean"], ours["mean"])
        loo = arviz.loo(data)
        elpd = loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo
        assert abs(elpd - bglm.compare(fit, moment_match=False).table["elpd_loo"][0]) < 1
        arviz.plot_trace(data, var_names=["b_Days"])
        arviz.plot_forest(data, var_names=["r_Subject"])
        arviz.plot_energy(data)
        read = arviz.from_netcdf("results/m/draws.nc")
    np.testing.assert_array_equal(read.log_likelihood["Reaction"], data.log_likelihood["Reaction"])


def clusters() -> None:
    """submitit finds its executors, and the cache's locks work on a disk without flock."""
    assert submitit.AutoExecutor("jobs", cluster="debug").submit(abs, -1).result() == 1
    with (
        mock.patch("fcntl.flock", side_effect=OSError(errno.ENOSYS, "Function not implemented")),
        mock.patch.dict(os.environ, BGLM_CACHE="locks"),
        warnings.catch_warnings(action="ignore"),
        exclusive(Path("program"), "a build"),
    ):
        assert list(Path("locks").rglob("program.lock"))


if __name__ == "__main__":
    warnings.simplefilter("error")
    for category in DeprecationWarning, ResourceWarning:  # as Python does: they are not for users
        warnings.simplefilter("ignore", category)
    warnings.simplefilter("ignore", bglm.BglmWarning)
    warnings.simplefilter("error", bglm.CheckFailedWarning)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        sleep = pd.read_csv(shutil.copy(CHECKOUT / "sample_data/sleepstudy.csv", folder))
        command_line()
        file_formats(sleep)
        arviz_jobs(python_api(sleep))
        clusters()
    print("ok: the smoke test")
