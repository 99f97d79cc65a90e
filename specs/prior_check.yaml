# A prior predictive check: would these priors expect trees of a believable volume?
# To see it before any fitting: bglm ppcheck specs/prior_check.yaml --prior
data: ../sample_data/trees.csv
formula: Volume ~ log(Girth) + log(Height)
family: lognormal

priors:                               # every prior must be proper, to be drawn from
  Intercept: normal(3.4, 0.7)         # an average tree has about 30 cubic feet
  b_log(Girth): normal(2, 0.5)        # a cone's volume goes with the square of its girth
  b_log(Height): normal(1, 0.5)       # and in step with its height
  sigma: exponential(5)

checks:
  prior_predictive:
    - ecdf_overlay
    - {type: stat, stat: median}
    - {type: stat, stat: max}
