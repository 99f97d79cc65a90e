"""Making the checks: one pass over a response's replicates serves them all."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from math import ceil
from typing import Any

import numpy as np

from bglm_cli.analysis.finding import Row
from bglm_cli.analysis.ppcheck.loo_pit import loo_pit, uniformity
from bglm_cli.analysis.ppcheck.panels import pit_panels, probe_panels
from bglm_cli.analysis.ppcheck.plan import DRAWN, Check
from bglm_cli.analysis.ppcheck.probes import Probe
from bglm_cli.analysis.ppcheck.replicates import Sample, batches, make_sample
from bglm_cli.arrays import Array
from bglm_cli.posterior.fit import Fit

CELL_BUDGET, FEWEST_REPLICATES = 20_000_000, 200  # by default, large data get fewer replicates than draws
Progress = Callable[[str, int, int], None]


@dataclass(frozen=True, eq=False)
class Result:
    check: Check
    rows: list[Row]
    panels: list[Callable[[], list[dict[str, Any]]]]  # for each group
    sample: Sample


def run_checks(copies: Sequence[Fit], checks: Sequence[Check], progress: Progress) -> list[Result]:
    results: dict[Check, Result] = {}
    for number, submodel in enumerate(copies[0].model.submodels):
        if own := [check for check in checks if check.submodel.name == submodel.name]:
            samples = [make_sample(fit, submodel.name) for fit in copies]
            results |= {result.check: result for result in _run(samples, own, number, progress)}
    return [results[check] for check in checks]


def _run(
    samples: Sequence[Sample], checks: Sequence[Check], stream: int, progress: Progress
) -> Iterator[Result]:
    first, seed = samples[0], samples[0].fit.seed
    probes = {
        check: [
            Probe(check, level, members, _quota(check, samples)) for level, members in _groups(check, samples)
        ]
        for check in checks
        if check.spec.kind != "loo_pit"
    }
    watching = [probe for own in probes.values() for probe in own]
    count = max((probe.quota for probe in watching), default=0)
    for copy, sample in enumerate(samples):
        for batch in batches(sample, count, np.random.default_rng([seed, 11, stream, copy])):
            for probe in watching:
                probe.add(batch)
            progress("Replicating", copy * count + batch.done + len(batch.replicated), len(samples) * count)
    for check, own in probes.items():
        rows = [{"level": p.level, **row, "replicates": p.count} for p in own for row in p.numbers()]
        yield Result(check, rows, [partial(probe_panels, probe) for probe in own], first)
    pit = cache(lambda: loo_pit(first, np.random.default_rng([seed, 12, stream])))
    for check in (check for check in checks if check not in probes):
        groups = {level: members[first] for level, members in _groups(check, samples)}
        rows = [
            {"level": level, **uniformity(pit().values[own], check.spec.interval)}
            | {"replicates": len(first.fit.state), "high_pareto_k": int(pit().unreliable[own].sum())}
            for level, own in groups.items()
        ]
        yield Result(
            check,
            rows,
            [partial(pit_panels, check.title(level), pit().values[own]) for level, own in groups.items()],
            first,
        )


def _quota(check: Check, samples: Sequence[Sample]) -> int:
    """A gate gets enough replicates to resolve its threshold."""
    spec = check.spec
    wanted = max(CELL_BUDGET // len(samples[0].positions), FEWEST_REPLICATES, ceil(10 / (spec.min_tail or 1)))
    if spec.ndraws:
        wanted = max(wanted, spec.ndraws) if spec.kind in DRAWN else spec.ndraws
    return min(ceil(wanted / len(samples)), len(samples[0].fit.state))


def _groups(check: Check, samples: Sequence[Sample]) -> list[tuple[str | None, dict[Sample, Array | slice]]]:
    if not check.spec.group:
        return [(None, dict.fromkeys(samples, slice(None)))]
    groups: dict[str | None, dict[Sample, Array | slice]] = {}
    for sample in samples:
        levels = check.groups(sample.fit.model)
        codes = levels.cat.codes.to_numpy()[sample.positions]
        for code, level in enumerate(levels.cat.categories):
            if len(members := np.flatnonzero(codes == code)):
                groups.setdefault(level, {})[sample] = members
    return list(groups.items())
