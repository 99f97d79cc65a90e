# Simulates the tables in this folder and fits the models of models.yaml to them with brms.
# Run it from here: Rscript fit_with_brms.R. It writes brms.json.
suppressMessages({library(brms); library(splines)})
set.seed(7)
n <- 144
d <- data.frame(site = rep(sprintf("s%02d", 1:12), each = 12), t = rep(1:12, 12),
                sp = rep(sprintf("k%d", 1:8), 18), g = sample(c("a", "b"), n, TRUE), o = sample(1:4, n, TRUE),
                x = runif(n), x2 = runif(n), w = runif(n), v = runif(n), z = rnorm(n))
A <- 0.6^abs(outer(1:8, 1:8, "-")); dimnames(A) <- list(sprintf("k%d", 1:8), sprintf("k%d", 1:8))
site <- as.integer(factor(d$site)); u <- matrix(rnorm(24), 12) %*% chol(matrix(c(1, .5, .5, 1), 2))
d$curved <- with(d, sin(6 * x) + ifelse(g == "a", cos(5 * x2), x2^2) + c(0, .2, 1, 1.5)[o] * (1 + .5 * z) + w^2 +
                   v + (t(chol(A)) %*% rnorm(8))[as.integer(factor(sp))] + rnorm(n, 0, .5))
true1 <- rnorm(n, 2); true2 <- .5 * true1 + rnorm(n)
d$s1 <- runif(n, .2, .5); d$s2 <- .3; d$m1 <- rnorm(n, true1, d$s1); d$m2 <- rnorm(n, true2, d$s2)
d$noisy <- true1 * (1 + .3 * d$z) - .5 * true2 + rnorm(n)
d$series <- .5 * d$z + 1.5 * u[site, 1] + c(replicate(12, arima.sim(list(ar = c(.4, .1)), 12)))
d$events <- rpois(n, exp(1 + .3 * d$z + .6 * u[site, 2]))
X <- matrix(rnorm(n * 8), n, dimnames = list(NULL, paste0("p", 1:8))); d <- cbind(d, X)
d$sparse <- drop(X %*% c(1, -.5, rep(0, 6))) + rnorm(n); d$dense <- drop(X %*% rnorm(8, 0, .3)) + rnorm(n)
e <- matrix(rnorm(2 * n), n) %*% chol(matrix(c(1, .6, .6, 1), 2)) / sqrt(rchisq(n, 5) / 5) * exp(.3 * d$z)
d$left <- d$z + e[, 1]; d$right <- 2 - d$z + e[, 2]
d$decay <- (10 + 2 * u[site, 1]) * exp(-.2 * d$t) + rnorm(n, 0, .4)
d <- d[sample(n), ]
d[] <- lapply(d, function(column) if (is.double(column)) round(column, 3) else column)
copies <- lapply(1:2, function(i) transform(d[1:40, c("left", "z")], z = replace(z, 1:12, round(rnorm(12), 3))))
write.csv(d, "table.csv", row.names = FALSE); write.csv(A, "relatedness.csv")
for (i in 1:2) write.csv(copies[[i]], sprintf("imputed%d.csv", i), row.names = FALSE)

run <- function(..., fitter = brm, data = d, delta = .95) {
  fit <- fitter(..., data = data, backend = "cmdstanr", chains = 4, iter = 3000, warmup = 750, seed = 1,
                control = list(adapt_delta = delta), refresh = 0, silent = 2)
  kept <- grep("^(lp|Intercept|Xme|s_|sdb|r_site|nu_|R2D2_tau2)", variables(fit), invert = TRUE, value = TRUE)
  found <- posterior::summarise_draws(as_draws(fit, variable = kept), ~quantile(.x, c(.1, .5, .9)), "ess_bulk", "ess_tail")
  setNames(lapply(seq_along(kept), function(i) as.numeric(found[i, -1])), found$variable)
}
many <- paste0("p", 1:8, collapse = " + ")
fits <- list(
  curves = run(curved ~ s(x) + s(x2, by = g, k = 5) + mo(o) * z + bs(w, df = 4) + ns(v, df = 2) + (1 | gr(sp, cov = A)),
               data2 = list(A = A), delta = .99),
  linked = run(bf(noisy ~ me(m1, s1) * z + me(m2, s2)) + bf(series ~ z + ar(t, site, p = 2) + (1 | p | site)) +
                 bf(events ~ z + (1 | p | site), family = poisson()) + set_rescor(FALSE)),
  shrunken = run(bf(paste("sparse ~", many)) + bf(paste("dense ~", many)) + set_rescor(FALSE), delta = .995,
                 prior = prior(horseshoe(3, par_ratio = 0.3), resp = sparse) + prior(R2D2(0.4, 3), resp = dense)),
  heavy = run(bf(mvbind(left, right) ~ z, sigma ~ z) + set_rescor(TRUE), family = student()),
  decay = run(bf(decay ~ a * exp(-k * t), a ~ 1 + (1 | site), k ~ 1, nl = TRUE),
              prior = prior(normal(10, 5), nlpar = a) + prior(normal(0, 0.5), nlpar = k, lb = 0)),
  imputed = run(left ~ z, fitter = brm_multiple, data = copies)
)
about <- paste("brms", packageVersion("brms"), "with 9,000 draws: 10%, 50%, 90%, bulk ESS, tail ESS")
writeLines(jsonlite::toJSON(list(about = about, fits = fits), digits = I(5), auto_unbox = TRUE, pretty = TRUE), "brms.json")
