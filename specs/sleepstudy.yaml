# A multilevel model: how much does each day of short sleep slow people's reactions?
# Every subject has an intercept and a slope of their own, and the two may be correlated.
data: ../sample_data/sleepstudy.csv
formula: Reaction ~ Days + (1 + Days | Subject)

priors:
  b_Days: normal(0, 20)      # ms a day; the other parameters keep brms's defaults

summary:
  rope: {Days: [-2, 2]}      # under 2 ms a day would not matter

hypotheses:
  - Days > 0
  - Days = 0                                                    # a Bayes factor against no effect at all
  - {name: slopes_vary, test: sd_Subject__Days > 2}
  - {name: after_a_week, test: 7 * Days}                        # no comparison: just the estimate

effects:
  typical: {means: Days}                                        # the curve of a typical subject
  subjects: {means: Days, by: Subject, groups: each}            # and of each one
