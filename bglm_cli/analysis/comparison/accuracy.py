"""R2 and RMSE of each numeric response, within the sample and on rows held out."""

import numpy as np

from bglm_cli.analysis.comparison.scored import Scored, standard_error
from bglm_cli.analysis.comparison.scores import numeric_responses, prediction_key
from bglm_cli.analysis.finding import Row
from bglm_cli.analysis.summary.r_squared import bayes_r2


def accuracy_of(scored: Scored, index: int) -> list[Row]:
    contender, scores, method = scored.contenders[index], scored.scores[index], scored.method
    rows = []
    for submodel in numeric_responses(contender.model):
        place = contender.model.submodels.index(submodel)
        shares = [bayes_r2(fit.model, fit.state, fit.model.submodels[place]) for fit in contender.fits]
        known = [share for share in shares if share is not None]
        row: Row = {"response": submodel.name, "r2_bayes": float(np.mean(known)) if known else None}
        if (key := prediction_key(submodel)) in scores:
            positions = scored.positions(contender)
            y = np.mean(
                [model.rows.outcomes[submodel.name].y[positions] for model in contender.models], axis=0
            )
            errors = y - scores[key]
            with np.errstate(all="ignore"):
                missed, whole = (errors - errors.mean()) ** 2, (y - y.mean()) ** 2
                share = missed.sum() / whole.sum()
                error = standard_error(np.bincount(scored.units, missed - share * whole)) / whole.sum()
            row |= {f"r2_{method}": float(1 - share), f"se_r2_{method}": float(error)}
            row[f"rmse_{method}"] = float(np.sqrt(np.mean(errors**2)))
        rows.append(row)
    return rows
