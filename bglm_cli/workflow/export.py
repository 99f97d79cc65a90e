"""The step of `bglm export`."""

from collections.abc import Callable, Sequence
from pathlib import Path

from bglm_cli.analysis.export import draw_tables, netcdf_variables, pointwise_bytes
from bglm_cli.analysis.finding import Finding, Table, columns_of
from bglm_cli.report.draw_files import stream_csv, stream_netcdf, stream_parquet
from bglm_cli.report.formats import arrow_table
from bglm_cli.store.files import result_file
from bglm_cli.workflow.copies import fits_of_copies
from bglm_cli.workflow.job import Job

LARGEST_UNASKED = 10**9  # bytes
WRITERS: dict[str, tuple[str, Callable[[Job, Path], None]]] = {
    "csv": ("draws.csv", lambda job, path: stream_csv(map(arrow_table, draw_tables(job.fit)), path)),
    "parquet": ("draws.parquet", lambda job, path: stream_parquet(draw_tables(job.fit), path)),
    "netcdf": (
        "draws.nc",
        lambda job, path: stream_netcdf(netcdf_variables(job.fit, fits_of_copies(job)), path),
    ),
}


def step(job: Job, formats: Sequence[str] = ()) -> Finding:
    fit, chosen, notes, files = job.fit, list(dict.fromkeys(formats or WRITERS)), [], []
    if not formats and (size := pointwise_bytes(fit)) > LARGEST_UNASKED:
        chosen.remove("netcdf")
        notes.append(f"draws.nc would take {size / 1e9:.1f} GB. Ask for it with --format netcdf.")
    for name in chosen:
        file, write = WRITERS[name]
        with result_file(job.folder, file) as path:
            write(job, path)
        files.append({"format": name, "file": file, "bytes": (job.folder / file).stat().st_size})
    if fit.n_imputations > 1:
        each = fit.n_chains // fit.n_imputations
        notes.append(
            f"Each {each} chains belong to one imputed copy, so R-hat over all of them means nothing."
        )
    count = len(fit.names) + len(fit.effect_names)
    return Finding(
        "export",
        "Draws from the prior" if fit.prior_only else "Draws from the posterior",
        {"chains": fit.n_chains, "draws": fit.n_draws, "parameters": count, "files": files},
        (Table("", "Files", columns_of(files)),),
        (("Draws", f"{fit.n_chains} chains of {fit.n_draws:,}, of {count:,} parameters"),),
        tuple(notes),
    )
