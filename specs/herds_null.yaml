# A multilevel binomial model of new cases of pleuropneumonia, with a risk for each herd.
# It is the null model of herds.yaml. A Bayes factor needs a proper prior on every parameter.
data:
  path: ../sample_data/cbpp.csv
  factors:
    period: {levels: [1, 2, 3, 4], contrasts: orthonormal}
formula: incidence | trials(size) ~ 1 + (1 | herd)
family: binomial

priors:
  Intercept: normal(-2, 1.5)          # log odds
  sd: exponential(1)
