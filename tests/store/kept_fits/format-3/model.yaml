data:
  path: sleepstudy.csv
  derive: {day: center(Days), week: 'ifelse(Days < 7, "first", "second")'}
formula: Reaction ~ day + week + (1 + day | Subject)
priors:
  b: normal(0, 20)
sampler: {chains: 2, draws: 100}
checks:
  convergence: {rhat: 1.2, ess: 0}
hypotheses: [day > 10]
