# Writes encodings.json: what R, splines, MASS and brms make of a small simulated table.
# Run from this folder: Rscript encodings.R
suppressMessages({library(splines); library(brms)})
icuSetCollate(locale = "en_US")
set.seed(1)
n <- 24
d <- data.frame(
  x = round(runif(n, 1, 9), 2), z = round(rnorm(n), 2), w = round(rexp(n), 2) + 0.1, k = sample(c(2, 10, 5), n, TRUE),
  a = gl(3, 8, labels = c("lo", "mid", "hi")), b = gl(2, 1, n, labels = c("u", "v")), c = gl(2, 2, n, labels = c("p", "q")),
  o = ordered(sample(rep(1:6, 4)), labels = letters[1:6]), l = runif(n) > 0.5
)
new <- transform(d[c(1, 9, 20), ], x = c(0.2, 4.5, 11), z = c(-4, 0, 3))
gaps <- data.frame(
  x = c(0.5, 1.5, 2.5, -2.5, 0.15, 2.675, NA, 10, 0, 1250), p = c(rep(c(TRUE, FALSE, NA), 3), TRUE),
  q = c(rep(c(TRUE, FALSE, NA), each = 3), TRUE), g = factor(c("a", "b", NA, "c", "a", "b", "c", "a", "1", "b"))
)
column <- function(v) list(
  kind = if (is.factor(v) || is.character(v)) "factor" else if (is.logical(v)) "logical" else "number",
  values = I(if (is.factor(v)) as.character(v) else as.vector(v)), levels = I(as.character(levels(v))), ordered = is.ordered(v)
)
# Two fixed weighted sums stand for each column, which keeps the file small.
digest <- function(m) unname(rbind(sin(seq_len(nrow(m))), 1 / seq_len(nrow(m))) %*% m)
slopes <- function(m) m[, colnames(m) != "(Intercept)", drop = FALSE]

design <- function(right, contrasts = NULL) {
  coding <- lapply(contrasts, function(choice) {
    if (is.matrix(choice)) choice else if (choice == "sdif") MASS::contr.sdif(3) else paste0("contr.", choice)
  })
  frame <- model.frame(as.formula(paste("~", right)), d)
  build <- function(f) slopes(model.matrix(terms(frame), f, if (length(coding)) coding))
  fresh <- suppressWarnings(model.frame(terms(frame), new, xlev = .getXlevels(terms(frame), frame)))
  list(right = right, contrasts = contrasts, names = I(colnames(build(frame))), digest = digest(build(frame)),
       intercept = attr(terms(frame), "intercept") == 1, new = digest(build(fresh)))
}
rights <- c(
  "x", "x + z - 1", "a", "0 + a", "a - 1 + 1", "-1 + x + a + b", "a - 0", "a * b", "a * b * c", "a:b", "0 + a:b", "a + a:b",
  "a:x", "x:a", "x + x:a", "0 + x + x:a", "0 + a:x + b", "0 + x:a + x:b", "x:a + x:b", "a * x * z", "a/b", "a/b/c", "a/x",
  "0 + a/x", "(a + b)/c", "a/(b + c)", "a + b %in% a", "(x + z) %in% a", "(a + b + c)^2", "(a + b + c + x)^3",
  "(a + b + c)^2 - a:b", "a * b - a", "a * b * c - a:b:c", "a * b * c - a:b", "a:b + a:c", "a:b + b:c + a:c", "x + z - x + x",
  "x - (z - 1)", "(a + b):(c + x)", "(a + b) * (c + x)", "(1 + a) * x", "a:b:c + a", "x + x", "x:x", "l", "0 + l", "l * x", "o",
  "0 + o", "o * b", "factor(k)", "factor(k):x", "ordered(k)", "log(x) + I(z^2)", "I(x * z / 2 - 1)", "I(x > 4)", "(x > 4) * z",
  "sqrt(w):a", "x + offset(log(w))", "scale(x) * b", "scale(x, scale = FALSE)", "scale(x, center = FALSE)", "scale(x, center = 2, scale = 3)",
  "poly(x, 1)", "poly(x, 3)", "poly(x, degree = 8)", "poly(x, 2, raw = TRUE)", "poly(x, 2) * a", "poly(x, 2):poly(z, 2)",
  "bs(x)", "bs(x, df = 6)", "bs(x, 4, degree = 1)", "bs(x, knots = c(3, 5), degree = 2)", "0 + bs(x, df = 5, intercept = TRUE)",
  "bs(x, df = 5, Boundary.knots = c(0, 10))", "ns(x)", "ns(x, 2)", "ns(x, df = 5)", "ns(x, knots = c(3, 5)) * b",
  "0 + ns(x, 4, intercept = TRUE)", "ns(x, 3, Boundary.knots = c(2, 8))", "relevel(a, ref = \"hi\")",
  "cut(x, c(-Inf, 3, 6, Inf))", "factor(k, levels = c(10, 5, 2), labels = c(\"t\", \"f\", \"w\"))", "as.numeric(o)"
)
designs <- c(
  lapply(rights, design),
  lapply(c("treatment", "sum", "helmert", "sdif", "poly"), function(choice) design("a * x + a:b", list(a = choice))),
  list(design("0 + a * b", list(a = "sum", b = "sum")), design("o", list(o = "helmert")), design("o", list(o = "treatment")),
       design("a * x", list(a = cbind(c(-1, 0.5, 0.5), c(0, -1, 1)))), design("a", list(a = cbind(c(-1, 0, 1)))))
)

# Random formulas, for names alone, by brms: it orders an interaction's factors by the sorted terms.
random_right <- function(depth) {
  if (depth == 0) return(sample(c("a", "b", "c", "x", "z", "l"), 1))
  operator <- sample(c("+", "-", ":", "*", "/", "%in%"), 1, prob = c(5, 1, 3, 2, 1, 1))
  right <- sprintf("(%s %s %s)", random_right(depth - 1), operator, random_right(sample(depth, 1) - 1))
  if (operator == "+" && runif(1) < 0.2) paste0(right, "^2") else right
}
drawn <- paste(sample(c("1 +", "0 +"), 120, TRUE), replicate(120, random_right(3)))
random <- lapply(c("(x + z) %in% a", "a * b - a", "(a + b):(c + x)", drawn), function(right) {
  X <- standata(as.formula(paste("w ~", right)), d)$X
  list(right = right, names = paste(setdiff(colnames(X), "Intercept"), collapse = " "))
})

expressions <- lapply(c(
  "p & q", "p | q", "!p", "!x > 1 & q", "p + q", "x & p", "p == q", "-x^2", "2^-abs(x)", "x %% 2", "x %/% -2", "x - 1 - 2",
  "x / 2 * 3", "2^3^2 + x", "x^0", "x > 1", "x != 0.5", "g == \"a\"", "g != \"a\"", "g == 1", "g %in% c(\"a\", \"c\")",
  "g %in% c(\"a\", NA)", "!g %in% \"b\"", "x %in% c(0.5, 10)", "x %in% 0:10", "x %in% seq(0.5, 3, by = 1)", "is.na(x)",
  "is.na(g)", "ifelse(p, x, 0)", "ifelse(p, q, FALSE)", "ifelse(x > 1, \"big\", \"small\")", "ifelse(p, \"yes\", NA)",
  "ifelse(x > 0, log(x), NA)", "ifelse(x > 0, log(x), 0)", "round(x)", "round(x, 1)", "round(x, 2)", "round(x, -2)",
  "pmin(x, 1)", "pmax(x, 1, p)", "pmax(x, 1, na.rm = TRUE)", "log(abs(x) + 1, 3)", "log1p(abs(x))", "log2(x + 3)",
  "log10(x + 3)", "exp(-abs(x))", "sqrt(abs(x))", "floor(x)", "ceiling(x)", "as.integer(x)", "as.numeric(p)", "plogis(x)",
  "x - mean(x, na.rm = TRUE)", "x / sd(x, na.rm = TRUE)", "x > median(x, na.rm = TRUE)", "x - min(x, na.rm = TRUE)",
  "x / max(x, na.rm = TRUE)", "x > quantile(x, 0.3, na.rm = TRUE)", "scale(x)", "cut(x, 3)", "cut(x, c(0, 1.5, 10))",
  "cut(x, c(0, 1.5, 10), include.lowest = TRUE)", "cut(x, c(0, 1.5, 10), right = FALSE)", "cut(x, c(-Inf, 0, Inf))",
  "cut(x, c(10, 0, 1.5), right = FALSE, include.lowest = TRUE)", "cut(x, c(0, 1000.1, 1000.2, 1500, Inf))",
  "cut(x, c(-Inf, 0.00001, 2000))", "cut(x, c(0, 2, Inf), labels = c(\"low\", \"high\"))", "cut(x, c(0, 2, Inf), labels = FALSE)",
  "cut(x, c(0, 1234, 2000), dig.lab = 4, ordered_result = TRUE)", "factor(x)", "factor(p)",
  "cut(x, quantile(x, c(0, 0.5, 1), na.rm = TRUE), include.lowest = TRUE)", "ordered(g, c(\"c\", \"b\", \"a\", \"1\")) > \"b\""
), function(text) c(text = text, column(suppressWarnings(eval(str2lang(text), gaps)))))

deparsed <- sapply(c(
  "a+b*c", "x ^ 2/10", "a %in% c( 'u','v' )", "x%%2", "x %/% 2", "-(a-b)", "!a&b|c", "f(x,k=3)", "`my var`+`b`", "a : b",
  "x**2", "c(100000, 123456, 0.0001, 0.001, 1e-15, .5, 1e15, 0.1234567890123456789, 1200000)", "y~x|g", "'say \"no\"'"
), function(text) deparse(str2lang(text), width.cutoff = 500))

words <- c("b", "A", "a", "B", "Zoo", "apple", "Äpfel", "éclair", "eclair", "Eclair", "ezra", "a b", "a_b", "a-b", "a.b", "ab",
           "a1", "a10", "a2", "1", "10+", "<5", ">5", "(none)", "_x", "ø", "p", "o", "ß", "st", "è", "é", "18-25", "18+")

smooth <- function(term, data, fresh) {
  formula <- as.formula(paste("w ~", term))
  made <- standata(formula, data)
  fit <- brm(formula, data, empty = TRUE)
  columns <- function(s) do.call(cbind, c(list(s$Xs), s[grep("^Zs_", names(s))]))
  list(term = term, rows = nrow(data), names = I(colnames(made$Xs)), digest = digest(columns(made)),
       new = digest(columns(standata(fit, newdata = fresh))))
}
long <- data.frame(x = (seq_len(5000) * 7919) %% 3001 / 100, w = 1)
long$x <- long$x^2
smooths <- c(
  lapply(c("s(x)", "s(x, k = 3)", "s(z, k = 5)", "s(x, k = 18)", "s(log(x), k = 6)", "s(x, by = a, k = 5)", "s(x, by = z)",
           "s(x, by = o, k = 4)"), smooth, d, new),
  list(smooth("s(x)", long, new))
)

jsonlite::write_json(
  list(table = lapply(d, column), new = lapply(new, column), gaps = lapply(gaps, column), designs = designs, random = random,
       expressions = expressions, deparsed = as.list(deparsed), sorted = sort(words), smooths = smooths),
  "encodings.json", auto_unbox = TRUE, digits = I(12), na = "null", null = "null"
)
