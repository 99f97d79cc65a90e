"""Stopping ratios: `P(y = k | y >= k) = F(disc * (threshold[k] - mu))`."""

from bglm_cli.families.ordinal import Sequential


class Sratio(Sequential):
    name = "sratio"
    models_stopping = True
