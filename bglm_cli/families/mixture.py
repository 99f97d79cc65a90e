"""Finite mixtures of other families (Fruehwirth-Schnatter, 2006)."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import TypeVar

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.errors import InputError, Where, listing
from bglm_cli.families.base import Family, Moments, Shape, Window
from bglm_cli.families.dpars import Dpar, SimplexParameter
from bglm_cli.families.links import LOG, LOG_ODDS, Link
from bglm_cli.families.outcome import Outcome
from bglm_cli.families.readable_likelihood import ReadableResponse
from bglm_cli.families.stan_likelihood import log_mass_functions, stan_log_mass
from bglm_cli.families.stan_run import ReadableRow, StanRun
from bglm_cli.families.values import StanValue, Value, Values
from bglm_cli.families.windows import censoring_window, log_mass, truncation_window, window_of
from bglm_cli.stan.syntax import Expr, Lines, call, choose, density, either, indent, total_of, vector_of

T = TypeVar("T")

MOST_COMPONENTS = 20
_KINDS = ("continuous", "count", "binary")
_ADDITIONS = ("weights", "cens", "trunc", "trials")
_SHARE = Dpar("theta", "", (LOG_ODDS,), intercept_prior="logistic(0, 1)")


@dataclass(frozen=True)
class Mixture(Family):
    """Each row comes from one of several components, with the probabilities theta1, theta2 and so on.

    A component's parameters have its number after their names. As in brms, trunc() cuts each component by
    itself, so theta gives the components' shares of the rows that can be observed.
    """

    families: tuple[Family, ...] = ()
    is_ordered: bool = False  # by the intercepts of the components' means
    reference_component: int | None = None  # if the shares have formulas, the one that has none; from 1

    covers_windows = True

    def __post_init__(self) -> None:
        """What a single family states for its class, a mixture takes from its components."""
        parts, supports = self.families, [part.support for part in self.families]
        order = (
            "" if self.is_ordered == are_alike(parts) else f", order = {'mu' if self.is_ordered else 'none'}"
        )
        lowest, highest = min(supports, key=lambda own: own.lower), max(supports, key=lambda own: own.upper)
        tails = (log_mass_functions(part) if "trunc" in part.additions else () for part in parts)
        functions = (
            text for part, own in zip(parts, tails, strict=True) for text in part.stan_functions + own
        )
        vars(self).update(
            name=f"mixture({', '.join(part.name for part in parts)}{order})",
            kind=parts[0].kind,
            parameters=self._numbered(lambda part: part.parameters) + self._shares,
            support=replace(lowest, upper=highest.upper, includes_upper=highest.includes_upper),
            additions=tuple(name for name in _ADDITIONS if all(name in part.additions for part in parts)),
            is_lifetime=all(part.is_lifetime for part in parts),
            stan_functions=tuple(dict.fromkeys(functions)),
        )

    @property
    def components(self) -> tuple[Family, ...]:
        return self.families

    @property
    def link(self) -> Link:
        return self.families[0].link

    @property
    def ordered_means(self) -> tuple[str, ...]:
        return tuple(dpar.name for dpar in self.parameters if dpar.is_mean and self.is_ordered)

    @property
    def notes(self) -> tuple[str, ...]:
        if self.is_ordered:
            return ("The components are numbered in the order of their intercepts at centred predictors.",)
        return (
            "The components have no order, so their labels could be exchanged. The fit holds the most "
            "probable labelling, and does not average over the others.",
        )

    def owner(self, dpar: str) -> Family:
        stem = dpar.rstrip("0123456789")
        return self if stem == "theta" else self.families[int(dpar.removeprefix(stem) or 1) - 1]

    def link_of(self, dpar: Dpar) -> Link:
        owner = self.owner(dpar.name)
        return (
            LOG_ODDS if owner is self else owner.link_of(replace(dpar, name=dpar.name.rstrip("0123456789")))
        )

    def _numbered(self, of_component: Callable[[Family], tuple[Dpar, ...]]) -> tuple[Dpar, ...]:
        return tuple(
            replace(
                dpar,
                name=f"{dpar.name}{k}",
                meaning=f"{dpar.meaning.partition(':')[0]}, in component {k}",
                subject=dpar.subject and f"{dpar.subject} in component {k}",
            )
            for k, part in enumerate(self.families, 1)
            for dpar in of_component(part)
        )

    @property
    def _shares(self) -> tuple[Dpar, ...]:
        """Those that may have a formula."""
        against = f" against component {self.reference_component}" * bool(self.reference_component)
        return tuple(
            replace(_SHARE, name=f"theta{k}", meaning=f"share of component {k}{against}")
            for k in range(1, len(self.families) + 1)
            if k != self.reference_component
        )

    def with_formulas(self, predicted: Collection[str], where: Where) -> "Mixture":
        names = [dpar.name for dpar in self._shares]
        without = [k for k, name in enumerate(names, 1) if name not in predicted]
        if len(without) not in (1, len(names)):
            problem = f"{len(names) - len(without)} of the {len(names)} mixing proportions have formulas."
            remedy = f"Give one to all but one of {listing(names)}, which is the reference. `~ 1` is enough."
            raise InputError(problem, where, remedy)
        return replace(self, reference_component=without[0]) if len(without) == 1 else self

    def dpars(self, least_y: Callable[[], float]) -> tuple[Dpar, ...]:
        own = self._numbered(lambda part: tuple(map(_in_mixture, part.dpars(least_y))))
        return own + self._shares * bool(self.reference_component)

    @property
    def simplexes(self) -> tuple[SimplexParameter, ...]:
        shares = SimplexParameter("theta", len(self.families), "mixing proportions", "θ", is_indexed=False)
        return () if self.reference_component else (shares,)

    def split(self, values: Mapping[str, T]) -> Iterator[tuple[Family, dict[str, T]]]:
        """Each component with its own values, under its own names for them."""
        for k, part in enumerate(self.families, 1):
            names = {dpar.name: f"{dpar.name}{k}" for dpar in part.parameters} | {"trials": "trials"}
            yield part, {own: values[name] for own, name in names.items() if name in values}

    # NumPy

    def on_rows(self, outcome: Outcome, p: Values) -> Values:
        """Adds each component's share, and its weight in the mixture whose truncation is the same."""
        numbers = range(1, len(self.families) + 1)
        if "theta" in p:
            shares = list(np.log(np.moveaxis(p["theta"].linear, -1, 0)))
        else:
            shares = _normalised(
                [p[f"theta{k}"].linear if f"theta{k}" in p else np.zeros(()) for k in numbers]
            )
        p, weights = {name: value for name, value in p.items() if not name.startswith("theta")}, shares
        if outcome.truncated:
            shape = np.broadcast_shapes((1, len(outcome)), *(np.shape(value.linear) for value in p.values()))
            masses = (
                log_mass(part, *truncation_window(part, outcome), own, shape) for part, own in self.split(p)
            )
            weights = _normalised([share - mass for share, mass in zip(shares, masses, strict=True)])
        for k, share, weight in zip(numbers, shares, weights, strict=True):
            p |= {f"share{k}": Value(share, LOG), f"weight{k}": Value(weight, LOG)}
        return p

    @property
    def derived(self) -> dict[str, str]:
        return {f"theta{k}": f"share of component {k}" for k in range(1, len(self.families) + 1)}

    def derive(self, name: str, p: Values) -> Array:
        return p[name.replace("theta", "share")].value

    def _weighted(self, p: Values) -> Iterator[tuple[Value, Family, Values]]:
        return ((p[f"weight{k}"], part, own) for k, (part, own) in enumerate(self.split(p), 1))

    def _mixed(self, function: str, y: Array, p: Values, below: float, above: float) -> Array:
        """The log of a weighted sum of the components' functions, given their values outside the support."""
        terms = []
        for weight, part, own in self._weighted(p):
            term, support = getattr(part, function)(y, own), part.support
            if (support.lower, support.upper) != (self.support.lower, self.support.upper):
                term = np.where(y <= support.lower, below, np.where(y >= support.upper, above, term))
            terms.append(weight.log + term)
        return _log_total(terms)

    def log_density(self, y: Array, p: Values) -> Array:
        return self._mixed("log_density", y, p, -np.inf, -np.inf)

    def log_cdf(self, y: Array, p: Values) -> Array:
        return np.minimum(self._mixed("log_cdf", y, p, -np.inf, 0), 0)

    def log_survival(self, y: Array, p: Values) -> Array:
        return np.minimum(self._mixed("log_survival", y, p, 0, -np.inf), 0)

    def memberships(self, outcome: Outcome, p: Values, shape: Shape) -> Array:
        terms = []
        for weight, part, own in self._weighted(p):
            term = part.log_density(outcome.y, own)
            if (censored := outcome.is_censored).any():
                start, end = censoring_window(part, outcome)
                start, end = np.where(censored, start, -np.inf), np.where(censored, end, np.inf)
                term = np.where(censored, log_mass(part, start, end, own, shape), term)
            terms.append(np.broadcast_to(weight.log + term, shape))
        return np.exp(np.stack(_normalised(terms), axis=-1))

    def mean(self, p: Values) -> Array:
        return reduce(np.add, (weight.value * part.mean(own) for weight, part, own in self._weighted(p)))

    def variance(self, p: Values) -> Array:
        return _pooled([(w.value, part.mean(own), part.variance(own)) for w, part, own in self._weighted(p)])[
            1
        ]

    def moments_within(self, window: Window, p: Values) -> Moments:
        parts = []
        for weight, part, own in self._weighted(p):
            start = np.where(window.start < part.support.lower, -np.inf, window.start)
            end = np.where(window.end >= part.support.upper, np.inf, window.end)
            within = window_of(part, start, end, own, window.log_mass.shape)
            share = np.exp(weight.log + within.log_mass - window.log_mass)
            parts.append((share, *(np.where(share > 1e-14, x, 0) for x in part.moments_within(within, own))))
        return _pooled(parts)

    def draw(self, p: Values, rng: np.random.Generator, shape: Shape) -> Array:
        remaining, drawn = rng.random(shape), np.full(shape, np.nan)
        for weight, part, own in self._weighted(p):
            drawn = np.where(remaining >= 0, part.draw(own, rng, shape), drawn)
            remaining = remaining - weight.value
        return drawn

    def start(self, outcome: Outcome) -> dict[str, float | Array]:
        """Equal shares, with each component's location and scale from its own stretch of the responses."""
        count, y = len(self.families), outcome.y / (1 if outcome.trials is None else outcome.trials + 1e-9)
        start: dict[str, float | Array] = {"theta": np.full(count, 1 / count)}
        for k, (part, rows) in enumerate(
            zip(self.families, np.array_split(np.argsort(y), count), strict=True), 1
        ):
            whole = part.start(outcome)
            own = part.start(outcome.take(rows)) if len(rows) > 1 else whole
            for name, value in whole.items():  # a part of the whole's value keeps it inside its range
                start[f"{name}{k}"] = 0.1 * value + 0.9 * own[name] if name in ("mu", "sigma") else value
            start[f"theta{k}"] = 0.0
        return start

    def escapes(self, outcome: Outcome) -> None:
        return None

    # Stan

    def outcome_branches(self, outcome: Outcome) -> Array:
        return outcome.is_censored.astype(int)

    def _stan_log_odds(self, term: Callable[[str], Expr]) -> list[Expr]:
        numbers = range(1, len(self.families) + 1)
        return [Expr("0") if k == self.reference_component else term(f"theta{k}") for k in numbers]

    def stan(self, run: StanRun) -> Lines:
        lines: Lines = []
        if not self.reference_component:
            lines.append(f"vector[{len(self.families)}] log_shares = log({run.values['theta'].linear});")
        return lines + (self._stan_in_vectors(run) or self._stan_row_by_row(run))

    def _stan_shares(self, run: StanRun, rows: str) -> list[Expr]:
        """Their logs; or their log odds, if they have formulas."""
        if self.reference_component:
            return self._stan_log_odds(lambda name: run.term(name, rows).linear)
        return [Expr(f"log_shares[{k}]") for k in range(1, len(self.families) + 1)]

    def _stan_in_vectors(self, run: StanRun) -> Lines:
        """Nothing, unless every component has a vector of densities that serves for all the rows."""
        has_windows = run.outcome.censoring is not None or run.outcome.truncated
        if run.by_row or has_windows or any(part.support != self.support for part in self.families):
            return []
        densities = [part.stan_pointwise(run.with_values(own)) for part, own in self.split(run.values)]
        if None in densities:
            return []
        lines: Lines = []
        shares = self._stan_shares(run, run.rows)
        parts = [total_of([share, own]) for share, own in zip(shares, filter(None, densities), strict=True)]
        total = _stan_summed_log_total(run, lines, "component", parts)
        if self.reference_component:
            total -= _stan_summed_log_total(run, lines, "odds", shares)
        return lines + run.add(total)

    def _stan_row_by_row(self, run: StanRun) -> Lines:
        count, outcome, shares = len(self.families), run.outcome, self._stan_shares(run, run.row)
        terms = {name: run.term(name, run.row) for name in run.values if not name.startswith("theta")}
        values = {name: StanValue(term.linear.text, term.link) for name, term in terms.items()}
        if outcome.trials is not None:
            values["trials"] = StanValue(run.integers("trials", outcome.trials, run.row).text)
        y = (
            run.integers("count", outcome.y, run.row)
            if self.discrete
            else run.column("y", outcome.y, rows=run.row)
        )
        parts, body = [Expr(f"component{k}") for k in range(1, count + 1)], []
        for k, (part, own) in enumerate(self.split(values)):
            row = ReadableRow(own, y, total=parts[k].text)
            lines = row.add_density(part.stan, part.stan_built_in)
            if outcome.censoring is not None:
                mass = stan_log_mass(part, run, f"censored{k + 1}", *censoring_window(part, outcome), row)
                lines = choose((f"{run.branch} == 1", "censored", row.add(mass)), ("", "observed", lines))
            if outcome.truncated:
                window = truncation_window(part, outcome)
                lines += row.add(-stan_log_mass(part, run, f"truncated{k + 1}", *window, row))
            body += [f"real {parts[k]} = {shares[k]};", "{", *indent(lines), "}"]
        total = (
            _stan_log_total(parts) - _stan_log_total(shares)
            if self.reference_component
            else _stan_log_total(parts)
        )
        return run.for_each_row(body + run.add(total))

    def write_readable(self, response: ReadableResponse, log_lik: str) -> None:
        """Each component writes its own density and replicates, as it would alone."""
        writer, count = response.writer, len(self.families)
        if self.reference_component:
            log_odds = vector_of(self._stan_log_odds(lambda name: response.term(name).linear))
            log_shares, choice = call("log_softmax", log_odds), call("categorical_logit_rng", log_odds)
        else:
            shares = Expr(response.values["theta"].linear)
            log_shares, choice = call("log", shares), call("categorical_rng", shares)
        scalars = self.split(dict.fromkeys(response.scalars))
        parts = [
            replace(
                response, family=replace(part, categories=self.categories), values=own, scalars=list(bounded)
            )
            for (part, own), (_, bounded) in zip(self.split(response.values), scalars, strict=True)
        ]
        given, chosen = writer.name("given_component"), writer.name(f"{response.label}_component")
        lines = [f"vector[{count}] {given};"]
        for k, part in enumerate(parts, 1):
            lines += part.row_likelihood(Expr(f"{given}[{k}]"))
        lines.append(f"{log_lik}[{writer.row}] = log_sum_exp({log_shares} + {given});")
        response.write_rows(log_lik, lines, f"{response.row.y} ~ {self.name}")
        writer.generated_by_row.append(f"int {chosen} = {choice};")
        *others, (stan_type, draw) = (part.replicate for part in parts)
        for k, (_, own) in reversed(list(enumerate(others, 1))):
            draw = either(f"{chosen} == {k}", own, draw)
        is_whole = all(other == stan_type for other, _ in others)
        response.write_replicate(stan_type if is_whole else f"vector[{writer.n_rows}]", draw)


def _in_mixture(dpar: Dpar) -> Dpar:
    """In brms a negative binomial component has the prior of other families' shapes, and not its own."""
    return replace(dpar, default_prior="gamma(0.01, 0.01)") if dpar.name == "shape" else dpar


def are_alike(families: Collection[Family]) -> bool:
    """Whether they are all of one family, in which case a mixture orders them by default."""
    return len({family.name for family in families}) == 1


def make_mixture(families: tuple[Family, ...], is_ordered: bool | None, where: Where) -> Mixture:
    """The mixture, if these families can form one."""
    if not 2 <= len(families) <= MOST_COMPONENTS:
        problem = f"A mixture has from 2 to {MOST_COMPONENTS} components, not {len(families)}."
        raise InputError(problem, where, "Write it like mixture(gaussian, gaussian).")
    for family in families:
        if family.kind not in _KINDS or family.vectors or not family.mu_locates_y or family.components:
            reason = "components must be plain distributions of one number on a line"
        elif family.support.atoms:
            reason = "it has both point masses and a density"
        elif (family.kind, "trials" in family.additions) != (
            families[0].kind,
            "trials" in families[0].additions,
        ):
            reason = f"its responses are of another kind than those of {families[0].name}"
        else:
            continue
        remedy = "Mix continuous families, or families of counts, or binomial ones."
        raise InputError(f"The {family.name} family cannot be in this mixture: {reason}.", where, remedy)
    return Mixture(families=families, is_ordered=are_alike(families) if is_ordered is None else is_ordered)


def _log_total(terms: list[Array]) -> Array:
    """log(sum(exp(terms))), in whole-array steps: quicker than np.logaddexp."""
    largest = np.maximum(reduce(np.maximum, terms), -1e300)
    return largest + np.log(reduce(np.add, (np.exp(term - largest) for term in terms)))


def _normalised(terms: list[Array]) -> list[Array]:
    total = _log_total(terms)
    return [term - total for term in terms]


def _pooled(parts: list[tuple[Array, ...]]) -> Moments:
    """From each component's share, mean and variance."""
    mean = reduce(np.add, (share * own for share, own, _ in parts))
    return mean, reduce(np.add, (share * (variance + (own - mean) ** 2) for share, own, variance in parts))


def _stan_log_total(terms: list[Expr]) -> Expr:
    return reduce(lambda total, term: call("log_sum_exp", total, term), terms)


def _stan_summed_log_total(run: StanRun, lines: Lines, name: str, terms: list[Expr]) -> Expr:
    """Its sum over the run, with the last step as max(a, b) + log(1 + exp(-|a - b|)), which is quicker."""
    a = run.local(lines, f"earlier_{name}", _stan_log_total(terms[:-1]))
    b = run.local(lines, f"last_{name}", terms[-1])
    return run.total(call("fmax", a, b)) - density("bernoulli_logit_lpmf", 1, call("abs", a - b))
