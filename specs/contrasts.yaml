# Contrasts: does yarn break less at each step up in tension?
# With sliding differences (sdif), each coefficient compares a level with the one before it.
data:
  path: ../sample_data/warpbreaks.csv
  factors:
    tension: {levels: [L, M, H], contrasts: sdif}     # undeclared levels would sort as H, L, M
formula: breaks ~ tension
family: negbinomial                                   # counts that vary more than a Poisson's would

priors:
  b: normal(0, 0.5)                                   # on the log scale

summary:
  exponentiate: true                                  # also as rate ratios

effects:
  tension: {means: tension, contrast: consecutive}
