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

# Nesting and empty cells. Aliased coefficients are NA in least squares, and 0 in the one "draw".
nested <- expand.grid(drug = paste0("d", 1:5), sex = c("f", "m"), copy = 1:3)[-c(1, 7, 8), ]
nested$route <- ifelse(nested$drug %in% c("d1", "d2"), "inj", "oral")
nested$batch <- paste0("b", c(1, 2, 1, 2, 3)[nested$drug])
nested$maker <- c("p", "q", "r", "r", "s")[nested$drug]
nested$x <- round(rnorm(nrow(nested)), 2)
nested$y <- round(as.numeric(nested$drug)^2 * (1 + (nested$sex == "m")) + nested$x + rnorm(nrow(nested)), 2)
least_squares <- function(formula, data, effects) {
  fit <- lm(formula, data)
  list(
    data = data, names = names(coef(fit)), draws = t(unname(replace(coef(fit), is.na(coef(fit)), 0))),
    effects = lapply(suppressMessages(effects(fit)), function(e) t(summary(e)[[attr(summary(e), "estName")]]))
  )
}
routes <- function(fit) list(route = emmeans(fit, ~route), pairwise = pairs(emmeans(fit, ~route)), sex = emmeans(fit, ~sex))
gappy <- subset(nested, drug != "d5" | sex == "f")
cases$nested <- least_squares(y ~ route + drug * sex + x, nested, function(fit) c(routes(fit), drug = emmeans(fit, ~drug)))
cases$deeper <- least_squares(y ~ route + maker + drug + sex, nested, routes)
cases$reused <- least_squares(y ~ route / batch + sex, nested, routes)
cases$gappy <- least_squares(y ~ route + drug * sex, gappy, routes)
cases$aliased <- least_squares(y ~ sex + drug + dose, transform(nested, dose = as.numeric(drug)^3), function(fit) {
  list(drug = emmeans(fit, ~drug), pairwise = pairs(emmeans(fit, ~sex)))
})
cases$version <- as.character(packageVersion("emmeans"))
jsonlite::write_json(cases, "tests/reference/emmeans.json", digits = 12, auto_unbox = TRUE)
