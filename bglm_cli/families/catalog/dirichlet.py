"""The `dirichlet` family."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from bglm_cli.arrays import Array
from bglm_cli.families import dpars
from bglm_cli.families.base import Shape
from bglm_cli.families.catalog.categorical import Categorical
from bglm_cli.families.dpars import Dpar
from bglm_cli.families.outcome import Outcome, Support
from bglm_cli.families.stan_run import BuiltIn, StanRun
from bglm_cli.families.values import Values
from bglm_cli.stan.syntax import Expr, Lines, call, reduce

PRECISION = dpars.positive("phi", "precision")


class Dirichlet(Categorical):
    """Shares of a whole, `cbind(a, b, c)`. The concentrations are `phi` times the expected shares."""

    name = "dirichlet"
    kind = "composition"
    log_concave_links = ()
    parameters = (*Categorical.parameters, PRECISION)
    support = Support("a column of shares above 0 for each category, which add up to 1", 0, 1)

    def dpars(self, least_y: Callable[[], float]) -> tuple[Dpar, ...]:
        return (*super().dpars(least_y), PRECISION)

    def log_density(self, y: Array, p: Values) -> Array:
        total = special.gammaln(p["phi"].value)
        for index, concentration in enumerate(p["phi"].value * np.exp(self.log_chances(p))):
            total = total + (concentration - 1) * np.log(y[..., index]) - special.gammaln(concentration)
        return total

    def variance(self, p: Values) -> Array:
        return super().variance(p) / (1 + p["phi"].value[..., None])

    def draw(self, p: Values, rng: np.random.Generator, shape: Shape) -> Array:
        """From gamma variates, on the log scale since those of a small shape underflow."""
        size = (*shape, len(self.categories))
        shapes = np.maximum(p["phi"].value[..., None] * self.mean(p), 1e-300)
        logs = np.log(rng.standard_gamma(shapes + 1, size)) - rng.standard_exponential(size) / shapes
        return special.softmax(logs, axis=-1)

    def smoothed_counts(self, outcome: Outcome) -> Array:
        return outcome.y.sum(axis=0)

    def start(self, outcome: Outcome) -> dict[str, float | Array]:
        means, variance = outcome.y.mean(axis=0), outcome.y.var(axis=0).sum()
        phi = (means @ (1 - means)) / variance - 1 if variance > 1e-20 else 1.0
        return super().start(outcome) | {"phi": max(float(phi), 0.1)}

    def margins(self, designs: Sequence[Array], outcome: Outcome, most_cells: float) -> None:
        """No share is 0, so none can be predicted perfectly."""

    def by_log_chance(self, y: Array, p: Values) -> tuple[Array, Array]:
        concentrations = p["phi"].value * np.exp(self.log_chances(p))
        here, above = special.digamma([concentrations, concentrations * (1 + 1e-6)])  # trigamma is far slower
        slopes = concentrations * (np.log(y).T[:, None] - here)
        return slopes, concentrations * (above - here) / 1e-6 - slopes

    def stan_built_in(self, run: StanRun) -> BuiltIn:
        concentrations = run["phi"].value * Expr(f"softmax({self.stan_log_odds(run)})")
        return BuiltIn("dirichlet", (concentrations,), is_vectorised=False)

    def stan(self, run: StanRun) -> Lines:
        constant = run.summed("sum_log_y", np.log(run.outcome.y).sum(axis=1))
        return super().stan(run) + run.add(run.total(call("lgamma", run["phi"].value)) - constant)

    def stan_row(self, run: StanRun) -> Lines:
        shift, logs = run.term("phi", run.row).log - Expr("log_total"), np.log(run.outcome.y)
        gain = run.dot(own := Expr("concentration", True), self.stan_table(run, "log_shares", logs))
        opening = f"row_vector[cols(log_odds)] {own} = exp(log_odds + ({shift}));"
        return [opening, *run.add(gain - reduce("sum", call("lgamma", own)))]

    def stan_by_mean(self, run: StanRun) -> Lines:
        lines: Lines = []
        log_total, logs = self.stan_log_total(run, lines), np.log(run.outcome.y)
        reference = run.local(lines, "concentration0", call("exp", run["phi"].log - log_total))
        concentrations = {self.reference_index: reference}
        for number, (name, index) in enumerate(self.means.items(), 1):
            own = call("exp", run["phi"].log - log_total + run[name].linear)
            concentrations[index] = run.local(lines, f"concentration{number}", own)
        for number, (index, own) in enumerate(concentrations.items()):
            log_share = run.column(f"log_share{number}", logs[:, index])
            lines += run.add(run.dot(own, log_share) - run.total(call("lgamma", own)))
        return lines
