"""A job's model and fit for each imputed copy of its data. Most jobs have just one."""

from bglm_cli.model.build import build_model
from bglm_cli.model.model import Model
from bglm_cli.posterior.fit import Fit, Refit
from bglm_cli.workflow.job import Job


def models_of_copies(job: Job) -> list[Model]:
    first = job.model
    return [first, *(build_model(first.spec, dataset, first.learned) for dataset in job.loaded.datasets[1:])]


def fits_of_copies(job: Job) -> list[Fit]:
    fit = job.fit
    if fit.n_imputations == 1:
        return [fit]
    return [fit.imputation(copy, model) for copy, model in enumerate(models_of_copies(job))]


def refit_of(job: Job, stage: str) -> Refit:
    """Samples a variant of one copy's model with the fit's own settings. Nothing is saved."""

    def refit(model: Model, number: int) -> Fit:
        from bglm_cli.fitting.fit import refitter

        return refitter(job.fit, job.resources(stage))(model, number)

    return refit
