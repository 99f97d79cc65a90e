# usage: Rscript tables.R NAME FILE. Groups are written as text, so that every tool takes them as labels.
label <- function(prefix, x) paste0(prefix, x)
tables <- list(
  iris = \() with(iris, data.frame(sepal_length = Sepal.Length, petal_length = Petal.Length, species = Species)),
  sleepstudy = \() transform(lme4::sleepstudy, Subject = label("s", Subject)),
  verbagg = \() transform(lme4::VerbAgg, yes = as.integer(r2 == "Y"), id = label("p", id)),
  birthwt = \() MASS::birthwt,
  grouseticks = \() transform(
    lme4::grouseticks,
    YEAR = label("y", YEAR), BROOD = label("b", BROOD), LOCATION = label("l", LOCATION), height = cHEIGHT / 100
  ),
  inhaler = \() transform(brms::inhaler, subject = label("s", subject)),
  insteval = \() transform(lme4::InstEval, s = label("s", s), d = label("d", d), dept = label("t", dept)),
  epilepsy = \() transform(brms::epilepsy, patient = label("p", patient), obs = label("o", obs)),
  toenail = \() transform(
    lme4::toenail, severe = as.integer(outcome == "moderate or severe"), patient = label("p", patientID)
  ),
  kidney = \() transform(brms::kidney, patient = label("p", patient), disease = tolower(disease)),
  bdf = \() with(nlme::bdf, data.frame(
    language = langPOST, iq = IQ.ver.cen, ses, sex = label("s", sex), school = label("s", schoolNR)
  )),
  quine = \() MASS::quine,
  mcycle = \() MASS::mcycle
)
arguments <- commandArgs(trailingOnly = TRUE)
write.csv(tables[[arguments[1]]](), arguments[2], row.names = FALSE)
