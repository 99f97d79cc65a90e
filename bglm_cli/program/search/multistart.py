"""The local maxima of a surface, from rounds of starts that go on while they keep finding new ones."""

from dataclasses import dataclass, field

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.program.search.components import (
    Labelling,
    has_collapsed,
    mixtures,
    partition_starts,
    relabelled_starts,
)
from bglm_cli.program.search.starts import Starts, draw_starts, scan_starts, shape_starts
from bglm_cli.program.search.surface import Surface

NEGLIGIBLE = 10.0  # a log ratio of masses; generous, since Laplace's approximation can be far out

_MOST_STEPS = 80
_HELD_STEPS = 4
_USUAL_STEPS = 15
_CONVERGED = 0.005  # a gain in log density
_FIRST_WORK, _MOST_WORK = 4e6, 1.5e8  # in densities of a row, of which a second holds some 2e7
_FEWEST_STARTS, _FIRST_STARTS, _MOST_STARTS = 8, 64, 1024
_MIXTURE_STARTS = (6, 12, 24, 48)  # in each round, for each component after the first
_MOST_SCANS, _SCAN_DEPTH = 24, 100.0  # a fall in log density
_ALONG = np.array([0.03, 0.11, 0.29, 0.47, 0.71, 0.89, 0.97])[:, None]  # unevenly, for periodic formulas


@dataclass(eq=False)
class Maximum:
    """A local maximum, with the normal approximation there."""

    theta: Array
    log_density: float
    root: Array  # (P, d) of the covariance
    whiten: Array  # (d, P) its inverse
    log_volume: float
    hits: int = 1  # the starts that ended here
    labelling: Labelling | None = None  # of any mixtures

    @property
    def log_mass(self) -> float:
        """By Laplace's approximation, up to a constant."""
        return self.log_density + self.log_volume

    @property
    def sds(self) -> Array:
        """(P,) in theta."""
        return np.linalg.norm(self.root, axis=1)

    def distance(self, theta: Array) -> Array:
        """Squared, in SDs."""
        return (((theta - self.theta) @ self.whiten.T) ** 2).sum(axis=-1)


@dataclass(eq=False)
class Multistart:
    """A search in progress; `maxima` are heaviest first."""

    surface: Surface
    maxima: list[Maximum] = field(default_factory=list)

    def run(self, seeds: Array, is_rugged: bool) -> bool:
        """Search from these (S, P) points and from drawn ones. True if no mode is likely to be missing.

        The share of starts that ended at a maximum of their own estimates the chance that another start
        finds a new one (Good 1953). A surface that is not rugged gets few starts, unless they disagree.
        """
        rng, cost = np.random.default_rng(0), _USUAL_STEPS * self.surface.work
        if (left := min(_MOST_STARTS, int(_MOST_WORK / cost))) < _FEWEST_STARTS:
            return False
        if mixtures(self.surface.model) and not is_rugged:
            return self._run_on_clusters(seeds, left, rng)
        full_round = int(np.clip(_FIRST_WORK / cost, 4 * _FEWEST_STARTS, _FIRST_STARTS))
        count, rounds = full_round if is_rugged else _FEWEST_STARTS, 0
        scanned: list[Maximum] = []
        if is_rugged:  # the first round's subsets and images are then those of true maxima
            self.ascend(Starts.unheld(seeds))
        while left > 0:
            anchors = np.array([each.theta for each in self.maxima]) if self.maxima else seeds
            starts, known = draw_starts(self.surface, anchors, min(count, left), rng), self.leading
            if not (is_rugged or rounds):
                kinds = Starts.unheld(seeds), starts, shape_starts(self.surface, seeds[0], rng)
                starts = Starts(np.vstack([k.theta for k in kinds]), np.vstack([k.held for k in kinds]))
            self.ascend(starts)
            while (
                is_rugged
                and len(scanned) < _MOST_SCANS
                and (new := [m for m in self.leading if m not in scanned])
            ):
                scanned.append(new[0])
                peaks = scan_starts(self.surface, new[0].theta, new[0].log_density - _SCAN_DEPTH, rng)
                self.ascend(Starts.unheld(peaks))
            left, count, rounds = left - count, max(full_round, count * (1 + (rounds > 0))), rounds + 1
            has_news = len(self.maxima) > 1 and (rounds == 1 or not set(self.leading) <= set(known))
            if not has_news and self._is_complete(0.02):
                return True
        return self._is_complete(0.1)

    def _run_on_clusters(self, seeds: Array, left: int, rng: np.random.Generator) -> bool:
        """A mixture has countless slight maxima, so its search ends once those that matter keep recurring."""
        surface, extra = (
            self.surface,
            sum(len(s.response.family.components) - 1 for s in mixtures(self.surface.model)),
        )
        for number, count in enumerate(_MIXTURE_STARTS):
            count, known = min(max(12, count * extra), left), self.leading
            theta, is_set = partition_starts(surface, seeds[0], count, rng)
            theta = theta if number else np.vstack([seeds, theta])
            self.ascend(Starts(theta, is_set & (np.arange(len(theta))[:, None] % 2 == 1)))
            for best in [each for each in self.leading[:2] if each not in known]:
                theta, is_set = relabelled_starts(surface, best.theta, seeds[0])
                self.ascend(Starts(theta, np.tile(is_set, (len(theta), 1))))
            is_alone = not number and len(self.maxima) == 1
            if self.maxima and self.maxima[0].hits >= 3 and (is_alone or set(self.leading) <= set(known)):
                return True
            if (left := left - count) < _FEWEST_STARTS:
                break
        return bool(self.maxima) and self.maxima[0].hits >= 2

    @property
    def leading(self) -> list[Maximum]:
        """The maxima whose mass is not negligible."""
        return [each for each in self.maxima if each.log_mass > self.maxima[0].log_mass - NEGLIGIBLE]

    def _is_complete(self, chance_of_new: float) -> bool:
        hits = np.array([each.hits for each in self.maxima])
        return bool(len(hits) and (hits == 1).sum() <= chance_of_new * hits.sum() and hits[0] >= 3)

    def ascend(self, starts: Starts) -> None:
        """Newton's method from all starts together. Each stops once it is bound for a known maximum."""
        if not len(starts.theta):
            return
        surface, log_density = self.surface, self.surface.log_density(starts.theta)
        theta, held, log_density = (
            each[np.isfinite(log_density)] for each in (starts.theta, starts.held, log_density)
        )
        differences, diagonal = surface.first_differences(theta), np.arange(theta.shape[1])
        for number in range(_MOST_STEPS):
            if not len(theta):
                break
            gradient, curvature, differences = surface.derivatives(theta, differences)
            is_broken = ~np.asarray(
                np.isfinite(gradient).all(axis=1) & np.isfinite(curvature).all(axis=(1, 2))
            )
            held = held & (number < _HELD_STEPS)
            moves = ~(held | is_broken[:, None])
            gradient, curvature = (
                np.where(moves, gradient, 0),
                np.where(moves[:, None] & moves[..., None], curvature, 0),
            )
            curvature[:, diagonal, diagonal] += ~moves * surface.scales**-2
            step, promised, roots = surface.newton_step(gradient, curvature)
            theta, reached = surface.line_search(theta, log_density, step)
            has_stopped = (promised < _CONVERGED) | (reached - log_density < 1e-6)
            is_done = has_stopped & ~held.any(axis=1) & (~is_broken | (number > _HELD_STEPS))
            held, log_density = held & ~has_stopped[:, None], reached
            for index in np.argsort(-log_density):
                is_last = number == _MOST_STEPS - 1 and self._is_leading(log_density[index])
                if (is_done[index] or is_last) and not is_broken[index]:
                    self._record(theta[index], float(log_density[index]), roots[index])
            for known in self.maxima:
                distance = known.distance(theta)
                is_bound = (
                    ~is_done & (distance < 4) & (abs(known.log_density - distance / 2 - log_density) < 0.5)
                )
                known.hits, is_done = known.hits + int(is_bound.sum()), is_done | is_bound
            theta, held, log_density, differences = (
                e[~is_done] for e in (theta, held, log_density, differences)
            )

    def _is_leading(self, log_density: float) -> bool:
        return all(log_density > each.log_density for each in self.maxima)

    def _record(self, theta: Array, log_density: float, root: Array) -> None:
        """Add a maximum, or count a hit of the known one from which no valley parts it."""
        for known in self.maxima:
            if known.distance(theta) < 1 and abs(known.log_density - log_density) < 1:
                known.hits += 1
                return
        model, state = self.surface.model, self.surface.state(theta[None])
        if has_collapsed(model, state, self.surface.rows):
            return
        new = self._measure(theta, log_density, root)
        new.labelling = Labelling.at(model, state, log_density, new.log_mass)
        for known in self.maxima:
            if new.labelling and known.labelling and new.labelling.is_twin(known.labelling):
                if new.labelling.outranks(known.labelling):
                    vars(known).update(vars(new) | {"hits": known.hits})
                known.hits += 1
                self.maxima.sort(key=lambda each: -each.log_mass)
                return
        nearest = sorted(self.maxima, key=lambda known: float(known.distance(theta)))[:3]
        for known in nearest:
            # Chains seldom enter a narrow spike, even one that stands on a wide mode.
            is_spike = abs(known.log_mass - new.log_mass) < 5 and abs(known.log_volume - new.log_volume) > 3
            between = self.surface.log_density(theta + _ALONG * (known.theta - theta)).min()
            if between > min(log_density, known.log_density) - 1 and not is_spike:
                if new.log_density > known.log_density:
                    vars(known).update(vars(new) | {"hits": known.hits})
                known.hits += 1
                break
        else:
            self.maxima.append(new)
        self.maxima.sort(key=lambda each: -each.log_mass)

    def _measure(self, theta: Array, log_density: float, root: Array) -> Maximum:
        """Laplace's approximation, narrowed on any axis where the density falls much sooner than it says."""
        shares = 0.25 ** np.arange(8)
        moves = np.array([2, -2])[:, None, None, None] * shares[:, None, None] * root.T
        for count in (1, len(shares)):
            found = self.surface.log_density(theta + moves[:, :count].reshape(-1, len(theta)))
            is_inside = log_density - found.reshape(2, count, -1).max(axis=0) < 6
            if is_inside[0].all():
                break
        root = root * shares[np.where(is_inside.any(axis=0), is_inside.argmax(axis=0), -1)]
        left, sizes, _ = np.linalg.svd(root / self.surface.scales[:, None], full_matrices=False)
        return Maximum(
            theta, log_density, root, (left / sizes).T / self.surface.scales, float(np.log(sizes).sum())
        )
