# A 2 x 3 factorial design, reported as cell means, simple effects and effect sizes.
data:
  path: ../sample_data/toothgrowth.csv
  factors:
    # Orthonormal coding gives every pair of levels the same prior on its difference.
    supp: {levels: [OJ, VC], contrasts: orthonormal}
    dose: {levels: [0.5, 1, 2], contrasts: orthonormal}
formula: len ~ supp * dose

priors:
  b: normal(0, 10)

checks:
  predictive:
    - dens_overlay
    - {type: stat_grouped, stat: sd, group: dose}         # is one SD right for every dose?

effects:
  cells: {means: supp, by: dose, contrast: pairwise}      # OJ - VC at each dose
  sizes: {means: supp, by: dose, contrast: pairwise, measure: cohens_d}
  doses: {means: dose, contrast: consecutive}             # averaged over the supplements
