"""One response's likelihood in Stan: a loop over runs of rows, with censoring and truncation."""

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.families.base import Family
from bglm_cli.families.outcome import OBSERVED, RIGHT, Outcome
from bglm_cli.families.stan_library import called_functions
from bglm_cli.families.stan_run import ROWS, Run
from bglm_cli.families.stan_syntax import Expr, call, choose, loop
from bglm_cli.families.values import Term
from bglm_cli.families.windows import censoring_window, truncation_window
from bglm_cli.stan import Fragment

CENSORED, SURVIVING = -1, -2  # branches; a family's own are not negative


def row_branches(family: Family, outcome: Outcome) -> Array:
    branches = family.branches(outcome.y)
    if outcome.censoring is None:
        return branches
    surviving = (outcome.censoring == RIGHT) & np.isinf(truncation_window(family, outcome)[1])
    return np.where(outcome.censoring == OBSERVED, branches, np.where(surviving, SURVIVING, CENSORED))


def likelihood_fragment(family: Family, run: Run) -> Fragment:
    outcome = run.outcome
    body = family.stan(run)
    definitions = family.stan_functions
    if outcome.censoring is not None or outcome.truncated:
        definitions += (_log_mass_function(family),)
    if outcome.censoring is not None:
        mass = _log_mass(family, run, "censored", *censoring_window(family, outcome))
        cases = [(f"{run.branch} < 0", "censored", loop("i", ROWS, run.add(mass))), ("", "observed", body)]
        if (survivors := family.stan_survivors(run)) is not None:
            cases.insert(0, (f"{run.branch} == {SURVIVING}", "right-censored", run.add(survivors)))
        body = choose(*cases)
    if outcome.truncated:
        mass = _log_mass(family, run, "truncated", *truncation_window(family, outcome))
        body += [
            "// Truncation: divide by the probability of being observed.",
            *loop("i", ROWS, run.add(-mass)),
        ]
    bounds = [f"int first = {run.edges}[run];", f"int last = {run.edges}[run + 1] - 1;"]
    code = "\n".join([*loop("run", f"1:{run.run_count}", bounds + body), *run.after])
    return Fragment(called_functions(code, definitions), tuple(run.data.values()), (code,))


def _argument_names(family: Family) -> list[str]:
    return [dpar.name for dpar in family.parameters] + (["trials"] if "trials" in family.additions else [])


def _function_name(family: Family) -> str:
    return f"{family.name.replace('.', '_')}_log_mass"


def _log_mass(family: Family, run: Run, label: str, start: Array, end: Array) -> Expr:
    comment = f"a {label} row lies in (from, to]"
    return call(
        _function_name(family),
        run.column(f"{label}_from", start, comment, rows="i"),
        run.column(f"{label}_to", end, rows="i"),
        *(run.term(name, "i").value for name in _argument_names(family)),
    )


def _log_mass_function(family: Family) -> str:
    p = {name: Term(Expr(name)) for name in _argument_names(family)}
    start, end = Expr("from"), Expr("to")
    return f"""\
// log P(from < Y <= to), from whichever tail keeps its precision.
real {_function_name(family)}(real from, real to, {", ".join(f"real {name}" for name in p)}) {{
  if (is_inf(from) && is_inf(to)) return 0;
  if (is_inf(from)) return {family.stan_log_cdf(end, p)};
  real above = {family.stan_log_survival(start, p)};
  if (is_inf(to)) return above;
  if (above < log(0.5)) return log_diff_exp(above, {family.stan_log_survival(end, p)});
  return log_diff_exp({family.stan_log_cdf(end, p)},
                      {family.stan_log_cdf(start, p)});
}}"""
