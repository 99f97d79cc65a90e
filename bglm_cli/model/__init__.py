"""The statistics of a spec: parameters, predictors and likelihoods. Nothing about sampling."""
