"""Many likelihoods in one Stan program: z[1] picks one, and z[2] nudges all its parameters."""

from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pytest

from bglm_cli.engine import build
from bglm_cli.engine.settings import Settings
from bglm_cli.engine.stan_program import log_prob, sample_program
from bglm_cli.families.values import StanValue, Value
from bglm_cli.stan import Datum, Fragment, join


@dataclass(frozen=True)
class Block:
    response: object
    outcome: object
    values: dict
    form: str = ""  # "fused", "fused with a vector alpha" or "imputed"

    def numpy(self, nudge):
        values = {name: Value(each.linear + nudge, each.link) for name, each in self.values.items()}
        rows = self.response.log_likelihood(self.outcome, values)[0]
        return rows.sum() if self.outcome.weights is None else rows @ self.outcome.weights

    def fragment(self, number):
        data, lines, values = [], [], {}

        def declare(name, array, nudge="z[2]"):
            kind = "real" if array.size == 1 else f"vector[{array.size}]"
            data.append(
                Datum(kind, f"given_{name}_{number}", array.item() if array.size == 1 else array.ravel())
            )
            lines.append(f"{kind} the_{name} = {data[-1].name} + {nudge};")
            return f"the_{name}"

        for name, each in self.values.items():
            if name == "mu" and self.form.startswith("fused"):
                x = np.column_stack([each.linear[0] - 0.5, np.ones(len(self.outcome))])
                data.append(Datum(f"matrix[{len(x)}, 2]", f"X_{number}", x))
                alpha = np.full(len(x) if "vector" in self.form else 1, 0.2)
                glm = (
                    f"X_{number}",
                    declare("alpha", alpha),
                    declare("beta", np.array([1, 0.3]), "0 * z[2]"),
                )
                values[name] = StanValue("", each.link, True, glm, alpha.size > 1)
            else:
                values[name] = StanValue(declare(name, each.linear), each.link, each.linear.size > 1)
        y = declare("y", self.outcome.y, "0 * z[2]") if self.form == "imputed" else None
        own = self.response.stan(self.outcome, values, f"_{number}", y)
        body = "\n".join([f"if (z[1] == {number}) {{", *lines, *own.statements, "}"])
        return Fragment(own.functions, (*data, *own.data), (body,))


def block_of(case, form=""):
    return Block(case.response, case.outcome, case.values, form)


def program(blocks):
    whole = join(block.fragment(number) for number, block in enumerate(blocks))
    sections = {
        "functions": whole.functions,
        "data": [f"{datum.type} {datum.name};" for datum in whole.data],
        "parameters": ["vector[2] z;"],
        "model": whole.statements,
    }
    code = "".join(f"{name} {{\n" + "\n".join(lines) + "\n}\n" for name, lines in sections.items())
    return code, {datum.name: datum.value for datum in whole.data}


@contextmanager
def unoptimised():
    """Optimising a program of a hundred likelihoods takes many minutes and gigabytes, and it runs once."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(build, "COMPILE_FLAGS", (*build.COMPILE_FLAGS, "-O0"))
        patch.setattr(build, "precompile_header", lambda *_: None)
        yield


def sample_near(readable, start, draws, step_size=1e-4):
    """A readable program's draws, which barely leave the start, and Stan's density at the first three."""
    inits = {name: value[0] for name, value in readable.parameters(start).items()}
    settings = Settings(chains=1, draws=draws, warmup=0, seed=1, max_treedepth=1, step_size=step_size)
    with unoptimised():
        variables = sample_program(readable.code, readable.data, settings, [inits]).variables
        found = {name: value[0] for name, value in variables.items()}
        density, _ = log_prob(readable.code, readable.data, {name: found[name][:3] for name in inits}, False)
    return found, density


def stan_densities(blocks):
    """Each block's log density, and its slope along the nudge."""
    points = np.column_stack([np.arange(len(blocks)), np.zeros(len(blocks))])
    with unoptimised():
        densities, gradients = log_prob(*program(blocks), {"z": points})
    return densities, gradients[:, 1]
