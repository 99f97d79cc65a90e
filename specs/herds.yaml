# Does the risk change between periods? Compare this model with its null by a Bayes factor:
#   bglm compare specs/herds_null.yaml specs/herds.yaml --method bridge
extends: herds_null.yaml              # the same data, family and other priors
formula: incidence | trials(size) ~ period + (1 | herd)

priors:
  b: normal(0, 1)

effects:
  risk: {means: period, groups: population}       # averaged over herds, not the risk of a typical herd
