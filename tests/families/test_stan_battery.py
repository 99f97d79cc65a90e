"""Stan's density and gradient equal NumPy's.

Three programs hold every family; stanc checks the other forms.
"""

import subprocess
from dataclasses import replace

import numpy as np
import pytest

from bglm_cli.engine.toolchain import find_toolchain
from bglm_cli.families.links import LINKS
from tests.families import cases
from tests.families.cases import FAMILIES, Case
from tests.families.programs import Block, block_of, program, stan_densities
from tests.families.tails import TAILS


def by_row(case):
    return Block(replace(case.response, by_row=True), case.outcome, case.values)


# Families whose Stan differs with the link get each of theirs; the others share the link's own code.
LINK_DEPENDENT = ("gaussian", "bernoulli", "binomial", "poisson", "cumulative")
OTHER_LINKS = [
    *(case for case in cases.LINKED if case.name in LINK_DEPENDENT and case.links.startswith("link =")),
    *(Case(name, "probit") for name in ("sratio", "acat", "zero_inflated_binomial")),
    *(Case(name, "identity") for name in ("gamma", "negbinomial", "weibull", "hurdle_poisson")),
    Case("cratio", "cloglog"),
    Case("inverse.gaussian", "log"),
    Case("categorical", "refcat = 3"),
    Case("zero_inflated_poisson", "link_zi = identity"),
]
FUSING = [Case(name, additions="weights(w)") for name in FAMILIES if Case(name).response.fuses(["mu"])]
DENSITIES = {
    **{str(case): block_of(case) for case in cases.PLAIN + OTHER_LINKS + cases.KNOWN_ERRORS},
    **{
        f"{case} {form}": block_of(case, form) for case in FUSING for form in ("fused", "fused, vector alpha")
    },
    **{f"{name} imputed": block_of(Case(name, vectors="mean"), "imputed") for name in cases.taking("mi")},
}
SCALARS = {str(case): block_of(case) for case in cases.SCALAR} | {
    f"{case} by row": by_row(case)
    for case in [*cases.PLAIN, *cases.BOTH[::4], Case("negbinomial", additions="weights(w)", vectors="mean")]
}
WINDOWS = {
    **{str(case): block_of(case) for case in cases.CENSORED + cases.BOTH},
    **{name: block for name, (block, _) in TAILS.items()},
}
BLOCKS = DENSITIES | SCALARS | WINDOWS


@pytest.fixture(scope="module")
def from_stan():
    found = {}
    for blocks in (DENSITIES, SCALARS, WINDOWS):
        found.update(zip(blocks, zip(*stan_densities(list(blocks.values())), strict=True), strict=True))
    return found


@pytest.mark.parametrize("name", BLOCKS)
def test_stan_equals_numpy(name, from_stan):
    block, step = BLOCKS[name], 1e-6
    density, slope = from_stan[name]
    assert density == pytest.approx(block.numpy(0), rel=1e-9, abs=1e-8)
    # Stan's gradient of the incomplete gamma function is good to about 4 digits.
    assert slope == pytest.approx((block.numpy(step) - block.numpy(-step)) / (2 * step), rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("name", TAILS)
def test_far_tails_keep_their_precision(name):
    block, expected = TAILS[name]
    np.testing.assert_allclose(
        block.response.log_likelihood(block.outcome, block.values), expected, rtol=1e-8
    )


def test_every_link_is_run_in_stan():
    run = {each.link.name for block in DENSITIES.values() for each in block.values.values()}
    assert run == set(LINKS)


def test_every_combination_is_valid_stan(tmp_path):
    scalar_links = [Case(case.name, case.links, vectors="none") for case in cases.LINKED]
    path = tmp_path / "all.stan"
    blocks = [block_of(case) for case in cases.LINKED + scalar_links + cases.TRUNCATED]
    blocks += [by_row(case) for case in cases.LINKED + cases.BOTH + cases.KNOWN_ERRORS]
    path.write_text(program(blocks)[0])
    stanc = find_toolchain().cmdstan / "bin" / "stanc"
    result = subprocess.run([stanc, "--info", path], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
