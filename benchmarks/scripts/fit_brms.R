# usage: Rscript fit_brms.R JOB.json
suppressMessages(library(brms))
job <- jsonlite::fromJSON(commandArgs(trailingOnly = TRUE))
options(cmdstanr_write_stan_file_dir = job$cache)  # keeps the executable between processes
data <- read.csv(job$data)
family <- if (grepl("(", job$family, fixed = TRUE)) eval(str2lang(job$family)) else job$family
arguments <- list(
  data = data, family = family, backend = "cmdstanr",
  chains = 4, cores = job$cores, iter = 2 * job$draws, seed = job$seed, refresh = 0
)
more <- eval(str2lang(sprintf("list(%s)", job$more)))
arguments[names(more)] <- more
if (is.null(arguments$formula)) arguments$formula <- do.call(bf, lapply(job$formulas, as.formula))
if (!is.null(job$prior)) {
  # What hypothesis() and bridge_sampler() need to have been asked for when fitting.
  arguments <- c(arguments, list(
    prior = set_prior(job$prior, class = "b"), sample_prior = "yes", save_pars = save_pars(all = TRUE)
  ))
}
fit <- do.call(brm, arguments)
print(summary(fit))

if (is.null(job$save)) {
  reported <- "^(b|bs|bsp|bcs|sd|sds|sdgp|lscale|cor|cortime|df|sigma|meanme|sdme)_|^(ar|ma|sbhaz)\\[|^(sigma|shape|theta)[0-9]*$"
  others <- "^(cosy|sdcar|rhocar|car|bs|ndt|bias|delta|hu|zi|nu|phi)$"
  draws <- as_draws_df(fit, variable = paste(reported, others, sep = "|"), regex = TRUE)
  draws <- as.data.frame(draws)[posterior::variables(draws)]
  divergences <- sum(nuts_params(fit, pars = "divergent__")$Value)
  data.table::fwrite(draws, "draws.csv")
  jsonlite::write_json(list(version = format(packageVersion("brms")), divergences = divergences), "run.json",
                       auto_unbox = TRUE)
} else if (is.null(job$prior)) {
  saveRDS(fit, job$save, compress = FALSE)
} else {
  # Bridge sampling needs an rstan model: compile it now, so that the timed call does not.
  prefix <- Sys.getenv("CONDA_PREFIX")
  Sys.setenv(TBB_INC = file.path(prefix, "include"), TBB_LIB = file.path(prefix, "lib"))
  if (!nzchar(system.file(package = "BH"))) {
    boost <- Sys.glob(file.path(Sys.getenv("CMDSTAN"), "stan/lib/stan_math/lib/boost_*"))
    rstan::rstan_options(boost_lib = boost)
  }
  saveRDS(add_rstan_model(fit), job$save, compress = FALSE)
}
