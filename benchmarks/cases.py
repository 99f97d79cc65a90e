"""The models that are timed, as each tool spells them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from benchmarks import pool


@dataclass(frozen=True)
class Case:
    """A model and its table. In formulas and in `for_brms`, `<name>` stands for the path of that table."""

    name: str
    title: str
    data: str  # a table of datasets.py
    formulas: tuple[str, ...]  # for bglm and brms
    family: str = "gaussian"
    peers: tuple[str, ...] = ("rstanarm", "bambi")  # those that can fit it besides brms
    focus: str = ""  # a numeric predictor; if given, the commands that follow a fit are timed too
    peers_analyse: bool = True  # False where brms would take hours to make the fit that they start from
    spec: Mapping[str, Any] = field(default_factory=dict)  # further keys of bglm's spec
    for_brms: str = ""  # further arguments of brm(), in R, which may use `data` and replace `formula`

    @property
    def tools(self) -> tuple[str, ...]:
        """All that are timed on it."""
        return ("bglm", "brms", *self.peers)

    def formulas_of(self, tool: str) -> tuple[str, ...]:
        """The formulas, with binomial trials as that tool spells them."""
        trials = {"brms": r"\g<0>", "bambi": r"p(\1, \2)"}.get(tool, r"cbind(\1, \2 - \1)")
        return tuple(re.sub(r"(\w+) \| trials\((\w+)\)", trials, formula) for formula in self.formulas)


_TWENTY = "y ~ " + " + ".join(f"x{index}" for index in range(1, 21))
_POSITIONS = "la_self * se_self"
_DOSE = "dose + (1 + dose | site)"

_CASES = (
    Case("iris", "iris, Gaussian", "iris", ("sepal_length ~ petal_length + species",), focus="petal_length"),
    Case(
        "gles", "gles, Gaussian with an interaction", "gles", (f"sup_afd ~ {_POSITIONS} + fem + east + age",)
    ),
    Case(
        "sleepstudy",
        "sleepstudy, correlated slopes",
        "sleepstudy",
        ("Reaction ~ Days + (1 + Days | Subject)",),
    ),
    Case(
        "verbagg",
        "VerbAgg, logistic, crossed groups",
        "verbagg",
        ("yes ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)",),
        "bernoulli",
    ),
    Case("logistic", "logistic, 20 correlated predictors", "logistic", (_TWENTY,), "bernoulli", focus="x1"),
    Case("gaussian", "Gaussian, 20 correlated predictors", "gaussian", (_TWENTY,)),
    Case("birthwt", "birthwt, logistic", "birthwt", ("low ~ age + lwt + smoke + ht + ui",), "bernoulli"),
    Case(
        "binomial",
        "binomial, correlated slopes",
        "binomial",
        (f"y | trials(n) ~ {_DOSE}",),
        "binomial",
    ),
    Case("meta", "meta-analysis", "meta", ("effect | se(se) ~ 1 + (1 | study)",), peers=()),
    Case(
        "grouseticks",
        "grouseticks, negative binomial",
        "grouseticks",
        ("TICKS ~ YEAR + height + (1 | BROOD) + (1 | LOCATION)",),
        "negbinomial",
    ),
    Case(
        "zoib",
        "gles, zero-one-inflated beta, four formulas",
        "gles",
        tuple(f"{left} ~ {_POSITIONS}" for left in ("support", "phi", "zoi", "coi")),
        "zero_one_inflated_beta",
        peers=(),
    ),
    Case(
        "ordinal",
        "inhaler, multilevel ordinal",
        "inhaler",
        ("rating ~ treat + period + carry + (1 | subject)",),
        "cumulative",
        peers=("bambi",),
    ),
    Case(
        "distributional",
        "Gaussian with a formula for sigma",
        "distributional",
        ("y ~ x + arm", "sigma ~ x + arm"),
        peers=("bambi",),
    ),
    Case(
        "insteval", "InstEval, crossed groups", "insteval", ("y ~ service + (1 | s) + (1 | d) + (1 | dept)",)
    ),
    Case(
        "million",
        "logistic, categorical predictors",
        "million",
        ("y ~ region + age + education + treated",),
        "bernoulli",
        focus="treated",
        peers_analyse=False,
    ),
    Case("groups", "Gaussian, 30,000 groups", "groups", ("y ~ x + (1 | g)",), focus="x", peers_analyse=False),
    Case(
        "epilepsy",
        "epilepsy, Poisson with an effect for each row",
        "epilepsy",
        ("count ~ zAge + zBase * Trt + (1 | patient) + (1 | obs)",),
        "poisson",
    ),
    Case(
        "toenail",
        "toenail, logistic with a large group SD",
        "toenail",
        ("severe ~ treatment * time + (1 | patient)",),
        "bernoulli",
    ),
    Case(
        "kidney",
        "kidney, censored lognormal",
        "kidney",
        ("time | cens(censored) ~ age + sex + disease + (1 | patient)",),
        "lognormal",
        peers=(),
    ),
    Case("bdf", "bdf, pupils in schools", "bdf", ("language ~ iq + ses + sex + (1 + iq | school)",)),
    Case("quine", "quine, negative binomial", "quine", ("Days ~ Eth * Age + Sex + Lrn",), "negbinomial"),
    Case(
        "mcycle",
        "mcycle, smooths of the mean and sigma",
        "mcycle",
        ("accel ~ s(times)", "sigma ~ s(times)"),
        peers=(),
    ),
)


def _pair(name: str, title: str, *formulas: str, **more: Any) -> tuple[Case, ...]:
    """A model that brms alone of the peers can fit, on the tables NAME_small and NAME_large."""
    names = (f"{name}_{size}" for size in ("small", "large"))
    return tuple(Case(each, title, each, formulas, peers=(), **more) for each in names)


def _disease_map(size: str) -> Case:
    """A BYM2 model. brms takes the matrix that R makes from the same list of neighbours."""
    formula = 'cases ~ x + offset(log(expected)) + car({}, gr = area, type = "bym2")'
    for_brms = f"""
        formula = {formula.format("W")},
        data2 = list(W = with(read.csv("<neighbours_{size}>"),
                              unclass(table(c(area, neighbour), c(neighbour, area)))))"""
    name, own = f"areas_{size}", formula.format(f'"<neighbours_{size}>"')
    return Case(name, "a disease map (BYM2)", name, (own,), "poisson", peers=(), for_brms=for_brms)


_STRUCTURED: tuple[Case, ...] = (
    *map(_disease_map, ("small", "large")),
    *_pair(
        "nonlinear",
        "a chain of non-linear formulas",
        "y ~ top * inv_logit(slope * (dose - middle))",
        "nlf(slope ~ exp(logslope))",
        "top + middle ~ arm",
        "logslope ~ 1",
        spec={
            "nonlinear": True,
            "priors": {"b_top": "normal(0, 20)", "b_middle": "normal(0, 2)", "b_logslope": "normal(0, 1)"},
        },
        for_brms="""
            formula = bf(y ~ top * inv_logit(slope * (dose - middle)), nlf(slope ~ exp(logslope)),
                         top + middle ~ arm, logslope ~ 1, nl = TRUE),
            prior = prior(normal(0, 20), nlpar = top) + prior(normal(0, 2), nlpar = middle) +
                    prior(normal(0, 1), nlpar = logslope)""",
    ),
    *_pair("mmrm", "an MMRM", "y ~ baseline + arm * visit + unstr(visit, id)", "sigma ~ 0 + visit"),
    *_pair("arma", "AR(1) residuals", "y ~ x + (1 | id) + ar(time, id, cov = TRUE)"),
    *_pair("latent", "latent AR(1) residuals", "events ~ x + ar(time, id, cov = TRUE)", family="poisson"),
    *_pair("specific", "category-specific effects", "rating ~ x + cs(z)", family="acat"),
    *_pair(
        "items",
        "thresholds for each item",
        "answer | thres(gr = item) ~ x + (1 | person)",
        family="cumulative",
    ),
    *_pair(
        "borrowing",
        "a mixture prior",
        "event ~ treated + x + (1 | site)",
        family="bernoulli",
        spec={"priors": {"b_treated": "0.8 * normal(-0.5, 0.15) + 0.2 * normal(0, 2)"}},
        for_brms="""
            prior = set_prior(check = FALSE,
                "target += log_mix(0.8, normal_lpdf(b[1] | -0.5, 0.15), normal_lpdf(b[1] | 0, 2))")""",
    ),
    *_pair(
        "shared",
        "R2D2 for coefficients and group SDs",
        f"y ~ {' + '.join(f'x{k}' for k in range(12))} + (1 + x0 || g)",
        spec={
            "priors": {
                "b": "R2D2(main = TRUE)",
                "sd": "R2D2()",
                "Intercept": "normal(0, 5)",
                "sigma": "normal(0, 2)",
            }
        },
        for_brms="""
            prior = prior(R2D2(main = TRUE), class = b) + prior(R2D2(), class = sd) +
                    prior(normal(0, 5), class = Intercept) + prior(normal(0, 2), class = sigma)""",
    ),
    *_pair("gp", "an exact Gaussian process", "y ~ gp(x) + z"),
    *_pair("hilbert", "a Gaussian process on a basis", "y ~ gp(x, k = 25) + z"),
    *_pair("smooths", "a surface and a cycle", 'y ~ t2(x, z) + s(season, bs = "cc")'),
    *_pair("membership", "multiple membership", "y ~ x + (1 | mm(first, second, weights = cbind(w1, w2)))"),
    *_pair(
        "outlying",
        "Student-t groups with an SD for each arm",
        'y ~ arm * week + (1 | gr(id, by = arm, dist = "student"))',
    ),
    *_pair("cox", "proportional hazards", "time | cens(censored) ~ arm + x1 + x2 + x3 + x4", family="cox"),
    *_pair("mixture", "a mixture of two regressions", "y ~ x", family="mixture(gaussian, gaussian)"),
    *_pair("wiener", "a drift diffusion model", "rt | dec(upper) ~ strength + arm", family="wiener"),
)


def _published(name: str) -> Case:
    entry = pool.PUBLISHED[name]
    formulas = [entry["formula"]] if isinstance(entry["formula"], str) else entry["formula"]
    given = {key: entry[key] for key in ("family", "spec", "for_brms") if key in entry}
    return Case(name, entry["kind"], name, tuple(formulas), peers=tuple(entry.get("peers", ())), **given)


_NOISY = Case("noisy", "a predictor measured with error", "noisy", ("y ~ me(x, sx)",), peers=())
_MISSING = Case(
    "missing",
    "a predictor with a fifth missing",
    "missing",
    ("y ~ mi(x) + z", "x | mi() ~ z"),
    peers=(),
    spec={"default_priors": "brms", "rescor": False},
    for_brms="formula = bf(y ~ mi(x) + z) + bf(x | mi() ~ z) + set_rescor(FALSE)",
)
SETS: dict[str, tuple[Case, ...]] = {
    "held-out": tuple(map(_published, pool.HELD_OUT)),
    "tuning": tuple(map(_published, pool.TUNING)),
    "hard": (*map(_published, pool.ONCE_SLOW), _NOISY, _MISSING),
    "structured": _STRUCTURED,
    "common": _CASES,
}
CASES = {case.name: case for cases in SETS.values() for case in cases}
