# The same ratings as a zero-one-inflated beta: a model for the two ends, and one for between them.
extends: rating_gaussian.yaml
formula:
  - rating ~ message                  # the mean of the ratings between the ends
  - phi ~ message                     # their precision
  - zoi ~ message                     # the chance of choosing an end
  - coi ~ message                     # the chance that it is the top one
family: zero_one_inflated_beta

priors:                               # a bare `b` reaches the mean's formula only
  b: normal(0, 1)
  b_phi: normal(0, 1)
  b_zoi: normal(0, 1.5)
  b_coi: normal(0, 1.5)

effects:                              # `message`, inherited, is the overall mean with the ends included
  extremes: {means: message, dpar: zoi, contrast: reference}
