"""Rows far in a tail, where a naive formula gives 0 or 1, with log-likelihoods worked out another way."""

import numpy as np
from scipy import integrate, special, stats

from bglm_cli.families.values import Value
from tests.families.cases import THRESHOLDS, response_of
from tests.families.oracles import PLAIN
from tests.families.programs import Block


def _block(family, left, columns, **linear):
    response, outcome = response_of(family, left, **{name: [x, x] for name, x in columns.items()})
    values = {name: Value(np.array([[float(x)]])) for name, x in linear.items()}
    values["mu"] = Value(np.full((1, 2), float(linear["mu"])), response.link("mu"))
    if response.vectors:
        values["thresholds"] = Value(THRESHOLDS[None, None])
    return Block(response, outcome, values)


def _log_integral(log_density, near, far):
    """By quadrature, scaled by the density at the end where it is greatest."""
    area = integrate.quad(lambda y: np.exp(log_density(y) - log_density(near)), near, far, epsabs=0)[0]
    return log_density(near) + np.log(abs(area))


def _censored(family, code, y, far, **p):
    mu = np.log(p["mu"]) if family.endswith("(log)") else p["mu"]
    block = _block(family, "y | cens(c, y2)", {"y": y, "c": code, "y2": far}, **p | {"mu": mu})
    law = PLAIN[family.removesuffix("(log)")](**p)
    if hasattr(law, "pmf"):
        return block, special.logsumexp(
            law.logpmf(np.arange(y + 1, far + 1) if code > 0 else np.arange(y + 1))
        )
    return block, _log_integral(law.logpdf, y, far)


def _truncated(family, y, lower, far, **p):
    log_density = PLAIN[family](**p).logpdf
    block = _block(family, f"y | trunc(lb = {lower})", {"y": y}, **p)
    return block, log_density(y) - _log_integral(log_density, lower, far)


def _middle_category(link, log_density, mu):
    ends = sorted(THRESHOLDS[:2] - mu, key=abs)
    return _block(f"cumulative({link})", "y | thres(3)", {"y": 2}, mu=mu), _log_integral(log_density, *ends)


def _overdispersion_gone():
    block = _block("negbinomial", "y", {"y": 7}, mu=np.log(4), shape=1e14)
    return block, stats.poisson.logpmf(7, 4)


TAILS = {
    "gaussian above 12 SDs": _censored("gaussian", 1, 12, 20, mu=0, sigma=1),
    "gaussian above 60 SDs": _censored("gaussian", 1, 60, 62, mu=0, sigma=1),
    "gaussian below 60 SDs": _censored("gaussian", -1, -60, -62, mu=0, sigma=1),
    "gaussian between 40 and 40.01": _censored("gaussian", 2, 40, 40.01, mu=0, sigma=1),
    "gaussian truncated at 50 SDs": _truncated("gaussian", 50.1, 50, 52, mu=0, sigma=1),
    "student above": _censored("student", 1, 40, 400, mu=0, sigma=1, nu=30),
    "lognormal above": _censored("lognormal", 1, 100, 120, mu=0, sigma=0.1),
    "gamma above": _censored("gamma(log)", 1, 60, 90, mu=1, shape=3),
    "gamma below": _censored("gamma(log)", -1, 1e-4, 0, mu=1, shape=12),
    "weibull above": _censored("weibull(log)", 1, 40, 41, mu=1, shape=2),
    "weibull below": _censored("weibull(log)", -1, 1e-6, 0, mu=1, shape=5),
    "inverse gaussian above": _censored("inverse.gaussian(log)", 1, 90, 130, mu=1, shape=3),
    "exgaussian below": _censored("exgaussian", -1, -45, -48, mu=0, sigma=1, beta=1),
    "skew normal's short tail": _censored("skew_normal", -1, -5, -6, mu=0, sigma=1, alpha=6),
    "skew normal at the switch": _censored("skew_normal", 1, 1.7, 5, mu=0, sigma=1, alpha=-6),
    "poisson above": _censored("poisson(log)", 1, 60, 200, mu=2),
    "poisson below": _censored("poisson(log)", -1, 3, 4, mu=200),
    "negbinomial above": _censored("negbinomial(log)", 1, 150, 500, mu=2, shape=3),
    "negbinomial near poisson": _overdispersion_gone(),
    "probit success at -45": (_block("bernoulli(probit)", "y", {"y": 1}, mu=-45), stats.norm.logcdf(-45)),
    "cloglog success at -60": (_block("bernoulli(cloglog)", "y", {"y": 1}, mu=-60), -60),
    "logit failure at 800": (_block("binomial", "y | trials(1)", {"y": 0}, mu=800), -800),
    "hurdle with a tiny rate": (_block("hurdle_poisson", "y", {"y": 2}, mu=-50, hu=0.5), -50 - np.log(4)),
    "inflation with a huge rate": (_block("zero_inflated_poisson", "y", {"y": 0}, mu=30, zi=0.5), -np.log(2)),
    "von mises at kappa 5000": (
        _block("von_mises", "y", {"y": 0.1}, mu=0, kappa=5e3),
        stats.vonmises.logpdf(0.1, 5e3),
    ),
    **{
        f"probit category at {mu}": _middle_category("probit", stats.norm.logpdf, mu)
        for mu in (-50, -12, 12, 50)
    },
    **{f"logit category at {mu}": _middle_category("logit", stats.logistic.logpdf, mu) for mu in (-900, 50)},
    "cloglog category at 40": _middle_category("cloglog", stats.gumbel_l.logpdf, 40),
}
