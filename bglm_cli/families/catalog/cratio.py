"""Continuation ratios: `P(y > k | y >= k) = F(disc * (mu - threshold[k]))`."""

from bglm_cli.families.ordinal import Sequential


class Cratio(Sequential):
    name = "cratio"
    stan_comment = "Continuation ratios: P(y > k | y >= k) = F(disc * (mu - thresholds[k]))."
    log_concave_links = ("logit", "probit", "cloglog")
    models_stopping = False
