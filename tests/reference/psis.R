# The figures in tests/analysis/test_psis.py. The ratios are quantiles, so that Python can make the same.
p <- (seq_len(4000) - 0.5) / 4000
ratios <- cbind(0.3 * qnorm(p), 2 * qnorm(p), 0.5 * qnorm(p)^2, 0.9 * qexp(p), -qnorm(p, 3)^2)
smoothed <- suppressWarnings(loo::psis(ratios, r_eff = 1))
print(loo::pareto_k_values(smoothed), digits = 10)
print(apply(weights(smoothed, log = FALSE), 2, max), digits = 10)
print(suppressWarnings(loo::loo(-ratios, r_eff = 1))$pointwise[, "elpd_loo"], digits = 10)
