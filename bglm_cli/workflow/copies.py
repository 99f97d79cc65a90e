"""A fit split by imputed copy, for analyses that set draws against the rows they were fitted to."""

from bglm_cli.model.build import build_model
from bglm_cli.posterior.fit import Fit
from bglm_cli.workflow.job import Job


def copy_fits(job: Job) -> list[Fit]:
    fit = job.fit
    if fit.n_imputations == 1:
        return [fit]
    others = [build_model(fit.model.spec, dataset, fit.model.memory) for dataset in job.loaded.datasets[1:]]
    return [fit.imputation(copy, model) for copy, model in enumerate([fit.model, *others])]
