"""One response's likelihood in Stan: a loop over runs of rows, with censoring and truncation."""

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.families.base import Family
from bglm_cli.families.outcome import OBSERVED, RIGHT, Outcome
from bglm_cli.families.stan_library import called_functions
from bglm_cli.families.stan_run import Run
from bglm_cli.families.stan_syntax import Expr, call, choose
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
        definitions += (_log_mass_functions(family),)
    if outcome.censoring is not None:
        mass = _log_mass(family, run, "censored", *censoring_window(family, outcome))
        cases = [(f"{run.branch} < 0", "censored", run.for_each_row(run.add(mass))), ("", "observed", body)]
        if (survivors := family.stan_survivors(run)) is not None:
            cases.insert(0, (f"{run.branch} == {SURVIVING}", "right-censored", run.add(survivors)))
        body = choose(*cases)
    if outcome.truncated:
        mass = _log_mass(family, run, "truncated", *truncation_window(family, outcome))
        body += [
            "// Truncation: divide by the probability of being observed.",
            *run.for_each_row(run.add(-mass)),
        ]
    code = "\n".join(run.loop(body))
    return Fragment(called_functions(code, definitions), tuple(run.data.values()), (code,))


def _argument_names(family: Family) -> list[str]:
    return [dpar.name for dpar in family.parameters] + (["trials"] if "trials" in family.additions else [])


def _stem(family: Family) -> str:
    return family.name.replace(".", "_")


def _log_mass(family: Family, run: Run, label: str, start: Array, end: Array) -> Expr:
    comment = f"a {label} row lies in (from, to]"
    return call(
        f"{_stem(family)}_log_mass",
        run.column(f"{label}_from", start, comment, rows=run.row),
        run.column(f"{label}_to", end, rows=run.row),
        *(run.term(name, run.row).value for name in _argument_names(family)),
    )


def _log_mass_functions(family: Family) -> str:
    """One definition, for the three are always used together."""
    p = {name: Term(Expr(name)) for name in _argument_names(family)}
    stem, declared, passed = _stem(family), ", ".join(f"real {name}" for name in p), ", ".join(p)
    below, above = (f"{stem}_log_{side}({{}}, {passed})".format for side in ("below", "above"))
    return f"""\
// log P(Y <= y) and log P(Y > y).
real {stem}_log_below(real y, {declared}) {{
  return {family.stan_log_cdf(Expr("y"), p)};
}}
real {stem}_log_above(real y, {declared}) {{
  return {family.stan_log_survival(Expr("y"), p)};
}}
// log P(from < Y <= to), from whichever tail keeps its precision.
real {stem}_log_mass(real from, real to, {declared}) {{
  if (is_inf(from) && is_inf(to)) return 0;
  if (is_inf(from)) return {below("to")};
  real above = {above("from")};
  if (is_inf(to)) return above;
  if (above < log(0.5)) return log_diff_exp(above, {above("to")});
  return log_diff_exp({below("to")}, {below("from")});
}}"""
