# Makes emmeans.json: what emmeans gives for three made-up draws of each model's coefficients.
# Run from the repository's root: Rscript tests/reference/emmeans.R
library(emmeans)
set.seed(1)
cars <- read.csv("sample_data/mtcars.csv")
breaks <- read.csv("sample_data/warpbreaks.csv", stringsAsFactors = TRUE)[-c(1, 2, 3, 30), ]

reference <- function(formula, data, link, size, effects) {
  names <- colnames(model.matrix(formula, data))
  draws <- round(matrix(rnorm(3 * length(names), 0, size), 3, dimnames = list(NULL, names)), 4)
  grid <- function(...) qdrg(formula, data = data, mcmc = draws, link = link, ...)
  values <- lapply(effects(grid), function(e) t(e@linfct %*% t(e@post.beta) + if (is.null(e@grid$.offset.)) 0 else e@grid$.offset.))
  list(names = names, draws = unname(draws), effects = lapply(values, unname))
}

cases <- list(
  factorial = reference(~ wool * tension, breaks, "identity", 5, function(grid) {
    by <- emmeans(grid(), ~ tension | wool)
    list(
      tension = emmeans(grid(), ~tension), cells = emmeans(grid(), ~ wool * tension),
      pairwise = contrast(by, "pairwise"), reference = contrast(by, "trt.vs.ctrl"),
      consecutive = contrast(by, "consec")
    )
  }),
  logit = reference(~ factor(cyl) + am * wt + log(hp) + offset(qsec / 20), cars, "logit", 0.3, function(grid) {
    list(
      link = emmeans(grid(), ~cyl), response = emmeans(regrid(grid()), ~cyl),
      pairwise = pairs(emmeans(regrid(grid()), ~ am | cyl)),
      curve = emmeans(regrid(grid(at = list(wt = c(4, 2), hp = c(100, 200)))), ~ wt | am)
    )
  })
)

# emtrends needs a fitted model, so its one "draw" is the least-squares estimate.
fit <- lm(mpg ~ poly(wt, 2) * hp + am * wt:qsec, cars)
slopes <- emtrends(fit, ~hp, var = "wt", at = list(hp = c(100, 200)), delta.var = 1e-8)
cases$trends <- list(
  names = names(coef(fit)), draws = t(unname(coef(fit))),
  effects = list(slopes = t(predict(slopes)), pairwise = t(predict(pairs(slopes))))
)
cases$version <- as.character(packageVersion("emmeans"))
jsonlite::write_json(cases, "tests/reference/emmeans.json", digits = 12, auto_unbox = TRUE)
