"""The models that are timed, as each tool spells them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    data: str  # a table of datasets.py
    formulas: tuple[str, ...]  # for bglm and brms
    family: str = "gaussian"
    formula_for: tuple[tuple[str, str], ...] = ()  # (peer, its own spelling of the first formula)
    beyond: tuple[str, ...] = ()  # the peers that cannot fit it
    focus: str = ""  # a numeric predictor; if given, the commands that follow a fit are timed too
    peers_analyse: bool = True  # False where brms would take hours to make the fit that they start from

    def formulas_of(self, tool: str) -> tuple[str, ...]:
        return (dict(self.formula_for).get(tool, self.formulas[0]), *self.formulas[1:])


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
        formula_for=(("rstanarm", f"cbind(y, n - y) ~ {_DOSE}"), ("bambi", f"p(y, n) ~ {_DOSE}")),
    ),
    Case(
        "meta", "meta-analysis", "meta", ("effect | se(se) ~ 1 + (1 | study)",), beyond=("rstanarm", "bambi")
    ),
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
        beyond=("rstanarm", "bambi"),
    ),
    Case(
        "ordinal",
        "inhaler, multilevel ordinal",
        "inhaler",
        ("rating ~ treat + period + carry + (1 | subject)",),
        "cumulative",
        beyond=("rstanarm",),
    ),
    Case(
        "distributional",
        "Gaussian with a formula for sigma",
        "distributional",
        ("y ~ x + arm", "sigma ~ x + arm"),
        beyond=("rstanarm",),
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
)
# Real tables of other kinds, as a guard against tuning to the cases above.
FURTHER = (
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
        beyond=("rstanarm", "bambi"),
    ),
    Case("bdf", "bdf, pupils in schools", "bdf", ("language ~ iq + ses + sex + (1 + iq | school)",)),
    Case("quine", "quine, negative binomial", "quine", ("Days ~ Eth * Age + Sex + Lrn",), "negbinomial"),
    Case(
        "mcycle",
        "mcycle, smooths of the mean and sigma",
        "mcycle",
        ("accel ~ s(times)", "sigma ~ s(times)"),
        beyond=("rstanarm", "bambi"),
    ),
)
CASES = {case.name: case for case in (*_CASES, *FURTHER)}
