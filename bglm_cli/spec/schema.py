"""A spec: what to fit and what to report."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, field_validator, model_validator

from bglm_cli.errors import Where
from bglm_cli.spec.checks import ChecksSpec
from bglm_cli.spec.data import DataSpec
from bglm_cli.spec.design import DESIGN_TABLE, DesignSpec
from bglm_cli.spec.effects import EffectSpec
from bglm_cli.spec.fields import NOT_LOGICAL, Count, OneOrMore, Real, Section, Share, Words
from bglm_cli.spec.presentation import LabelSpec, PlotsSpec, ReportSpec, TablesSpec

Keys = tuple[str | int, ...]
Algorithm = Literal["nuts", "laplace", "pathfinder"]
IntervalType = Literal["eti", "hdi"]
INTERVAL_NAMES = {"eti": "equal-tailed", "hdi": "highest-density"}


class PriorSpec(Section):
    """The prior of a parameter or a class of parameters."""

    shorthand = "prior"

    prior: Words = Field(description="A distribution, such as `normal(0, 5)`.")
    lb: Real | None = Field(None, description="A lower bound.")
    ub: Real | None = Field(None, description="An upper bound.")
    scale: Words | None = Field(
        None, description="`sigma` puts the prior on the coefficient divided by sigma."
    )

    @model_validator(mode="after")
    def _bounds_in_order(self) -> Self:
        if self.lb is not None and self.ub is not None and self.lb >= self.ub:
            raise ValueError(f"needs lb ({self.lb:g}) below ub ({self.ub:g})")
        return self


class HypothesisSpec(Section):
    """A statement about parameters, or an expression to summarise."""

    shorthand = "test"

    test: Words = Field(description="The statement, such as `x > 0`. The `b_` may be left off.")
    name: Words | None = Field(None, description="A label for the row.")
    rope: tuple[Real, Real] | None = Field(
        None,
        description="A region of practical equivalence, `[low, high]`, for the left side minus the right.",
    )
    against: Words | None = Field(
        None, description="The null of an inequality, such as `x = 0`, in place of its complement."
    )
    support: Annotated[Real, Field(gt=0)] | None = Field(
        None, description="Give the interval of values whose Bayes factor is at least this, such as 1 or 3."
    )
    group: Words | None = Field(
        None, description="A grouping factor: the statement is tested in each of its levels."
    )
    scope: Literal["coef", "ranef"] = Field(
        "coef", description="With `group`, whether `x` is a level's total coefficient or its effect alone."
    )

    @model_validator(mode="after")
    def _scope_has_group(self) -> Self:
        if self.scope == "ranef" and not self.group:
            raise ValueError("needs a 'group' for its 'scope'")
        return self

    @field_validator("rope")
    @classmethod
    def _low_then_high(cls, rope: tuple[float, float] | None) -> tuple[float, float] | None:
        if rope and rope[0] >= rope[1]:
            raise ValueError("needs the lower limit first")
        return rope


class CompareSpec(Section):
    """How `compare` cross-validates this model."""

    group: Words | None = Field(
        None, description="The column whose groups are left out whole. It makes `kfold` the default method."
    )
    folds: Annotated[Count, Field(ge=2)] | None = Field(
        None, description="The number of folds. The default is 10, or one for each group if they are fewer."
    )


class SensitivitySpec(Section):
    """What `sensitivity` varies."""

    priors: OneOrMore[Words] = Field(
        (), description="The priors to power-scale and rescale, by key or by parameter. The default is all."
    )
    scales: OneOrMore[Annotated[Real, Field(ge=1e-6, le=1e6)]] = Field(
        (), description="Refit with the priors' scales multiplied by each of these, such as `[0.5, 2]`."
    )
    alternatives: dict[str, dict[str, PriorSpec]] = Field(
        {}, description="Refit under each named set of priors, which is laid over the spec's own."
    )


LARGEST_SEED = 2**64 - 1


class SamplerSpec(Section):
    """How to sample."""

    algorithm: Algorithm = Field(
        "nuts",
        description="`laplace` and `pathfinder` are quick approximations, with `chains` times `draws` draws.",
    )
    chains: Annotated[Count, Field(le=1000)] = Field(4, description="The number of chains.")
    draws: Annotated[Count, Field(le=10**8)] = Field(1000, description="Draws per chain, after warm-up.")
    warmup: Literal["auto"] | Annotated[int, Field(ge=0, le=10**8), NOT_LOGICAL] = Field(
        "auto", description="Warm-up iterations per chain."
    )
    seed: Annotated[int, Field(ge=0, le=LARGEST_SEED), NOT_LOGICAL] = Field(
        1, description="The seed of every random stage."
    )
    adapt_delta: Share | None = Field(
        None, description="The target acceptance rate. By default it is chosen."
    )
    max_treedepth: Annotated[Count, Field(le=30)] = Field(10, description="The sampler's largest tree depth.")
    thin: Annotated[Count, Field(le=10**6)] = Field(1, description="Keep one iteration in this many.")
    path: Literal["auto", "plain"] = Field(
        "auto",
        description="`plain` samples the readable Stan program instead. The posterior is the same.",
    )


class SummarySpec(Section):
    """How to summarise parameters."""

    interval: OneOrMore[Share] = Field(
        (0.95,),
        min_length=1,
        description="The probability inside every interval. Of several, the last is the main one.",
    )
    interval_type: IntervalType = Field("eti", description="Equal-tailed or highest-density intervals.")
    rope: dict[str, tuple[Real, Real]] = Field(
        {}, description="A region of practical equivalence, `[low, high]`, for each parameter named."
    )
    rope_of: Literal["posterior", "interval"] = Field(
        "posterior", description="Give the ROPE's share of the whole posterior, or of the interval."
    )
    exponentiate: bool = Field(False, description="Also give odds or rate ratios.")
    coef: bool = Field(False, description="Add each group's total coefficients to `run` and the report.")
    icc: bool = Field(False, description="Add intraclass correlations and variance shares to them.")
    studies: Words | None = Field(
        None, description="The column that names the studies of a meta-analysis, if it is not `study`."
    )

    @property
    def level(self) -> float:
        """The probability inside the main interval, which fills `ci_low` and `ci_high`."""
        return self.interval[-1]

    @property
    def interval_name(self) -> str:
        """The kind of interval in words."""
        return INTERVAL_NAMES[self.interval_type]

    @property
    def other_ends(self) -> dict[float, tuple[str, str]]:
        """The columns of each interval but the main one, such as `ci_low_50` and `ci_high_50`."""
        others = (level for level in self.interval if level != self.level)
        return {level: (f"ci_low_{100 * level:.10g}", f"ci_high_{100 * level:.10g}") for level in others}

    def drawn_levels(self, *inner: float) -> list[float]:
        """The nested intervals of a plot, the widest last. `inner` ones serve where only one is declared."""
        declared = set(self.interval)
        return sorted(declared if len(declared) > 1 else {*(p for p in inner if p < self.level), self.level})

    def json_fields(self) -> dict[str, float | str]:
        """What a result's JSON says of its `ci_low` and `ci_high`."""
        return {"interval": self.level, "interval_type": self.interval_type}

    @field_validator("rope")
    @classmethod
    def _low_then_high(cls, rope: dict[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
        for name, (low, high) in rope.items():
            if low >= high:
                raise ValueError(f"needs the lower limit first, but '{name}' has [{low:g}, {high:g}]")
        return rope


@dataclass(frozen=True)
class Origin:
    """The files that a spec came from, and the place of each of its keys."""

    path: Path | None = None
    parents: tuple[Path, ...] = ()
    places: Mapping[Keys, Where] = field(default_factory=dict)

    def where(self, *keys: str | int) -> Where:
        """The place of a key or, if it was not written, of the nearest key above it."""
        known = (self.places[keys[:n]] for n in range(len(keys), -1, -1) if keys[:n] in self.places)
        nearest = next(known, Where())
        return Where(nearest.file, nearest.line, ".".join(k for k in keys if isinstance(k, str)) or None)


class Spec(Section):
    """A model and its analyses. Only `formula` is required, with `data` or the `units` of a `design`."""

    name: Words = Field(
        "model", description="The model's folder. The default is the file's stem; not inherited."
    )
    extends: Words | None = Field(
        None, description="A spec to start from. Mappings merge, lists replace, and `null` deletes."
    )
    data: DataSpec = Field(description="The data file, or a mapping that also says how to prepare it.")
    formula: OneOrMore[Words] = Field(
        min_length=1, description="A brms formula, or a list: responses first, then other parameters."
    )
    family: OneOrMore[Words] = Field(
        ("gaussian",), min_length=1, description="The family and its links; a list for several responses."
    )
    rescor: bool | None = Field(None, description="Model the residual correlation of several responses.")
    nonlinear: bool = Field(False, description="Read the first formula as a non-linear expression.")
    knots: dict[str, tuple[Real, ...]] = Field(
        {}, description="The knots of smooths, by variable; or the two ends of a cyclic smooth or a P-spline."
    )
    default_priors: Literal["auto", "brms", "rstanarm"] = Field(
        "auto", description="The priors of parameters that `priors` does not reach."
    )
    priors: dict[str, PriorSpec] = Field(
        {}, description="Priors by parameter or class; the most specific wins."
    )
    sampler: SamplerSpec = Field(default_factory=SamplerSpec, description="How to sample.")
    summary: SummarySpec = Field(default_factory=SummarySpec, description="How to summarise parameters.")
    checks: ChecksSpec = Field(default_factory=ChecksSpec, description="What to check after fitting.")
    hypotheses: OneOrMore[HypothesisSpec] = Field((), description="Statements to test.")
    effects: dict[str, EffectSpec] = Field({}, description="Marginal means, contrasts and slopes, by name.")
    compare: CompareSpec = Field(default_factory=CompareSpec, description="How to cross-validate.")
    sensitivity: SensitivitySpec = Field(default_factory=SensitivitySpec, description="Which priors to vary.")
    design: DesignSpec | None = Field(None, description="A study to simulate, for `simulate` and `power`.")
    labels: dict[str, LabelSpec] = Field(
        {}, description="What tables, plots and prose call a column, a parameter or an effect."
    )
    plots: PlotsSpec = Field(default_factory=PlotsSpec, description="How figures look.")
    tables: TablesSpec = Field(default_factory=TablesSpec, description="Tables for a paper.")
    report: ReportSpec = Field(default_factory=ReportSpec, description="The report's formats.")

    _origin: Origin = PrivateAttr(default_factory=Origin)

    @model_validator(mode="before")
    @classmethod
    def _design_makes_table(cls, value: Any) -> Any:
        design = value.get("design") if isinstance(value, dict) else None
        if (
            isinstance(design, dict)
            and design.get("units")
            and isinstance(data := value.get("data", {}), dict)
        ):
            return value | {"data": {"path": DESIGN_TABLE, **data}}
        return value

    @field_validator("name")
    @classmethod
    def _one_folder(cls, name: str) -> str:
        if (
            name.startswith(".")
            or set(name) & set("/\\")
            or not name.isprintable()
            or len(name.encode()) > 200
        ):
            raise ValueError("should be a folder's name: up to 200 bytes, no slash and no leading dot")
        return name

    @property
    def path(self) -> Path | None:
        """The file read, or None for a spec made from a mapping."""
        return self._origin.path

    @property
    def has_table(self) -> bool:
        """Whether it names data. If not, only its design makes rows."""
        return self.data.paths[0].name != DESIGN_TABLE

    @property
    def parents(self) -> tuple[Path, ...]:
        """The files that this spec extends, nearest first."""
        return self._origin.parents

    def where(self, *keys: str | int) -> Where:
        """The nearest known line of a key, such as `where("priors", "b_x")` or `where("formula", 0)`."""
        return self._origin.where(*keys)
