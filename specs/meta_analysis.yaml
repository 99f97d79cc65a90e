# A three-level meta-analysis of simulated effect sizes: sampling error, experiments, studies.
# se() gives each row's known standard error, which also brings the forest plot, tau and I2.
data: ../sample_data/experiments.csv
formula: effect | se(se) ~ 1 + (1 | study/experiment)     # experiment 1 of one study is not that of another

priors:
  Intercept: normal(0, 1)             # the pooled standardised mean difference
  sd: normal(0, 0.5)                  # half-normal, since an SD is positive

summary:
  rope: {Intercept: [-0.1, 0.1]}

hypotheses:
  - Intercept > 0.2                   # more than a small effect?
