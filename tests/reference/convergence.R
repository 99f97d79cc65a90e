# Writes convergence.csv: Rscript tests/reference/convergence.R > tests/reference/convergence.csv
# The chains come from a congruential generator, so that the test can make the same ones.
library(posterior)

chains <- function(phi, length, shift, digits) {
  state <- 1
  noise <- vapply(seq_len(4 * length), function(i) (state <<- (16807 * state) %% 2147483647), 0)
  draws <- apply(matrix(qnorm(noise / 2147483647), length), 2, stats::filter, phi, "recursive")
  round(sweep(draws, 2, shift * 0:3, "+"), digits)
}

cases <- expand.grid(phi = c(-0.6, 0, 0.95), length = c(21, 251), shift = c(0, 1), digits = c(1, 12))
figures <- t(apply(cases, 1, function(case) {
  x <- do.call(chains, as.list(case))
  suppressWarnings(c(rhat = rhat(x), ess_bulk = ess_bulk(x), ess_tail = ess_tail(x), mcse_mean = mcse_mean(x)))
}))
write.csv(cbind(cases, signif(figures, 10)), stdout(), row.names = FALSE)
