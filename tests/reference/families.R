# Writes families.json: what brms 2.23 computes for each family at fixed parameter values, and its default
# priors. Nothing is compiled: an empty fit is given one hand-made draw, twice over.
# Needs the packages brms, extraDistr, mnormt and jsonlite.
#   Rscript tests/reference/families.R > tests/reference/families.json
suppressMessages(library(brms))
invisible(loadNamespace("rstan"))

d <- data.frame(
  x = c(-1.2, -0.5, 0.1, 0.4, 0.9, 1.5),
  real = c(-0.8, 1.9, 0.4, -2.6, 1.1, 3),
  time = c(0.7, 2.4, 1.1, 0.9, 3.8, 1.6),
  amount = c(0, 2.4, 0, 0.9, 3.8, 1.6),
  share = c(0.12, 0.55, 0.31, 0.86, 0.47, 0.7),
  share0 = c(0, 0.55, 0.31, 0, 0.47, 0.7),
  share01 = c(0, 0.55, 1, 0, 0.47, 1),
  event = c(0, 1, 1, 0, 1, 0),
  count = c(0, 3, 1, 0, 7, 2),
  second = c(4, 1, 0, 2, 1, 5),
  third = c(5, 4, 6, 7, 2, 2),
  n = c(9, 8, 7, 9, 10, 9),
  rating = c(2, 1, 4, 3, 2, 4),
  code = c(0, 1, -1, 2, 1, 0),
  s = c(0.3, 0.5, 0.4, 0.9, 0.7, 0.6),
  large = c(310.25, 12.5, 88.15, 4500, 152.35, 0.9),
  many = c(0, 0, 14, 260, 3100, 41),
  gappy = c(31, NA, 55, 20, 94, 70),
  exposure = c(1.5, 2, 0.7, 3, 2.2, 1.1),
  group = c(1, 1, 2, 2, 3, 3)
)
responses <- list(
  real = c("gaussian", "student", "exgaussian", "skew_normal", "asym_laplace", "von_mises"),
  time = c("lognormal", "shifted_lognormal", "gamma", "weibull", "exponential", "inverse.gaussian"),
  amount = c("hurdle_gamma", "hurdle_lognormal"),
  share = "beta", share0 = "zero_inflated_beta", share01 = "zero_one_inflated_beta", event = "bernoulli",
  count = c("poisson", "negbinomial", "geometric", "zero_inflated_poisson", "zero_inflated_negbinomial",
            "hurdle_poisson", "hurdle_negbinomial"),
  "count | trials(n)" = c("binomial", "beta_binomial", "zero_inflated_binomial", "zero_inflated_beta_binomial"),
  rating = c("cumulative", "sratio", "cratio", "acat", "categorical"),
  "cbind(count, second, third) | trials(n)" = "multinomial"
)
case <- function(left, family, ...) list(left = left, family = family, options = list(...))
plain <- unlist(lapply(names(responses), function(y) lapply(responses[[y]], case, left = y)), recursive = FALSE)
links <- function(left, family, names) lapply(names, function(link) case(left, family, link = link))
varied <- c(
  unlist(lapply(responses$rating[1:4], links, left = "rating", names = c("probit", "cloglog", "cauchit")), recursive = FALSE),
  links("event", "bernoulli", c("probit", "cloglog", "cauchit", "softit")),
  links("count", "poisson", c("identity", "sqrt", "softplus", "squareplus")),
  links("time", "gamma", "inverse"),
  lapply(responses$real[1:5], case, left = "real | cens(code, real + 1)"),
  lapply(responses$time, case, left = "time | cens(code, time + 1)"),
  lapply(responses$count, case, left = "count | cens(code, count + 2)"),
  lapply(c("gaussian", "student", "exgaussian"), case, left = "real | trunc(lb = -3, ub = 3.5)"),
  lapply(c("lognormal", "gamma", "weibull", "exponential"), case, left = "time | trunc(lb = 0.5, ub = 5)"),
  lapply(c("poisson", "negbinomial"), case, left = "count | trunc(ub = 8)"),
  lapply(c("poisson", "negbinomial"), case, left = "third | trunc(lb = 1, ub = 8)"),
  lapply(c("gaussian", "student"), case, left = "real | se(s)"),
  lapply(c("gaussian", "student", "skew_normal"), case, left = "real | se(s, sigma = TRUE)"),
  list(case("rating", "categorical", refcat = "3"), case("rating | thres(4)", "cumulative"))
)

family_of <- function(case) do.call(brmsfamily, c(list(case$family), case$options))
family_text <- function(case) {
  sprintf("%s(%s)", case$family, paste(sprintf("%s = '%s'", names(case$options), case$options), collapse = ", "))
}
other_dpars <- function(case) {
  known_sigma <- grepl("se(s)", case$left, fixed = TRUE)
  setdiff(family_of(case)$dpars, c("mu", if (known_sigma) "sigma"))
}
formula_of <- function(case, right, dpars) {
  do.call(bf, lapply(paste(c(case$left, dpars), "~", right), as.formula))
}

with_draw <- function(fit, draw) {
  fit$fit <- suppressWarnings(new("stanfit", mode = 0L, sim = list(
    samples = list(lapply(draw, rep, 2)), iter = 2, thin = 1, warmup = 0, chains = 1, n_save = 2, warmup2 = 0,
    permutation = list(1:2), pars_oi = names(draw), fnames_oi = names(draw), n_flatnames = length(draw),
    dims_oi = lapply(draw, function(each) integer())
  )))
  fit
}

likelihood <- function(case) {
  fit <- brm(formula_of(case, "x", other_dpars(case)), d, family_of(case), empty = TRUE)
  priors <- as.data.frame(fit$prior)
  dpars <- unique(priors$dpar[priors$class == "b"])
  stems <- ifelse(dpars == "", "b", paste0("b_", dpars))
  intercepts <- ifelse(dpars == "ndt", -1.5, c(0.6, -0.2, 0.3, -0.4)[seq_along(dpars)])
  draw <- c(setNames(intercepts, paste0(stems, "_Intercept")),
            setNames(c(0.3, 0.15, -0.25, 0.2)[seq_along(dpars)], paste0(stems, "_x")))
  if (!is.null(thresholds <- standata(fit)$nthres)) {
    draw <- c(setNames(c(-0.9, 0.2, 1.4, 2)[1:thresholds], sprintf("b_Intercept[%d]", 1:thresholds)), draw[-1])
  }
  fit <- with_draw(fit, draw)
  expected <- tryCatch(unname(colMeans(posterior_epred(fit))), error = function(e) NULL)
  list(left = case$left, family = family_text(case), draw = as.list(draw), log_lik = log_lik(fit)[1, ], epred = expected)
}

defaults <- function(case, predicted = FALSE, right = "1 + (1 | group)") {
  dpars <- if (predicted) other_dpars(case) else character()
  found <- suppressWarnings(default_prior(formula_of(case, right, dpars), d, family_of(case)))
  found <- as.data.frame(found)[found$coef == "" & found$group == "", ]
  keys <- ifelse(found$class == "Intercept", ifelse(found$dpar == "", "mu", found$dpar), found$class)
  bounds <- setNames(paste(found$lb, found$ub, sep = ":"), keys)[!found$class %in% c("Intercept", "sd")]
  list(left = case$left, family = family_text(case), predicted = I(dpars), offset = grepl("offset", right),
       priors = unname(Map(c, keys, found$prior)), bounds = as.list(bounds))
}

scaled <- c(
  links("large", "gaussian", c("identity", "log", "inverse", "softplus", "logit")),
  links("real", "gaussian", "log"), links("I(1 / large)", "gamma", "inverse"),
  links("many", "poisson", c("log", "identity", "sqrt", "squareplus")),
  links("count | trials(n)", "binomial", c("identity", "log")),
  lapply(c("lognormal", "weibull", "student", "skew_normal"), case, left = "large"),
  lapply(c("hurdle_gamma", "hurdle_lognormal", "zero_inflated_negbinomial"), case, left = "many"),
  list(case("I(1 / large)", "inverse.gaussian"), case("gappy | mi()", "gaussian"), case("large | se(s)", "student"))
)
identities <- list(
  case("large", "student", link_sigma = "identity", link_nu = "identity"),
  case("large", "gaussian", link_sigma = "softplus"), case("rating", "cumulative", link_disc = "identity"),
  case("count", "zero_inflated_negbinomial", link_shape = "identity", link_zi = "identity")
)
offsets <- list(
  case("many", "poisson"), case("large", "gaussian"), case("large", "lognormal"), case("event", "bernoulli"),
  case("real", "gaussian", link = "log"), case("gappy | mi()", "gaussian")
)

lines <- function(items) {
  texts <- vapply(items, jsonlite::toJSON, "", auto_unbox = TRUE, digits = I(11), null = "null", na = "null")
  paste0("[\n", paste(texts, collapse = ",\n"), "\n]")
}
cat('{"data": ', jsonlite::toJSON(as.list(d), na = "null"),
    ',\n"likelihoods": ', lines(lapply(c(plain, varied), likelihood)),
    ',\n"priors": ', lines(c(
      lapply(c(plain, scaled), defaults),
      lapply(c(Filter(function(each) length(other_dpars(each)), plain), identities), defaults, predicted = TRUE),
      lapply(offsets, defaults, right = "offset(exposure)")
    )), "}\n", sep = "")
