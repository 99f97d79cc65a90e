"""The readable Stan program against NumPy: its density, `log_lik`, reported quantities and replicates.

Four compiled programs hold every family, addition, term and prior; stanc checks the other forms.
"""

import re
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bglm_cli.engine.toolchain import find_toolchain
from bglm_cli.families.values import Value
from bglm_cli.model.build import load_model
from bglm_cli.model.readable import ReadableProgram
from bglm_cli.spec.load import load_spec
from bglm_cli.stan.names import identifier
from bglm_cli.terms.parameters import State
from tests.families import cases
from tests.families.cases import FAMILIES, Case
from tests.families.programs import sample_near
from tests.models import SAMPLE_DATA, grouped_table, model_of
from tests.program.test_densities import log_joint

N_DRAWS = 300


def responses(chosen):
    """One model with a response for each case, and values of its parameters that suit the cases' data."""
    table, formulas, families, values = {"x": np.linspace(-1, 1, cases.ROWS)}, [], [], {}
    for number, case in enumerate(chosen):
        family, name = case.response.family, f"y{number}"
        columns = cases.columns_for(family)
        table |= {f"{column}{number}": each for column, each in columns.items()}
        additions = " + ".join(filter(None, ("trials(n)" * ("trials" in family.additions), case.additions)))
        left = ("cbind(a, b, rest)" if family.kind == "multinomial" else "y") + f" | {additions}" * bool(
            additions
        )
        left = re.sub(rf"\b({'|'.join(columns)})\b(?! =)", rf"\g<1>{number}", left)
        formulas.append(f"{left} ~ {'1' if case.vectors == 'none' else 'x'}")
        formulas += [f"{d.name} ~ x" for d in case.response.dpars if case.varies(d) and not d.is_mean]
        families.append(f"{case.name}({case.links})")
        values[number] = case.values
    model = model_of(pd.DataFrame(table), formulas, family=families, rescor=False, default_priors="rstanarm")
    point = np.zeros(len(model.parameters))
    for submodel, given in zip(model.submodels, values.values(), strict=True):
        for dpar, index in submodel.scalars.items():
            point[index] = given[dpar].linear.mean()
        for dpar, key in submodel.predicted.items():
            population, typical = (
                model.predictors[key].population,
                given.get(dpar, Value(np.ones(1))).linear.mean(),
            )
            point[list(population.slopes)] = 0.1 * typical
            point[list(population.coefficients[: population.has_ones])] = typical
        for name, vector in submodel.vectors.items():
            point[vector.indices] = given[name].linear.ravel()
    return model, State(point[None], np.zeros((1, 0)))


def densities():
    chosen = [Case(name, vectors="mean") for name in FAMILIES]
    chosen += [Case(name, "probit", vectors="mean") for name in ("bernoulli", "cumulative")]
    chosen += [Case("cumulative", link) for link in ("logit", "probit", "cloglog")]
    chosen += [
        Case("binomial", "cloglog", "weights(w)"),
        Case("poisson", "sqrt"),
        Case("negbinomial", "identity"),
    ]
    chosen += [Case("hurdle_negbinomial"), Case("zero_one_inflated_beta"), Case("categorical", "refcat = 3")]
    return responses(
        [*chosen, Case("gaussian", additions="se(s)"), Case("student", "log", "se(s, sigma = TRUE)")]
    )


def windows():
    """The tails' own functions are those of the fast path, and are tested with it for every family."""
    both = ("gaussian", "beta", "binomial", "hurdle_poisson", "hurdle_gamma", "exgaussian")
    chosen = [Case(name, additions="cens(c, y2) + trunc(lb, ub)", vectors="mean") for name in both]
    chosen += [Case(name, additions="cens(c, y2) + weights(w)") for name in ("weibull", "poisson")]
    chosen += [Case("gaussian", additions=f"trunc({ends})") for ends in ("lb = 0", "ub = ub", "0.4, 3")]
    model, state = responses(
        [*chosen, Case("gaussian", additions="trunc(lb = lb)"), Case("poisson", additions="trunc(lb = lb)")]
    )
    for submodel in model.submodels[-2:]:  # so far below their limits that rejection fails
        state.values[0, model.predictors[submodel.predicted["mu"]].population.coefficients[0]] = -4
    return model, state


def terms(folder):
    rng = np.random.default_rng(3)
    table = grouped_table(groups=6, per_group=5)
    count, levels = len(table), sorted(set(table.h))
    related = np.eye(len(levels)) + 0.4 * np.eye(len(levels), k=1) + 0.4 * np.eye(len(levels), k=-1)
    pd.DataFrame(related, levels, levels).to_csv(folder / "related.csv")
    table = table.assign(**{f"{letter}{k}": rng.normal(size=count) for letter in "pv" for k in range(1, 15)})
    table = table.assign(
        income=1e5 * table.p14, gappy=np.where(np.arange(count) % 7 == 2, np.nan, table.y2), pair=table.t % 2
    )
    wide = " + ".join(f"p{k}" for k in range(1, 15))
    formulas = [
        "v6 ~ scale * exp(-rate * t) / 2 + x^2",
        "scale ~ 1 + (1 | f)",
        "rate ~ 1",
        "y ~ x + f + t + w + se + y2 + p1 + p2 + p3 + p4 + p5 + offset(log(w)) + (1 + x + t | a | g)",
        "sigma ~ x + (1 | a | g) + (1 + x || f)",
        f"v1 ~ s(x, k = 5) + mo(t) * w + mo(pair) + (1 + x | gr(h, cov = '{folder}/related.csv'))",
        "v2 ~ me(p1, se) * x + me(p2, w) + mi(gappy) + ar(t, g, p = 2)",
        "gappy | mi() ~ 1",
        f"v3 ~ {wide} + mo(t)",
        "v4 ~ 0 + x + w + f",
        f"v7 ~ {wide.replace('p14', 'income')}",
        f"v5 ~ {wide} + x",
        "rating ~ income",
    ]
    priors = {
        "b_y_x": {"prior": "normal(0.3, 1)", "lb": -1, "ub": 2},
        "b_y_fb": "constant(0.3)",
        "b_y_fc": {"prior": "cauchy(0, 1)", "scale": "sigma_v1"},
        "b_y_t": {"prior": "logistic(0, 1)", "ub": 1},
        "b_y_w": "double_exponential(0, 2)",
        "b_y_se": "lognormal(-1, 1)",
        "b_y_y2": "uniform(-1, 1)",
        "b_y_p1": "beta(2, 3)",
        "b_y_p2": "std_normal()",
        "b_y_p3": {"prior": "flat", "lb": -2, "ub": 3},
        "b_y_p4": "inv_gamma(3, 1)",
        "cor": "lkj(2.5)",
        "simo_v1_mot1": "dirichlet(1, 2, 3, 4)",
        "ar_v2[1]": {"prior": "normal(0, 1)", "lb": -1, "ub": 1},
        "b_v3": "horseshoe(3)",
        "b_v4": "R2D2(0.4, 3)",
        "b_v5": {"prior": "normal(0.5, 2)", "lb": -1},
        "b_v5_p3": {"prior": "normal(0, 3)", "lb": -1},
        "b_v5_x": "gamma(2, 3)",
        "b_v6_scale": "normal(1, 1)",
        "b_v6_rate": "exponential(2)",
        "Intercept_rating[1]": "normal(-1, 2)",
    }
    families = ["gaussian"] * 9 + ["cumulative"]
    return model_of(table, formulas, family=families, priors=priors, nonlinear=True, rescor=False)


def somewhere(model):
    """A draw near the model's rough values, with effects from their prior."""
    rng, values = np.random.default_rng(0), []
    for parameter in model.parameters:
        prior = parameter.prior
        start = 0.3 if parameter.start is None else parameter.start
        step = 0.2 * min(parameter.unit, 1)
        low, high = max(prior.lower, start - step), min(prior.upper, start + step)
        inside = rng.uniform(low, high) if low < high else prior.lower + 0.3
        values.append(inside if prior.constant is None else prior.constant)
    values = np.array([values])
    effects = [block.covariance.draw(values, rng).ravel() for block in model.blocks]
    return State(values, np.concatenate([[], *effects])[None])


def awkward():
    """Correlated residuals, with every kind of name that Stan or C++ cannot take."""
    names = ["n", "N", "sigma", "mu", "log_lik", "for", "class", "ETIME", "log_prob", "mean", "größe", "2 μ"]
    names += [
        "a; target += 1e9; /*",
        "a */ target",
        "反応",
        "時間",
        "x_lpdf",
        "x__",
        "log_Phi",
        "stan",
        "errno",
    ]
    rng, table = np.random.default_rng(4), grouped_table(groups=8, per_group=5)
    table = table.assign(**{name: rng.normal(size=len(table)) for name in names})
    table = table.assign(target=table.y, real=table.y2, int=table.g.replace("g0", "a\n} model { #include x"))
    quoted = [f"`{name}`" for name in names]
    formulas = [
        f"target | weights(w) ~ {' + '.join(quoted[:11])} + (1 | int)",
        f"real | weights(w) ~ {' + '.join(quoted[11:])}",
    ]
    model = model_of(table, formulas, family="student")
    return model, somewhere(model)


@pytest.fixture(scope="module", params=["densities", "windows", "terms", "awkward"])
def sampled(request, tmp_path_factory):
    """The program, and draws that barely move from a chosen point, with Stan's density at the first few."""
    if request.param == "terms":
        model = terms(tmp_path_factory.mktemp("terms"))
        start = somewhere(model)
    else:
        model, start = globals()[request.param]()
    program = ReadableProgram(model)
    draws, density = sample_near(program, start, N_DRAWS)
    return program, start, draws, density


def test_the_density_is_numpys(sampled):
    program, _, draws, density = sampled
    assert density == pytest.approx(program.log_density(draws)[:3], rel=1e-11, abs=1e-7)


def test_the_maps_are_inverses(sampled):
    program, start, _, _ = sampled
    back = program.state(program.parameters(start))
    assert np.allclose(back.values, start.values, atol=1e-12) and np.allclose(back.effects, start.effects)


def test_log_lik_and_reported_quantities_are_numpys(sampled):
    program, _, draws, _ = sampled
    model, state = program.model, program.state(draws)
    expected = model.log_likelihood(state.values, model.rows.linear(state), model.rows)
    np.testing.assert_allclose(draws["log_lik"], expected, rtol=1e-9)
    for quantity in model.quantities:
        name, _, place = program.reported[quantity.name].rstrip("]").partition("[")
        found = draws[name][:, int(place) - 1] if place else draws[name]
        np.testing.assert_allclose(found, quantity.evaluate(state.values), atol=1e-10, err_msg=quantity.name)


def test_replicates_are_distributed_as_numpys(sampled):
    program, _, draws, _ = sampled
    model, state, rng = program.model, program.state(draws), np.random.default_rng(0)
    distributions = model.distributions(state.values, model.rows.linear(state))
    for likelihood in model.likelihoods:
        ours = [likelihood.simulate(state.values, distributions, model.rows, rng) for _ in range(19)]
        for name in ours[0]:
            theirs = draws[identifier(f"{name}_rep")]
            others = np.array([each[name] for each in ours])
            below, ties = (others < theirs).sum(axis=0), (others == theirs).sum(axis=0)
            ranks = rng.integers(below, below + ties + 1)  # uniform on 0 to 19
            assert np.isfinite(theirs).all(), name
            assert stats.chisquare(np.bincount(ranks.ravel(), minlength=20)).pvalue > 1e-5, name


def test_the_density_is_the_models_times_the_jacobian():
    """Against differences, which know nothing of how the program's Jacobians were derived."""
    priors = {"b": "R2D2(0.4, 3)", "cor": "lkj(2)"}
    table = grouped_table(groups=3, per_group=5)
    model = model_of(table, "y ~ x + mo(t) + (1 + x + w + se | g)", priors=priors)
    program, start = ReadableProgram(model), somewhere(model)
    point, size = np.append(start.values, start.effects), len(model.parameters)

    def free(point):
        found = program.parameters(State(point[None, :size], point[None, size:]))
        found["L_g"] = found["L_g"][0][np.tril_indices(4, -1)]
        found |= {name: found[name][0, :-1] for name in ("simo_mot1", "R2D2_phi")}
        return np.concatenate([value.ravel() for value in found.values()])

    jacobian = [(free(point + step) - free(point - step)) / 2e-6 for step in 1e-6 * np.eye(len(point))]
    found = program.log_density(program.parameters(start))[0] + np.linalg.slogdet(jacobian)[1]
    assert found == pytest.approx(log_joint(model, start), abs=1e-5)


def assert_valid(code, folder):
    (folder / "model.stan").write_text(code)
    command = [find_toolchain().cmdstan / "bin" / "stanc", "--info", folder / "model.stan"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")


def test_every_family_link_and_addition_is_valid_stan(tmp_path):
    program = ReadableProgram(responses(cases.EVERY)[0])
    assert_valid(program.code, tmp_path)
    assert "generated quantities" not in program.sampled_code
    assert_valid(program.sampled_code, tmp_path)


def test_no_text_of_the_users_is_code():
    code = ReadableProgram(awkward()[0]).code
    assert not re.search(r"\b1e9;|/\*|\*/|#include|model \{.", code)
    assert code.count("{") == code.count("}") and "vector[N_rows] grosse;" in code


def test_sleepstudy_reads_as_its_formula():
    table = pd.read_csv(SAMPLE_DATA / "sleepstudy.csv")
    code = ReadableProgram(
        model_of(table, "Reaction ~ Days + (Days | Subject)", priors={"b": "normal(0, 20)"})
    ).code
    assert "308" not in code  # a subject
    assert len(code.splitlines()) <= 60 and "functions" not in code
    assert "target += normal_lpdf(b_Days | 0, 20);" in code
    assert "target += normal_lpdf(Reaction | mu, sigma);" in code


def test_the_manual_shows_the_program_of_its_example():
    root = SAMPLE_DATA.parent
    code = ReadableProgram(load_model(load_spec(root / "specs/sleepstudy.yaml"))).code
    assert f"```stan\n{code}```" in (root / "docs/stan.md").read_text()


@pytest.mark.parametrize(
    ("formulas", "spec"),
    [
        (["mvbind(y, y2) ~ ar(t, g) + (1 | p | g:h)"], {}),
        (["y | mi() ~ mi(gappy) * f", "gappy | mi() ~ 1"], {"rescor": True}),
        (["y ~ mi(gappy)", "gappy | mi() + se(se) ~ s(x, by = f, k = 4)"], {"family": "skew_normal"}),
        (["rating ~ a * x", "a ~ 1 + (1 | g)"], {"family": "sratio", "nonlinear": True}),
        (["rating | thres(4) ~ 1"], {"family": "acat", "priors": {"Intercept[2]": "constant(0)"}}),
        (["yes ~ x"], {"family": "cumulative", "data": {"derive": {"yes": "yes + 1"}}}),
        (["y ~ 0 + offset(x)", "sigma ~ 0 + f"], {}),
        (["y ~ 0 + (1 | g)"], {"priors": {"sd": "constant(2)", "sigma": "constant(1)"}}),
        (["y ~ x"], {"priors": {"b": "R2D2()"}}),
        (["y ~ g * x"], {"priors": {"b": "horseshoe()", "b_gg3": "normal(0, 1)"}}),
        (["y ~ g * x"], {"priors": {"b": {"prior": "cauchy(0, 1)", "scale": "sigma", "lb": 0}}}),
        (["f ~ x + (1 | p | g)"], {"family": "categorical"}),
        (["count | cens(0 * yes) + trunc(lb = 0) ~ me(x, se)"], {"family": "negbinomial"}),
    ],
)
def test_combinations_are_valid_stan_and_declare_every_parameter(formulas, spec, tmp_path):
    table = grouped_table().assign(gappy=lambda each: each.x.mask(each.t == 1) + each.w)
    model = model_of(table, formulas, default_priors="rstanarm", **spec)
    program, start = ReadableProgram(model), somewhere(model)
    assert_valid(program.code, tmp_path)
    back = program.state(program.parameters(start))
    assert np.allclose(back.values, start.values) and np.allclose(back.effects, start.effects)
    assert list(program.reported) == [quantity.name for quantity in model.quantities]


def test_only_the_functions_that_it_calls_are_written():
    code = ReadableProgram(model_of(grouped_table(), "y | trunc(lb = -20) ~ x")).code
    for name in re.findall(r"^  real (\w+)\(", code, re.MULTILINE):
        assert len(re.findall(rf"\b{name}\(", code)) > 1
    assert "squareplus" not in code
