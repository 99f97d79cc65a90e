"""Stopping ratios: `P(y = k | y >= k) = F(disc * (threshold[k] - mu))`."""

from bglm_cli.families.ordinal import Sequential


class Sratio(Sequential):
    name = "sratio"
    stan_comment = "Stopping ratios: P(y = k | y >= k) = F(disc * (thresholds[k] - mu))."
    log_concave_links = ("logit", "probit", "cloglog")
    models_stopping = True
