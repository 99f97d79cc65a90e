# Simulated slider ratings, analysed as if they were normal. This model is poor on purpose:
# its checks show replicates beyond both ends of the scale, and no heaps at the ends.
# No check here has a threshold, so the run still exits 0. rating_zoib.yaml does better.
data:
  path: ../sample_data/ratings.csv
  derive:
    rating: slider / 100
formula: rating ~ message

priors:
  b: normal(0, 0.5)

effects:
  message: {means: message, contrast: reference}
