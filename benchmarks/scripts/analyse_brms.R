# usage: Rscript analyse_brms.R FIT.rds ANALYSIS PREDICTOR
suppressMessages(library(brms))
arguments <- commandArgs(trailingOnly = TRUE)
fit <- readRDS(arguments[1])
focus <- arguments[3]
switch(arguments[2],
  ppcheck = ggplot2::ggsave("ppcheck.png", pp_check(fit, ndraws = 50), width = 7, height = 4.5, dpi = 150),
  loo = print(loo(fit)),
  bridge = print(bridge_sampler(fit, silent = TRUE)),
  hypothesis = print(hypothesis(fit, paste(focus, "= 0"))),
  effects = print(emmeans::emmeans(fit, focus, at = setNames(list(c(0, 1)), focus), epred = TRUE)),
  predict = write.csv(fitted(fit), "predictions.csv")
)
