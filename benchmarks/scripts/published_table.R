# usage: Rscript published_table.R PACKAGE::NAME PREPARE FILE. PREPARE is an expression in `d`, the table.
arguments <- commandArgs(trailingOnly = TRUE)
where <- strsplit(arguments[1], "::", fixed = TRUE)[[1]]
# survival keeps several tables in one file, which data() cannot find by their names.
d <- if (where[1] == "survival") eval(str2lang(arguments[1])) else get(data(list = where[2], package = where[1]))
d <- as.data.frame(eval(str2lang(arguments[2])))
names(d) <- gsub(".", "_", names(d), fixed = TRUE)
# Every tool must read a factor as labels, and a truth value as 0 or 1.
plain <- \(x) {
  if (is.logical(x)) as.integer(x)
  else if (is.factor(x) && any(grepl("^[0-9]", levels(x)))) paste0("L", x)
  else x
}
write.csv(lapply(d, plain), arguments[3], row.names = FALSE)
