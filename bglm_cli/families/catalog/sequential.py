"""The sequential ordinal families, `sratio` and `cratio` (Tutz, 1991)."""

from bglm_cli.families.ordinal import Sequential


class Sratio(Sequential):
    """Stopping ratios: `P(y = k | y >= k) = F(disc * (threshold[k] - mu))`."""

    name = "sratio"
    stan_comment = "Stopping ratios: P(y = k | y >= k) = F(disc * (thresholds[k] - mu))."
    log_concave_links = ("logit", "probit", "cloglog")
    models_stopping = True


class Cratio(Sequential):
    """Continuation ratios: `P(y > k | y >= k) = F(disc * (mu - threshold[k]))`."""

    name = "cratio"
    stan_comment = "Continuation ratios: P(y > k | y >= k) = F(disc * (mu - thresholds[k]))."
    log_concave_links = ("logit", "probit", "cloglog")
    models_stopping = False
