"""The step of `bglm predict`."""

from dataclasses import replace

from bglm_cli.analysis.finding import Finding
from bglm_cli.analysis.predict.finding import Prediction
from bglm_cli.analysis.predict.request import Request, make_query
from bglm_cli.store.files import result_file
from bglm_cli.workflow.copies import fits_of_copies
from bglm_cli.workflow.job import Job

DRAWS_FILE = "predict_draws.csv"


def step(job: Job, request: Request | None = None) -> Finding:
    request, model = request or Request(), job.model
    query = make_query(model, request)
    copies = fits_of_copies(job)
    # A saved fit may encode rows by its own stored bases, and imputed copies have rows of their own.
    queries = [
        query if fit.model.encoder is model.encoder else make_query(fit.model, request) for fit in copies
    ]
    prediction = Prediction(copies, queries)
    finding = prediction.finding(job.options.progress)
    if not request.keep_draws:
        return finding
    from bglm_cli.report.draw_files import long_table, stream_csv

    with result_file(job.folder, DRAWS_FILE) as path:
        stream_csv((long_table(*parts) for parts in prediction.draw_tables()), path)
    return replace(finding, notes=(*finding.notes, f"The draws are in {DRAWS_FILE}."))
