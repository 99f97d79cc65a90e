# Centring and informative priors: fuel economy by weight and power.
# Centred predictors in round units give coefficients that one can have an opinion about.
data:
  path: ../sample_data/mtcars.csv
  derive:
    weight: center(wt)                # in 1,000 lb, from the average car
    power: center(hp / 100)           # in 100 hp
formula: mpg ~ weight + power

priors:
  Intercept: normal(20, 5)            # miles per gallon of an average car
  b_weight: normal(-4, 3)             # heavier cars surely use more fuel
  b_power: normal(-2, 3)
  sigma: exponential(0.3)

checks:
  sensitivity: true                   # how much do these priors move the result?

hypotheses:
  - weight < power                    # does 1,000 lb cost more than 100 hp?
