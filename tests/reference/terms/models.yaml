curves:
  formula: >-
    curved ~ s(x) + s(x2, by = g, k = 5) + mo(o) * z + bs(w, df = 4) + ns(v, df = 2)
    + (1 | gr(sp, cov = "relatedness.csv"))
linked:
  formula:
    - noisy ~ me(m1, s1) * z + me(m2, s2)
    - series ~ z + ar(t, site, p = 2) + (1 | p | site)
    - events ~ z + (1 | p | site)
  family: [gaussian, gaussian, poisson]
shrunken:
  formula: mvbind(sparse, dense) ~ p1 + p2 + p3 + p4 + p5 + p6 + p7 + p8
  rescor: false
  priors:
    b_sparse: horseshoe(3, par_ratio = 0.3)
    b_dense: R2D2(0.4, 3)
heavy:
  formula: ["mvbind(left, right) ~ z", sigma ~ z]
  family: student
decay:
  formula: [decay ~ a * exp(-k * t), a ~ 1 + (1 | site), k ~ 1]
  nonlinear: true
  priors:
    b_a: normal(10, 5)
    b_k: {prior: "normal(0, 0.5)", lb: 0}
imputed:
  data: {path: [imputed1.csv, imputed2.csv]}
  formula: left ~ z
