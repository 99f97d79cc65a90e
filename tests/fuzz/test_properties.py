"""Any input gives a result or a located error."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.fuzz.targets import ATOMS, CALLS, KEYWORDS, OPERATORS, SEEDS, TARGETS, check

seeded = settings(derandomize=True, max_examples=200, deadline=None, suppress_health_check=list(HealthCheck))


def larger(part):
    argument = part | st.builds("{} = {}".format, st.sampled_from(KEYWORDS), part)
    return st.one_of(
        st.builds("{} {} {}".format, part, st.sampled_from(OPERATORS), part),
        st.builds("{}({})".format, st.sampled_from(["", "-", "!"]), part),
        st.builds("{}({})".format, st.sampled_from(CALLS), st.lists(argument, max_size=3).map(", ".join)),
    )


well_formed = st.recursive(st.sampled_from(ATOMS), larger, max_leaves=7)


@pytest.mark.parametrize("name", TARGETS)
def test_seeds_are_accepted(name):
    for seed in SEEDS[name]:
        TARGETS[name](seed)


@seeded
@given(well_formed)
def test_well_formed_text_parses_and_never_crashes(text):
    check("syntax", text)
    for name in TARGETS:
        check(name, f"x ~ {text}" if name == "formula" else text)


@seeded
@given(st.text(max_size=20) | st.text("xg01.e+-*:^~|(),=`\"'\\% \n#", max_size=20))
def test_any_text_never_crashes(text):
    for name in TARGETS:
        check(name, text)
