# Centring and informative priors: fuel use by weight and power.
# Centred predictors in round units give coefficients that one can have an opinion about.
data:
  path: ../sample_data/mtcars.csv
  derive:
    fuel: 100 / mpg                   # gallons per 100 miles
    weight: center(wt)                # in 1,000 lb, from the average car
    power: center(hp / 100)           # in 100 hp
formula: fuel ~ weight + power

priors:
  Intercept: normal(5, 2)             # what an average car uses
  b_weight: normal(1.5, 1)            # heavier cars very likely use more
  b_power: normal(0.5, 1)
  sigma: exponential(1)

checks:
  sensitivity: true                   # how much do these priors move the result?

hypotheses:
  - weight > power                    # does 1,000 lb cost more than 100 hp?
