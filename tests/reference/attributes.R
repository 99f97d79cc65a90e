# Writes attributes.rds: a data frame whose columns carry what R stores beside the values.
d <- data.frame(y = c(1.5, 2, 4, 3.5, 6, 9))
abc <- factor(rep(c("a", "b", "c"), 2))
d$summed <- `contrasts<-`(abc, value = contr.sum(3))
d$named <- `contrasts<-`(abc, value = "contr.helmert")
d$sas <- `contrasts<-`(abc, value = "contr.SAS")
d$based <- `contrasts<-`(abc, value = contr.treatment(levels(abc), base = 2))
d$planned <- `contrasts<-`(abc, 1, value = cbind(trend = c(-1, 0.25, 0.75)))
d$asked <- addNA(factor(c("yes", NA, "no", NA, "yes", "no")))
d$whole <- as.character(c(1L, NA, 100000L, 4L, 5L, 6L))
d$real <- as.character(c(0.1 + 0.2, NA, 1e5, 1 / 3, 5, 6))
d$day <- as.Date("2024-02-27") + c(0, 1, 3, 7, 10, 30)
d$time <- as.POSIXct("2024-03-01 12:00:00", tz = "UTC") + c(0, 0.25, 60, 3600, 86400, 90000)
d$gap <- difftime(d$time, d$time[1], units = "hours")
saveRDS(d, "attributes.rds")
for (term in c("summed", "named", "sas", "based", "planned", "asked", "day", "time", "gap")) {
  print(model.matrix(reformulate(term), d)[1:3, -1, drop = FALSE], digits = 14)
}
print(d$real)
