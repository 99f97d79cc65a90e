"""The finding of power-scaling: which parameters are sensitive, and to which prior."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from bglm_cli.analysis.finding import Figure, Finding, Row, Table, columns_of
from bglm_cli.analysis.sensitivity import power
from bglm_cli.analysis.sensitivity.choice import prior_blocks
from bglm_cli.arrays import Array
from bglm_cli.errors import listing
from bglm_cli.posterior.fit import Fit

POWERS = (0.5, 0.8, 1.25, 2.0)
_MOST_PANELS = 12
_HEADINGS = {"name": "Parameter", "prior": "Prior", "likelihood": "Likelihood", "diagnosis": "Diagnosis"}
_ADVICE = {
    "prior-data conflict": "Prior and data pull {} in different directions",
    "strong prior, weak likelihood": "The data say little of {}, so the prior decides",
}
_CAPTION = (
    "How each posterior mean moves, in posterior SDs, when the prior or the likelihood is given more or less "
    "weight. A flat line for the prior means that it hardly matters. Unreliable points are left out."
)


def varying_names(fit: Fit) -> list[str]:
    return [
        name
        for name, each in fit.quantities.items()
        if each.kind not in ("imputed", "centered") and not fit.is_constant(name)
    ]


def power_scaling(fit: Fit, copies: Sequence[Fit]) -> Finding:
    """`copies` are the fit's imputed copies, or the fit alone."""
    names, blocks = varying_names(fit), prior_blocks(fit.model)
    draws = fit.draws(names).reshape(len(names), len(fit.state))
    by_block = power.log_priors(fit.model, fit.state.values, blocks)
    whole = {
        "prior": sum(by_block.values(), np.zeros(len(fit.state))),
        "likelihood": np.concatenate([power.log_likelihood(copy) for copy in copies]),
    }

    def measure(component: Array) -> tuple[list[float | None], float]:
        near = [power.reweight(component, each, len(copies)) for each in power.NEAR_POWERS]
        is_sound = all(each.is_sound for each in near)
        found = power.sensitivities(draws, near).tolist() if is_sound else [None] * len(names)
        return found, max(each.pareto_k for each in near)

    measured = {label: measure(component) for label, component in whole.items()}
    of_blocks = {label: measure(component)[0] for label, component in by_block.items()}
    rows = [
        _row(
            name,
            measured["prior"][0][i],
            measured["likelihood"][0][i],
            {k: v[i] for k, v in of_blocks.items()},
        )
        for i, name in enumerate(names)
    ]
    shifts = list(_shifts(names, draws, whole, len(copies)))
    columns = columns_of({key: cell for key, cell in row.items() if key != "by_prior"} for row in rows)
    headings = _HEADINGS | ({"main_prior": "Mostly from"} if any(row["main_prior"] for row in rows) else {})
    pareto_k = {label: k for label, (_, k) in measured.items()}
    return Finding(
        "sensitivity",
        "Prior sensitivity",
        {"threshold": power.THRESHOLD, "pareto_k": pareto_k, "parameters": rows, "powers": shifts},
        (
            Table("sensitivity", "Power-scaling", columns, headings),
            Table("sensitivity_powers", "", columns_of(shifts)),
        ),
        facts=(
            ("Priors scaled", listing(blocks) or "none"),
            ("Pareto k", ", ".join(f"{label} {k:.2f}" for label, k in pareto_k.items())),
        ),
        notes=tuple(_notes(fit)),
        warnings=tuple(_warnings(rows)),
        figures=partial(_figures, rows, shifts),
    )


def _row(
    name: str, prior: float | None, likelihood: float | None, by_prior: Mapping[str, float | None]
) -> Row:
    verdict = "unreliable" if prior is None or likelihood is None else power.diagnosis(prior, likelihood)
    main = max(by_prior, key=lambda label: by_prior[label] or 0) if verdict in _ADVICE else None
    row = {"name": name, "prior": prior, "likelihood": likelihood, "diagnosis": verdict, "main_prior": main}
    return row | {"by_prior": by_prior}


def _shifts(
    names: Sequence[str], draws: Array, components: Mapping[str, Array], copies: int
) -> Iterator[Row]:
    """Means and SDs at larger powers, withheld where the weights are unreliable."""
    means, sds = draws.mean(axis=1), draws.std(axis=1)
    centred = draws - means[:, None]
    for label, component in components.items():
        for exponent in POWERS:
            scaled = power.reweight(component, exponent, copies)
            moved = centred @ scaled.weights
            spread = np.sqrt(np.maximum(centred**2 @ scaled.weights - moved**2, 0))
            for i, name in enumerate(names):
                found = {"mean": means[i] + moved[i], "sd": spread[i], "shift": moved[i] / sds[i]}
                row = {"name": name, "component": label, "power": exponent, "pareto_k": scaled.pareto_k}
                yield row | {key: float(value) if scaled.is_sound else None for key, value in found.items()}


def _notes(fit: Fit) -> Iterator[str]:
    yield (
        f"Each figure is how far a posterior moves when a component's weight changes. {power.THRESHOLD} or "
        "more is notable."
    )
    if flat := fit.model.prior.flat:
        yield (
            f"A flat prior is the same at any power, so that of {listing(p.name for p in flat)} is not "
            "tested."
        )
    if fit.model.spec.hypotheses:
        yield "A Bayes factor can depend on a prior that leaves the posterior alone. Add --refit to see both."


def _warnings(rows: Sequence[Row]) -> Iterator[str]:
    for verdict, advice in _ADVICE.items():
        if found := [row for row in rows if row["diagnosis"] == verdict]:
            priors = listing(dict.fromkeys(row["main_prior"] for row in found))
            yield (
                f"{advice.format(listing(row['name'] for row in found))}. See that you mean the prior of "
                f"{priors}."
            )
    if any(row["diagnosis"] == "unreliable" for row in rows):
        yield "Power-scaling is unreliable here, as its Pareto k shows. Add --refit, or draw more."


def _figures(rows: Sequence[Row], shifts: Sequence[Row]) -> Iterator[Figure]:
    most = {row["name"] for row in sorted(rows, key=lambda row: -(row["prior"] or 0))[:_MOST_PANELS]}
    if most:
        data = {"shifts": [row for row in shifts if row["name"] in most], "caption": _CAPTION}
        title = "Power-scaling" + f": the {len(most)} parameters most sensitive to the prior" * (
            len(rows) > len(most)
        )
        yield Figure("sensitivity_power", "power_scaling", title, data)
