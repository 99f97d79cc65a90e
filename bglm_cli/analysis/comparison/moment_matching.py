"""Mending high Pareto k by moment matching (Paananen, Piironen, Bürkner and Vehtari, 2021).

A row's leave-one-out density is the ratio of two integrals over the sampler's z: of the posterior with the
row, and of that without it. Affine steps move the draws towards the second, and the split proposal, half
moved and half not, covers both. Effects that the program integrates out stay integrated out.

Three things differ from the paper, so that noise in many dimensions cannot pass for a match. Each step
tempers its weights, it moves only the coordinates whose moments clearly differ, and the draws that the
estimate moves are not those that the steps were fitted to.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp, softmax

from bglm_cli.analysis.comparison.folds import restricted_to
from bglm_cli.analysis.comparison.matching import ComparedModel, complete_rows, has_several_modes
from bglm_cli.analysis.comparison.scores import Scores, numeric_responses, over_imputations, prediction_key
from bglm_cli.arrays import Array
from bglm_cli.engine.stages import stage
from bglm_cli.errors import InputError
from bglm_cli.model.model import Model
from bglm_cli.model.propriety import check_propriety
from bglm_cli.model.series import Given
from bglm_cli.posterior.fit import Fit
from bglm_cli.posterior.importance import pareto_k_limit, smooth_ratios
from bglm_cli.posterior.prediction import Block, leave_one_out_given, row_blocks, spaced_draws
from bglm_cli.program.modes import misses_a_mode
from bglm_cli.program.program import Program
from bglm_cli.terms.parameters import State

_FITTING_DRAWS, _MOST_STEPS = 1000, 40
_TEMPERED, _MATCHED = 0.3, 0.7  # effective shares of the draws: that a step keeps, and that ends the steps
_CLEAR, _MOST_MOVED = 4.0, 25  # standard errors by which a moment must differ; coordinates in one step
_FEWEST_EFFECTIVE = 200  # draws behind a mended score, whose Monte Carlo error is then about 0.07 at most
_MOST_ROWS, _MOST_WORK = 50, 1e9  # for each model; work is in the units of `Program.work`
_NEGLIGIBLE = 1e-9  # a draw's weight
_STREAM = 8


@dataclass(frozen=True, eq=False)
class Step:
    """An affine map of some coordinates: x -> (x - old_mean) matrix + new_mean."""

    moved: Array  # (m,) indices
    old_mean: Array
    new_mean: Array
    matrix: Array  # (m, m) triangular

    def __call__(self, points: Array) -> Array:
        points = points.copy()
        points[:, self.moved] = (points[:, self.moved] - self.old_mean) @ self.matrix + self.new_mean
        return points

    @property
    def inverse(self) -> "Step":
        """The step back."""
        return Step(self.moved, self.new_mean, self.old_mean, np.linalg.inv(self.matrix))


@stage("Matching moments")
def mend_scores(compared: ComparedModel, positions: Array, each: Sequence[Scores], cores: int) -> Array:
    """Mend each imputed copy's scores of the rows at `positions`, in place. Returns which rows were tried.

    The highest k come first, as far as a bound on the work allows. The bound reads no clock.
    """
    pareto_k, limit = over_imputations(each)["pareto_k"], pareto_k_limit(len(compared.fits[0].state))
    is_tried = np.zeros(len(positions), dtype=bool)
    # Leaving a row out can move mass between modes, which no affine map of one mode's draws would find.
    if compared.has_several_modes or compared.fits[0].approximations:  # the latter keep no z to move
        return is_tried
    worst_first = np.argsort(-pareto_k, kind="stable")[: (pareto_k > limit).sum()]
    is_tried[worst_first[: _affordable_rows(compared.fits)]] = True
    for model, fit, scores in zip(compared.models, compared.fits, each, strict=True):
        places = np.flatnonzero(is_tried & (scores["pareto_k"] > limit))
        if not len(places):
            continue
        posterior = Posterior.of(model, fit, compared.shared, compared.given)
        with ThreadPoolExecutor(cores) as pool:
            for place, mended in zip(places, pool.map(posterior.score, positions[places]), strict=True):
                for key, value in mended.items():
                    scores[key][place] = value
    return is_tried


def mended_rows(
    copies: Sequence[Fit], pareto_k: Array
) -> Iterator[tuple[int, float, list[tuple[Block, Array]]]]:
    """Each fitted row whose high k can be mended, with its new k.

    For each imputed copy there is a block of that row, and the (1, S) weights that leave it out. A row with
    a value under mi() is never mended: without the row, that value has no posterior to predict from.
    """
    pareto_k = np.where(complete_rows(copies[0].model, np.arange(len(pareto_k))), pareto_k, 0)
    count = int((pareto_k > pareto_k_limit(len(copies[0].state))).sum())
    if not (count and copies[0].runs) or has_several_modes(copies):
        return
    given = leave_one_out_given(copies[0].model)
    posteriors = [Posterior.of(fit.model, fit, np.arange(len(pareto_k)), given) for fit in copies]
    for position in np.argsort(-pareto_k, kind="stable")[: min(count, _affordable_rows(copies))].tolist():
        weighted, ks = [], []
        for fit, posterior in zip(copies, posteriors, strict=True):
            if not (found := posterior.leave_out(position)):
                break
            states = [state for _, state in found.states(fit.seed)]
            state = State(np.vstack([s.values for s in states]), np.vstack([s.effects for s in states]))
            (block,) = row_blocks(fit.model, state, positions=np.array([position]), given=given)
            weighted.append((block, found.weights[None] / found.weights.sum()))
            ks.append(found.pareto_k)
        else:
            yield position, max(ks), weighted


def _affordable_rows(fits: Sequence[Fit]) -> int:
    """A row takes about ten steps, three passes over all the draws, a new program and a search for modes."""
    fit, draws = fits[0], len(fits[0].state)
    densities = (10 * _FITTING_DRAWS + 3 * draws) * fit.program.work + draws * fit.program.drawing_work
    return min(_MOST_ROWS, int(_MOST_WORK / len(fits) / (densities + 100 * len(fit.model.rows))))


@dataclass(frozen=True, eq=False)
class LeftOut:
    """Weighted points from the posterior without one row, and that row's score."""

    program: Program
    points: Array
    weights: Array
    elpd: float
    pareto_k: float

    def states(self, seed: int) -> Iterator[tuple[slice, State]]:
        """The parameters at the points, a batch at a time. Integrated effects are drawn without the row."""
        return self.program.states(self.points, np.random.default_rng([seed, _STREAM]))


@dataclass(frozen=True, eq=False)
class Posterior:
    """The draws of a fit with one mode, to one copy of the data."""

    model: Model
    fit: Fit
    fitted: Array  # positions among the model's rows
    z: Array  # (S, D)
    log_density: Array  # (S,)
    given: Given = "others"

    @classmethod
    def of(cls, model: Model, fit: Fit, fitted: Array, given: Given) -> "Posterior":
        """That of a fit to the model's rows at `fitted`."""
        z = np.asarray(fit.runs[0].z, dtype=float).reshape(len(fit.state), -1)
        return cls(model, fit, fitted, z, fit.program.log_density(z), given)

    def score(self, position: int) -> dict[str, float]:
        """One row's leave-one-out scores and their Pareto k; nothing if they cannot be trusted."""
        if not (found := self.leave_out(position)):
            return {}
        row, responses = np.array([position]), numeric_responses(self.model)
        means = dict.fromkeys(map(prediction_key, responses), 0.0)
        for span, state in found.states(self.fit.seed):
            (block,) = row_blocks(self.model, state, positions=row, given=self.given)
            for submodel in responses:
                with np.errstate(all="ignore"):
                    means[prediction_key(submodel)] += float(
                        found.weights[span] @ block.predicted(submodel)[:, 0]
                    )
        return {"elpd": found.elpd, "pareto_k": found.pareto_k} | means

    def leave_out(self, position: int) -> LeftOut | None:
        """The posterior without one row; None if it cannot be trusted."""
        others = self._without(position)
        try:
            check_propriety(others)
            without = self.fit.runs[0].program(others)
            with np.errstate(all="ignore"):
                return self._split_estimate(without, self._match(without))
        except (InputError, np.linalg.LinAlgError):  # the other rows leave no posterior, or the draws do not
            return None

    def _without(self, position: int) -> Model:
        """A row that is predicted from the earlier ones loses its own term, and still informs the later."""
        if self.given == "others" or self.model.rows.series is None:
            return restricted_to(self.model, self.fitted[self.fitted != position])
        model, is_kept = restricted_to(self.model, self.fitted), np.sort(self.fitted) != position
        outcomes = {
            name: replace(own, weights=is_kept * (1.0 if own.weights is None else own.weights))
            for name, own in model.rows.outcomes.items()
        }
        return replace(model, subset=replace(model.rows, outcomes=outcomes))

    def _match(self, without: Program) -> list[Step]:
        """The steps, fitted to even draws, up to the one that left their weights most alike."""
        chosen = 2 * spaced_draws(len(self.z) // 2, _FITTING_DRAWS)
        points, steps = self.z[chosen], list[Step]()
        shares: list[float] = []
        while True:
            log_ratios = without.log_density(points) - self.log_density[chosen]
            shares.append(_effective_share(log_ratios))
            has_stalled = len(shares) > 2 and max(shares[:-2]) > max(_TEMPERED, max(shares[-2:]) - 0.02)
            if shares[-1] > _MATCHED or has_stalled or len(steps) == _MOST_STEPS:
                break
            if not (step := _matching_step(points, _tempered(log_ratios))):
                break
            points = step(points)
            steps.append(step)
        return steps[: np.argmax(shares)]

    def _split_estimate(self, without: Program, steps: Sequence[Step]) -> LeftOut | None:
        """Odd draws are moved by T, so the proposal is p(x) + p(T^-1 x) / |T|, up to a constant."""
        ahead, behind, density = self.z[1::2], self.z[::2], self.fit.program.log_density
        for step, back in zip(steps, reversed(steps), strict=True):
            ahead, behind = step(ahead), back.inverse(behind)
        points = np.vstack([ahead, self.z[::2]])
        whole = np.concatenate([density(ahead), self.log_density[::2]])
        moved = np.concatenate([self.log_density[1::2], density(behind)])
        proposal = np.logaddexp(whole, moved - sum(np.log(np.diag(step.matrix)).sum() for step in steps))
        smoothed = smooth_ratios(without.log_density(points) - proposal)
        pareto_k, weights = float(smoothed.pareto_k[0]), smoothed.weights[0]
        if not (pareto_k <= pareto_k_limit(len(points)) and smoothed.effective_draws[0] >= _FEWEST_EFFECTIVE):
            return None
        # The ratios of the posterior with the row are at most 1, and need no smoothing.
        elpd = logsumexp(whole - proposal) - np.log(len(points)) - smoothed.log_mean[0]
        counts = weights > _NEGLIGIBLE
        found = LeftOut(without, points[counts], weights[counts], float(elpd), pareto_k)
        # No k can tell of a mode that the draws never came near.
        values = np.vstack([state.values for _, state in found.states(self.fit.seed)])
        return None if misses_a_mode(without.model, values) else found


def _effective_share(log_ratios: Array) -> float:
    return float(np.nan_to_num(1 / (len(log_ratios) * (softmax(log_ratios) ** 2).sum())))


def _tempered(log_ratios: Array) -> Array:
    """Weights in proportion to a power of the ratios, about the highest that leaves enough draws in play."""
    power = 1.0
    while _effective_share(power * log_ratios) < _TEMPERED and power > 1e-12:
        power *= 0.8
    return softmax(power * log_ratios)


def _matching_step(points: Array, weights: Array) -> Step | None:
    """Gives the points their weighted mean and covariance, in the coordinates where that is no noise."""
    standard, excess = (points - points.mean(axis=0)) / points.std(axis=0), weights - 1 / len(weights)
    shifts = np.maximum(np.abs(excess @ standard), np.abs(excess @ standard**2) / np.sqrt(2))
    clarity = shifts / np.linalg.norm(excess)
    if not (clarity > _CLEAR).any():
        return None
    # A coordinate may keep its own moments, and change only its covariance with one that moves.
    leaders = np.argsort(-clarity)[: min(_MOST_MOVED, (clarity > _CLEAR).sum())]
    products = excess[:, None] * standard[:, leaders]
    clarity = np.maximum(
        clarity, np.abs(standard.T @ products / np.linalg.norm(products, axis=0)).max(axis=1)
    )
    count = len(clarity) if len(clarity) <= _MOST_MOVED // 2 else min(_MOST_MOVED, (clarity > _CLEAR).sum())
    moved = np.sort(np.argsort(-clarity)[:count])
    own = points[:, moved]
    old, new = (np.linalg.cholesky(np.atleast_2d(np.cov(own.T, aweights=w, ddof=0))) for w in (None, weights))
    return Step(moved, own.mean(axis=0), weights @ own, np.linalg.solve(old.T, new.T))
