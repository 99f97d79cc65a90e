# usage: Rscript fit_rstanarm.R JOB.json
suppressMessages(library(rstanarm))
job <- jsonlite::fromJSON(commandArgs(trailingOnly = TRUE))
family <- switch(job$family, gaussian = gaussian(), poisson = poisson(), negbinomial = neg_binomial_2(), binomial())
fitter <- if (grepl("|", job$formulas, fixed = TRUE)) stan_glmer else stan_glm
fit <- fitter(
  as.formula(job$formulas), data = read.csv(job$data), family = family,
  chains = 4, cores = job$cores, iter = 2 * job$draws, seed = job$seed, refresh = 0
)
print(fit)

draws <- as.matrix(fit)
draws <- draws[, !startsWith(colnames(draws), "b["), drop = FALSE]
# Sigma[g:a,b] is a covariance: turn it into the SDs and correlations that the other tools report.
covariances <- draws
for (name in grep("^Sigma\\[", colnames(draws), value = TRUE)) {
  parts <- regmatches(name, regexec("^Sigma\\[([^:]+):(.+),(.+)\\]$", name))[[1]]
  sd <- \(effect) sqrt(covariances[, sprintf("Sigma[%s:%s,%s]", parts[2], effect, effect)])
  draws[, name] <- if (parts[3] == parts[4]) sd(parts[3]) else covariances[, name] / sd(parts[3]) / sd(parts[4])
}
write.csv(draws, "draws.csv", row.names = FALSE)
run <- list(version = format(packageVersion("rstanarm")), divergences = rstan::get_num_divergent(fit$stanfit))
jsonlite::write_json(run, "run.json", auto_unbox = TRUE)
