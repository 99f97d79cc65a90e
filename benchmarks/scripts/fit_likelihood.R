# usage: Rscript fit_likelihood.R JOB.json. A maximum-likelihood fit by lme4 or glmmTMB, with its summary.
job <- jsonlite::fromJSON(commandArgs(trailingOnly = TRUE))
data <- read.csv(job$data)
formula <- as.formula(job$formulas)
family <- switch(job$family, gaussian = gaussian(), poisson = , zero_inflated_poisson = poisson(), binomial())
fit <- if (job$tool == "glmmtmb") {
  if (job$family == "negbinomial") family <- glmmTMB::nbinom2()
  glmmTMB::glmmTMB(formula, data, family, ziformula = if (startsWith(job$family, "zero_inflated")) ~1 else ~0)
} else if (job$family == "gaussian") {
  lme4::lmer(formula, data)
} else if (job$family == "negbinomial") {
  lme4::glmer.nb(formula, data)
} else {
  lme4::glmer(formula, data, family)
}
print(summary(fit))
package <- if (job$tool == "glmmtmb") "glmmTMB" else "lme4"
jsonlite::write_json(list(version = format(packageVersion(package))), "run.json", auto_unbox = TRUE)
