"""A model: parameters, blocks of effects, predictors and likelihoods, on the rows it is fitted to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from bglm_cli.arrays import Array
from bglm_cli.data.encoder_state import EncoderState
from bglm_cli.data.prepare import Dataset
from bglm_cli.formula.deparse import deparse
from bglm_cli.model.joint_prior import JointPrior
from bglm_cli.model.likelihood import Distributions, Likelihood
from bglm_cli.model.rows import LAGGED_SERIES, ROW, Rows, Unit
from bglm_cli.model.submodel import Submodel
from bglm_cli.priors.prior import Prior
from bglm_cli.spec.schema import Spec
from bglm_cli.terms.autocorrelation import Autocorrelation
from bglm_cli.terms.blocks import EffectBlock
from bglm_cli.terms.columns import Encoder
from bglm_cli.terms.linear import Linear
from bglm_cli.terms.measurement import TrueValues
from bglm_cli.terms.parameters import Parameter, Quantity
from bglm_cli.terms.process import Process
from bglm_cli.terms.smooth import Smooth
from bglm_cli.terms.spatial import Spatial
from bglm_cli.terms.variables import Shrinkage, Variable


@dataclass(frozen=True)
class Constraint:
    """Holds a weighted sum of unbounded parameters at `value`.

    The model's density is then its slice along that plane, so that its marginal likelihood is the joint
    density of the data and of the sum: over the free model's, the posterior density of the sum at `value`.
    """

    weights: Mapping[int, float]
    value: float


@dataclass(frozen=True, eq=False)
class Model:
    """A spec bound to its data: the parameters, their prior and the likelihood."""

    spec: Spec
    dataset: Dataset
    encoder: Encoder
    variables: tuple[Variable, ...]
    quantities: tuple[Quantity, ...]
    shrinkages: tuple[Shrinkage, ...]
    predictors: Mapping[str, Linear]
    likelihoods: tuple[Likelihood, ...]
    measurements: tuple[TrueValues, ...] = ()  # of me(): part of every refit, and of no row's score
    notes: tuple[str, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    subset: Rows | None = None  # set for a refit on some of the rows
    without_missing: "Model | None" = None  # the same on all rows, but with no parameters for missing values

    @property
    def learned(self) -> EncoderState:
        """What encoding learned from the fitted rows. It is frozen."""
        return self.encoder.learned

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The flat view of the variables: the scalars that `State.values` holds, in its order."""
        return self.prior.parameters

    def variable_of(self, name: str) -> Variable | None:
        """The variable that holds the parameter with this name."""
        return next((each for each in self.variables if any(p.name == name for p in each.parameters)), None)

    @property
    def blocks(self) -> tuple[EffectBlock, ...]:
        """The blocks of effects, in the order of `State.effects`."""
        return tuple(self.encoder.blocks.values())

    @property
    def groupings(self) -> list[EffectBlock]:
        """The blocks whose levels are groups, unlike those of smooths and of me()."""
        return [block for block in self.blocks if block.is_grouping]

    @property
    def spatial_terms(self) -> list[Spatial]:
        """The terms that give each area of a map an effect."""
        return [term for each in self.predictors.values() for term in each.terms if isinstance(term, Spatial)]

    @property
    def smooth_terms(self) -> list[Smooth | Process]:
        """The splines and Gaussian processes."""
        terms = (term for predictor in self.predictors.values() for term in predictor.terms)
        return [term for term in terms if isinstance(term, Smooth | Process)]

    @cached_property
    def effect_sums(self) -> dict[str, list[int]]:
        """By name, the effects that are sums of others: the places of the two halves of each BYM2 effect."""
        return {
            name: [self.encoder.blocks[label].start + code for label in term.blocks]
            for term in self.spatial_terms
            for code, name in enumerate(term.sum_names)
        }

    @property
    def named_groupings(self) -> list[EffectBlock]:
        """Those that a formula names, which latent residuals are not."""
        latent = {term.latent.label for term in self.autocorrelations.values() if term.latent}
        return [block for block in self.groupings if block.label not in latent]

    @property
    def effect_names(self) -> list[str]:
        """brms's names for the effects of all blocks, in the order of `State.effects`."""
        return [name for block in self.blocks for name in block.effect_names]

    @property
    def n_effects(self) -> int:
        """U, the number of effects in all blocks."""
        return sum(block.size for block in self.blocks)

    @property
    def submodels(self) -> tuple[Submodel, ...]:
        """One for each response."""
        return tuple(submodel for likelihood in self.likelihoods for submodel in likelihood.submodels)

    @property
    def unit(self) -> Unit:
        """What is independent given the parameters: a row, unless some response runs in series."""
        units = [part.unit for part in self.likelihoods if part.unit != ROW]
        return LAGGED_SERIES if LAGGED_SERIES in units else next(iter(units), ROW)

    @property
    def autocorrelations(self) -> dict[str, Autocorrelation]:
        """The terms such as ar() and unstr(), by their response."""
        return {s.name: term for s in self.submodels if (term := s.autocorrelation(self.predictors))}

    @cached_property
    def prior(self) -> JointPrior:
        """The joint prior of the parameters, without the effects."""
        return JointPrior(self.variables, self.shrinkages)

    @cached_property
    def rows(self) -> Rows:
        """The fitted rows, encoded."""
        return self.encode(self.dataset.frame, with_y=True) if self.subset is None else self.subset

    def encode(self, frame: pd.DataFrame, with_y: bool = False) -> Rows:
        """Any rows, encoded as the fitted ones were. Without responses there are no series."""
        layouts = {
            name: term.timeline.layout(frame, self.learned)
            for name, term in self.autocorrelations.items()
            if with_y and not term.latent
        }
        return Rows(
            {
                key: predictor.columns(frame, self.encoder, with_y)
                for key, predictor in self.predictors.items()
                if with_y or key not in [submodel.imputed for submodel in self.submodels]
            },
            {s.name: s.response.read(frame, self.learned, with_y=with_y) for s in self.submodels},
        ).in_series(layouts)

    def distributions(self, values: Array, linear: Mapping[str, Array]) -> Distributions:
        """The parameters of each response's distribution, from (S, P) draws and (S, N) linear predictors."""
        return {submodel.name: submodel.values(values, linear) for submodel in self.submodels}

    def log_likelihood(self, values: Array, linear: Mapping[str, Array], rows: Rows) -> Array:
        """(S, N) over all responses, weights applied; `linear` is `rows.linear(state)`."""
        distributions = self.distributions(values, linear)
        first, *others = (part.log_likelihood(values, distributions, rows) for part in self.likelihoods)
        return sum(others, first)

    def prior_key(self, parameters: Sequence[Parameter]) -> str:
        """A key under `priors` that reaches the first of these parameters, and its like if there are more."""
        quantity = next((q for q in self.quantities if q.name == parameters[0].name), None)
        if quantity and quantity.scope and quantity.kind == "centered":
            return quantity.scope.class_keys("Intercept")[0].text
        if quantity and quantity.scope and quantity.kind in ("b", "intercept") and len(parameters) > 1:
            return quantity.scope.class_keys("b")[-1].text
        return parameters[0].name

    def on_rows(self, positions: Array) -> "Model":
        """The same parameters, centres, levels and priors, with the likelihood of some rows only."""
        dataset = replace(self.dataset, frame=self.dataset.frame.iloc[positions])
        return replace(self, dataset=dataset, subset=self.rows.take(positions))

    def with_priors(self, priors: Mapping[int, Prior]) -> "Model":
        """The same model with other priors, by the index of the parameter."""
        changed = tuple(replace(p, prior=priors.get(i, p.prior)) for i, p in enumerate(self.parameters))
        variables = tuple(replace(each, parameters=changed[each.span]) for each in self.variables)
        return replace(self, variables=variables, subset=self.rows)

    def constrained(self, *constraints: Constraint) -> "Model":
        """The same model, confined to these planes."""
        return replace(self, constraints=constraints, subset=self.rows)

    def signature(self) -> dict[str, Any]:
        """What the model means, apart from its data: equal for specs that differ only in spelling."""
        return {
            "responses": {
                submodel.name: {
                    "family": submodel.response.family.name,
                    "link": submodel.response.family.link.name,
                    "reference": submodel.response.family.reference,
                    "links": {dpar: submodel.response.link(dpar).name for dpar in submodel.predicted},
                    "additions": sorted(map(deparse, submodel.outline.formula.additions)),
                    "formulas": {
                        name: "nlf " * (formula.is_nonlinear and name != "mu") + deparse(formula.right)
                        for name, formula in (
                            {"mu": submodel.outline.formula}
                            | submodel.outline.dpars
                            | submodel.outline.nlpars
                        ).items()
                    },
                }
                for submodel in self.submodels
            },
            "contrasts": {k: v for k, v in self.encoder.contrasts.items() if k in self.dataset.frame},
            "shrinkage": sorted(
                {self.parameters[(s.coefficients + s.sds)[0]].prior.text for s in self.shrinkages}
            ),
            "covariances": {
                label: known["digest"]
                for label, known in {**self.learned.covariances, **self.learned.ancestries}.items()
                if label in self.encoder.blocks
            }
            | {term.name: self.learned.maps[term.name]["digest"] for term in self.spatial_terms},
            "priors": {p.name: _prior_signature(p.prior) for p in self.parameters},
        }


def _prior_signature(prior: Prior) -> str:
    if prior.constant is not None:
        return f"constant({prior.constant!r})"
    density = f"{prior.kernel.name}{list(prior.arguments)}" if prior.kernel else "flat"
    return f"{density} on ({prior.lower}, {prior.upper})" + (f" x {prior.scale_by}" if prior.scale_by else "")
