# Writes the small R files that tests/data/files reads: Rscript r_files.R
trial <- data.frame(
  y = c(0.1, 1 / 3, NA, -2e-300), n = c(1L, NA, 3L, 4L), ok = c(TRUE, NA, FALSE, TRUE),
  arm = factor(c("placebo", "drug", NA, "drug"), c("placebo", "unused", "drug")),
  dose = ordered(c("low", "high", "low", "mid"), c("low", "mid", "high")),
  place = c("Z\u00fcrich", "NA", NA, "None"), id = c("01", "1", "01", "2"),
  day = as.Date("2020-01-01") + 0:3, sequence = 1:4
)
trial$scaled <- scale(1:4)
trial$nested <- list(1, "a", NULL, 1:3)
trial$sex <- structure(
  c(2, 1, 9, 2), labels = c(male = 1, female = 2, refused = 9), na_values = 9,
  class = c("haven_labelled_spss", "haven_labelled", "vctrs_vctr", "double")
)
saveRDS(trial, "trial.rds")
other <- data.frame(y = c(5, 6), z = c(1, 2), row.names = c("a", "b"))
note <- "not a table"
save(trial, other, note, file = "workspace.rda", compress = "xz")
saveRDS(list(1, 2), "list.rds")
