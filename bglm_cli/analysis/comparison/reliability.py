"""When a predictive comparison should not be trusted, and what to do then."""

from collections.abc import Iterator, Sequence

from bglm_cli.analysis.comparison.scored import Scored
from bglm_cli.analysis.finding import Row
from bglm_cli.analysis.monte_carlo.psis import pareto_k_limit
from bglm_cli.errors import listing

_FEW_UNITS, _MANY_MODELS, _WAIC_LIMIT = 100, 10, 0.4


def troublesome_rows(scored: Scored, index: int) -> Row:
    contender, scores = scored.contenders[index], scored.scores[index]
    positions = scored.positions(contender)
    if scored.method == "waic":
        return {
            "high_variance_rows": contender.lines(positions[scores["lpd"] - scores["elpd"] > _WAIC_LIMIT])
        }
    if scored.method != "loo":
        return {}
    limit, pareto_k = pareto_k_limit(len(contender.fits[0].state)), scores["pareto_k"]
    is_exact = scores["refitted"] > 0
    return {
        "pareto_k_limit": limit,
        "pareto_k_max": float(pareto_k.max()),
        "high_pareto_k_rows": contender.lines(positions[(pareto_k > limit) & ~is_exact]),
        "refitted_rows": contender.lines(positions[is_exact]),
    }


def row_warnings(scored: Scored, rows: Sequence[Row]) -> Iterator[str]:
    for contender, row in zip(scored.contenders, rows, strict=True):
        dataset = contender.model.dataset
        lines = row.get("high_pareto_k_rows") or row.get("high_variance_rows") or []
        place = f"{dataset.source.name}, {dataset.frame.index.name or 'line'} {listing(map(str, lines))}"
        if lines and scored.method == "loo":
            yield (
                f"{contender.name}: Pareto k is above {row['pareto_k_limit']:.2f} for {len(lines):,} of "
                f"{len(scored.units):,} rows ({place}), so its ELPD may be too high. Check those rows for "
                "mistakes; "
                "then add --reloo to refit without each of them, or use --method kfold if they are many."
            )
        elif lines:
            yield (
                f"{contender.name}: WAIC is unreliable at {place} (p_waic above {_WAIC_LIMIT}). Use "
                "--method loo."
            )


def difference_warnings(scored: Scored) -> Iterator[str]:
    elpd, unit = scored.elpd, scored.unit_name
    if elpd.shape[1] == 1:
        return
    if len(elpd) < _FEW_UNITS:
        yield (
            f"With {len(elpd)} units left out, fewer than {_FEW_UNITS}, the SE of a difference tends to be "
            "too small."
        )
    if elpd.shape[1] > _MANY_MODELS:
        yield (
            f"The best of {elpd.shape[1]} models may lead by chance. Prefer the stacking weights to a winner."
        )
    gaps = elpd - elpd[:, [scored.best]]
    for contender, own in zip(scored.contenders, gaps.T, strict=True):
        squares = (own - own.mean()) ** 2
        if len(own) >= 10 and squares.max() > max(0.5 * squares.sum(), 1):
            line = contender.lines(scored.positions(contender)[scored.units == squares.argmax()])[0]
            yield (
                f"{contender.name}: one {unit} (at {contender.model.dataset.frame.index.name or 'line'} "
                f"{line}) makes "
                "up most of the SE of its difference, which is therefore unreliable."
            )
