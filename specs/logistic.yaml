# Logistic regression: on which days is ozone high?
# Ozone is missing on 37 days. The report counts the rows that this drops.
data:
  path: ../sample_data/airquality.csv
  derive:
    high: Ozone > 50                  # parts per billion
    temp10: Temp / 10                 # so that an odds ratio is for 10 degrees Fahrenheit
formula: high ~ temp10 + Wind
family: bernoulli

priors:
  b: normal(0, 2.5)

summary:
  exponentiate: true                  # odds ratios

hypotheses:
  - Wind < 0

effects:
  chance: {means: Temp, by: Wind, at: {Wind: [5, 10, 15]}}        # temp10 follows Temp on the grid
  per_degree: {slopes: Temp, average: observed}                   # the average marginal effect
