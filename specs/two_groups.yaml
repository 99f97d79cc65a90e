# Two groups: do teeth grow more when vitamin C comes as orange juice (OJ) than as ascorbic acid (VC)?
# The ROPE asks whether the difference matters. The Bayes factor asks whether there is one at all.
data:
  path: ../sample_data/toothgrowth.csv
  filter: dose == 1
  factors:
    supp: {levels: [VC, OJ]}                                    # the first level is the reference
formula: len ~ supp

priors:
  b_suppOJ: {prior: "cauchy(0, 0.707)", scale: sigma}           # on the standardised difference

summary:
  rope: {suppOJ: [-1, 1]}                                       # in the response's units

hypotheses:
  - suppOJ = 0
  - suppOJ > 0
  - {name: cohens_d, test: suppOJ / sigma}

effects:
  supplement: {means: supp, contrast: reference}
