data:
  path: rows.csv
  derive:
    z: scale(x)
    high: t > median(t)
  factors:
    arm: {levels: [2, 1], labels: [placebo, drug]}
formula:
  - rt | weights(w, scale = TRUE) ~ z + high + arm + poly(t, 2) + ns(u, df = 2) + mo(dose) + (1 | site:arm)
  - rating ~ center(x) + bs(u, df = 3) + s(t, k = 4) + (1 | gr(species, cov = "related.csv"))
family: [shifted_lognormal, cumulative]
priors:
  b: normal(0, 0.2)
  Intercept: normal(0, 1)
  sd: exponential(4)
  sds: exponential(4)
  sigma: exponential(4)
  ndt: uniform(0, 0.3)
sampler: {chains: 1, draws: 20, seed: 1}
