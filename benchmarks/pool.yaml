# Published models on real tables from R's packages, in pairs of one kind. Each is adapted from its table's help
# page, or from the authors in `source`. A seeded coin (pool.py) holds one of each pair out of all tuning.
#
# table: package::name. `d` is that table in `prepare`, which is R. Dots in column names become underscores.
# peers: those that can fit the model besides brms, which fits them all.
regression:
  swiss:
    table: datasets::swiss
    source: Mosteller and Tukey
    formula: Fertility ~ Agriculture + Examination + Education + Catholic + Infant_Mortality
    peers: [rstanarm, bambi]
  savings:
    table: datasets::LifeCycleSavings
    source: Belsley, Kuh and Welsch
    formula: sr ~ pop15 + pop75 + dpi + ddpi
    peers: [rstanarm, bambi]
analysis of covariance:
  prestige:
    table: carData::Prestige
    prepare: na.omit(d)
    source: Fox and Weisberg
    formula: prestige ~ education + log(income) + type
    peers: [rstanarm, bambi]
  whiteside:
    table: MASS::whiteside
    formula: Gas ~ Insul * Temp
    peers: [rstanarm, bambi]
robust regression:
  stackloss:
    table: datasets::stackloss
    prepare: with(d, data.frame(stack.loss, Air.Flow, Water.Temp, acid = Acid.Conc.))
    source: Lange, Little and Taylor
    formula: stack_loss ~ Air_Flow + Water_Temp + acid
    family: student
    peers: [bambi]
  hills:
    table: MASS::hills
    source: Venables and Ripley
    formula: time ~ dist + climb
    family: student
    peers: [bambi]
logistic regression:
  mroz:
    table: carData::Mroz
    prepare: transform(d, lfp = lfp == "yes")
    source: Fox and Weisberg
    formula: lfp ~ k5 + k618 + age + wc + hc + lwg + inc
    family: bernoulli
    peers: [rstanarm, bambi]
  cowles:
    table: carData::Cowles
    prepare: transform(d, volunteer = volunteer == "yes")
    source: Fox and Weisberg
    formula: volunteer ~ sex + neuroticism * extraversion
    family: bernoulli
    peers: [rstanarm, bambi]
binomial regression:
  menarche:
    table: MASS::menarche
    formula: Menarche | trials(Total) ~ Age
    family: binomial
    peers: [rstanarm, bambi]
  admissions:
    table: datasets::UCBAdmissions
    prepare: transform(as.data.frame(as.table(d[1, , ])), n = c(d[1, , ] + d[2, , ]))
    source: McElreath
    formula: Freq | trials(n) ~ Gender + Dept
    family: binomial
    peers: [rstanarm, bambi]
Poisson regression:
  ships:
    table: MASS::ships
    prepare: transform(subset(d, service > 0), year = factor(year), period = factor(period), exposure = log(service))
    source: McCullagh and Nelder
    formula: incidents ~ type + year + period + offset(exposure)
    family: poisson
    peers: [rstanarm, bambi]
  warpbreaks:
    table: datasets::warpbreaks
    formula: breaks ~ wool * tension
    family: poisson
    peers: [rstanarm, bambi]
negative binomial regression:
  ornstein:
    table: carData::Ornstein
    source: Fox and Weisberg
    formula: interlocks ~ log(assets) + nation + sector
    family: negbinomial
    peers: [rstanarm, bambi]
  recreation:
    table: AER::RecreationDemand
    formula: trips ~ quality + ski + income + userfee + costC + costS + costH
    family: negbinomial
    peers: [rstanarm, bambi]
excess zeros:
  biochemists:
    table: pscl::bioChemists
    formula: art ~ fem + mar + kid5 + phd + ment
    family: zero_inflated_poisson
    peers: [bambi]
  affairs:
    table: AER::Affairs
    formula: affairs ~ age + yearsmarried + religiousness + occupation + rating
    family: hurdle_poisson
    peers: [bambi]
positive responses:
  leukaemia:
    table: MASS::leuk
    source: Venables and Ripley
    formula: time ~ ag + log(wbc)
    family: exponential
  wages:
    table: AER::CPS1985
    formula: wage ~ education + experience + I(experience^2) + gender
    family: lognormal
parametric survival:
  lung:
    table: survival::lung
    prepare: na.omit(with(d, data.frame(time, censored = status == 1, age, sex, ph.ecog)))
    formula: time | cens(censored) ~ age + sex + ph_ecog
    family: weibull
  veteran:
    table: survival::veteran
    prepare: transform(d, censored = status == 0)
    source: Kalbfleisch and Prentice
    formula: time | cens(censored) ~ trt + celltype + karno
    family: lognormal
proportional hazards:
  pbc:
    table: survival::pbc
    prepare: na.omit(with(d, data.frame(time, censored = status != 2, age, edema, bili, albumin, protime)))
    source: Therneau and Grambsch
    formula: time | cens(censored) ~ age + edema + log(bili) + log(albumin) + log(protime)
    family: cox
  rossi:
    table: carData::Rossi
    prepare: transform(d[1:10], censored = arrest == 0)
    source: Fox and Weisberg
    formula: week | cens(censored) ~ fin + age + race + wexp + mar + paro + prio
    family: cox
frailty:
  rats:
    table: survival::rats
    prepare: transform(subset(d, sex == "f"), censored = status == 0, litter = factor(litter))
    source: Therneau and Grambsch
    formula: time | cens(censored) ~ rx + (1 | litter)
    family: weibull
  diabetic:
    table: survival::diabetic
    prepare: transform(d, censored = status == 0, id = factor(id))
    source: Therneau and Grambsch
    formula: time | cens(censored) ~ trt + (1 | id)
    family: weibull
categories:
  housing:
    table: MASS::housing
    prepare: transform(d, Sat = as.integer(Sat))
    formula: Sat | weights(Freq) ~ Infl + Type + Cont
    family: cumulative
  womenlf:
    table: carData::Womenlf
    prepare: transform(d, partic = sub(".", "", partic, fixed = TRUE))
    source: Fox and Weisberg
    formula: partic ~ hincome + children
    family: categorical
    peers: [bambi]
multilevel ordinal:
  wine:
    table: ordinal::wine
    prepare: transform(d, rating = as.integer(rating))
    formula: rating ~ temp + contact + (1 | judge)
    family: cumulative
    peers: [bambi]
  soup:
    table: ordinal::soup
    prepare: transform(d, SURENESS = as.integer(SURENESS))
    formula: SURENESS ~ PROD + (1 | RESP)
    family: cumulative
    peers: [bambi]
growth curves:
  orthodont:
    table: nlme::Orthodont
    source: Pinheiro and Bates
    formula: distance ~ age * Sex + (1 + age | Subject)
    peers: &all [rstanarm, bambi, lme4, glmmtmb]
  oxboys:
    table: nlme::Oxboys
    source: Pinheiro and Bates
    formula: height ~ age + (1 + age | Subject)
    peers: *all
split plots:
  oats:
    table: nlme::Oats
    prepare: transform(d, plot = paste0(Block, Variety))
    source: Pinheiro and Bates
    formula: yield ~ nitro + Variety + (1 | Block) + (1 | plot)
    peers: *all
  machines:
    table: nlme::Machines
    prepare: transform(d, cell = paste0(Machine, Worker))
    source: Pinheiro and Bates
    formula: score ~ Machine + (1 | Worker) + (1 | cell)
    peers: *all
variance components:
  penicillin:
    table: lme4::Penicillin
    formula: diameter ~ 1 + (1 | plate) + (1 | sample)
    peers: *all
  pastes:
    table: lme4::Pastes
    formula: strength ~ 1 + (1 | batch) + (1 | sample)
    peers: *all
pupils in schools:
  exam:
    table: mlmRev::Exam
    formula: normexam ~ standLRT + sex + schgend + (1 + standLRT | school)
    peers: *all
  hsb:
    table: mlmRev::Hsb82
    source: Raudenbush and Bryk
    formula: mAch ~ meanses * cses + sector * cses + (1 + cses | school)
    peers: *all
several large factors:
  scots:
    table: mlmRev::ScotsSec
    formula: attain ~ verbal * sex + (1 | primary) + (1 | second)
    peers: *all
  egsingle:
    table: mlmRev::egsingle
    formula: math ~ year * size + female + (1 | childid) + (1 | schoolid)
    peers: *all
weights over time:
  chicks:
    table: datasets::ChickWeight
    formula: weight ~ Time * Diet + (1 + Time | Chick)
    peers: *all
  dietox:
    table: geepack::dietox
    formula: Weight ~ Time + Cu + (1 + Time | Pig)
    peers: *all
one random intercept:
  cake:
    table: lme4::cake
    prepare: transform(d, batch = paste0(recipe, replicate))
    formula: angle ~ recipe * temperature + (1 | batch)
    peers: *all
  pups:
    table: nlme::RatPupWeight
    source: Pinheiro and Bates
    formula: weight ~ Treatment + Lsize + sex + (1 | Litter)
    peers: *all
multilevel binomial:
  cbpp:
    table: lme4::cbpp
    formula: incidence | trials(size) ~ period + (1 | herd)
    family: binomial
    peers: *all
  contraception:
    table: mlmRev::Contraception
    prepare: transform(d, use = use == "Y", urban = urban == "Y", age2 = age^2)
    formula: use ~ age + age2 + urban + livch + (1 + urban | district)
    family: bernoulli
    peers: *all
small binary clusters:
  bacteria:
    table: MASS::bacteria
    prepare: transform(d, y = y == "y", late = week > 2)
    formula: y ~ trt + late + (1 | ID)
    family: bernoulli
    peers: *all
  respiratory:
    table: geepack::respiratory
    prepare: transform(d, patient = paste0("c", center, "p", id))
    formula: outcome ~ center + treat + sex + age + baseline + (1 | patient)
    family: bernoulli
    peers: *all
multilevel counts:
  salamanders:
    table: glmmTMB::Salamanders
    formula: count ~ spp + mined + (1 | site)
    family: negbinomial
    peers: *all
  owls:
    table: glmmTMB::Owls
    formula: SiblingNegotiation ~ FoodTreatment * SexParent + offset(logBroodSize) + (1 | Nest)
    family: zero_inflated_poisson
    peers: [bambi, glmmtmb]
counts in two factors:
  melanoma:
    table: mlmRev::Mmmec
    prepare: transform(d, exposure = log(expected))
    formula: deaths ~ uvb + offset(exposure) + (1 | region) + (1 | nation)
    family: poisson
    peers: *all
  arabidopsis:
    table: lme4::Arabidopsis
    prepare: transform(d, nutrient = factor(nutrient), rack = factor(rack), gen = factor(gen))
    formula: total_fruits ~ nutrient * amd + rack + status + (1 | popu) + (1 | gen)
    family: negbinomial
    peers: *all
meta-analysis:
  bcg:
    table: metadat::dat.bcg
    prepare: >-
      transform(d, yi = log(tpos * cneg / (tneg * cpos)), sei = sqrt(1 / tpos + 1 / tneg + 1 / cpos + 1 / cneg),
                trial = factor(trial))
    formula: yi | se(sei) ~ ablat + (1 | trial)
  calendars:
    table: metadat::dat.konstantopoulos2011
    prepare: transform(d, sei = sqrt(vi), district = factor(district), study = factor(study))
    formula: yi | se(sei) ~ 1 + (1 | district) + (1 | study)
smooths:
  urine:
    table: MASS::GAGurine
    source: Venables and Ripley
    formula: GAG ~ s(Age)
  kyphosis:
    table: rpart::kyphosis
    prepare: transform(d, Kyphosis = Kyphosis == "present")
    source: Hastie and Tibshirani
    formula: Kyphosis ~ s(Age) + s(Start) + Number
    family: bernoulli
non-linear:
  weightloss:
    table: MASS::wtloss
    formula: [Weight ~ lean + excess * 2^(-Days / half), lean + excess + half ~ 1]
    spec:
      nonlinear: true
      priors: {b_lean: "normal(80, 20)", b_excess: "normal(100, 20)", b_half: "normal(150, 30)"}
    for_brms: >-
      formula = bf(Weight ~ lean + excess * 2^(-Days / half), lean + excess + half ~ 1, nl = TRUE),
      prior = prior(normal(80, 20), nlpar = lean) + prior(normal(100, 20), nlpar = excess) +
      prior(normal(150, 30), nlpar = half)
  orange:
    table: datasets::Orange
    source: Pinheiro and Bates
    formula: [circumference ~ top / (1 + exp((mid - age) / scal)), top ~ 1 + (1 | Tree), mid + scal ~ 1]
    spec:
      nonlinear: true
      priors: {b_top: "normal(200, 50)", b_mid: "normal(700, 200)", b_scal: "normal(350, 70)"}
    for_brms: >-
      formula = bf(circumference ~ top / (1 + exp((mid - age) / scal)), top ~ 1 + (1 | Tree), mid + scal ~ 1, nl = TRUE),
      prior = prior(normal(200, 50), nlpar = top) + prior(normal(700, 200), nlpar = mid) +
      prior(normal(350, 70), nlpar = scal)
correlated residuals:
  beaver:
    table: MASS::beav2
    prepare: transform(d, step = seq_along(temp))
    formula: temp ~ activ + ar(step, cov = TRUE)
  sitka:
    table: MASS::Sitka
    prepare: transform(d, visit = factor(Time), tree = factor(tree))
    source: Venables and Ripley
    formula: size ~ visit + treat + unstr(visit, tree)
missing and ordered predictors:
  ozone:
    table: datasets::airquality
    prepare: with(d, data.frame(ozone = Ozone, solar = Solar.R, Wind, Temp))
    source: van Buuren
    formula: ["ozone | mi() ~ mi(solar) + Wind + Temp", "solar | mi() ~ Wind + Temp"]
    spec: {default_priors: brms, rescor: false}
    for_brms: >-
      formula = bf(ozone | mi() ~ mi(solar) + Wind + Temp) + bf(solar | mi() ~ Wind + Temp) + set_rescor(FALSE)
  infertility:
    table: datasets::infert
    formula: case ~ mo(spontaneous) + mo(induced) + age + parity
    family: bernoulli
shrinkage:
  crime:
    table: MASS::UScrime
    prepare: data.frame(scale(log(d[-2])), So = d$So)
    source: Raftery, Madigan and Hoeting
    formula: y ~ M + So + Ed + Po1 + Po2 + LF + M_F + Pop + NW + U1 + U2 + GDP + Ineq + Prob + Time
    spec: {priors: {b: horseshoe()}}
    for_brms: prior = prior(horseshoe(), class = b)
  pima:
    table: MASS::Pima.te
    prepare: data.frame(scale(d[1:7]), type = d$type == "Yes")
    source: Venables and Ripley
    formula: type ~ npreg + glu + bp + skin + bmi + ped + age
    family: bernoulli
    spec: {priors: {b: horseshoe()}}
    for_brms: prior = prior(horseshoe(), class = b)
several formulas:
  cars:
    table: datasets::cars
    formula: [dist ~ speed, sigma ~ speed]
    peers: [bambi]
  crabs:
    table: MASS::crabs
    source: Venables and Ripley
    formula: mvbind(FL, RW) ~ sp * sex + CL
surfaces and mixtures:
  rock:
    table: datasets::rock
    prepare: transform(d, area = area / 10000, peri = peri / 10000)
    source: Venables and Ripley
    formula: log(perm) ~ gp(area, peri) + shape
  geyser:
    table: MASS::geyser
    source: Venables and Ripley
    formula: waiting ~ 1
    family: mixture(gaussian, gaussian)
---
# Models on which an earlier version was slow. All of these have shaped the sampler.
guimmun:
  table: mlmRev::guImmun
  prepare: transform(d, immun = immun == "Y")
  formula: immun ~ kid2p + mom25p + ord + ethn + momEd + rural + (1 | mom) + (1 | comm)
  family: bernoulli
  peers: &all [rstanarm, bambi, lme4, glmmtmb]
ohio:
  table: geepack::ohio
  prepare: transform(d, id = factor(id))
  formula: resp ~ age * smoke + (1 + age | id)
  family: bernoulli
  peers: *all
star:
  table: mlmRev::star
  prepare: na.omit(d[c("math", "gr", "sx", "cltype", "yrs", "id", "tch", "sch")])
  formula: math ~ gr + sx + cltype + (1 + yrs | id) + (1 | tch) + (1 + yrs | sch)
  peers: *all
boston:
  table: MASS::Boston
  prepare: data.frame(medv = d$medv, scale(d[c("crim", "nox", "rm", "age", "dis", "tax", "ptratio", "lstat")]))
  formula: medv ~ (crim + nox + rm + age + dis + tax + ptratio + lstat)^2
  spec: {priors: {b: horseshoe(par_ratio = 0.2)}}
  for_brms: prior = prior(horseshoe(par_ratio = 0.2), class = b)
