import pytest

from bglm_cli.errors import InputError, Where, numbered


@pytest.mark.parametrize(
    ("problem", "shown"),
    [("in 'ar(cov = TRUE)', no", "In 'ar(cov = TRUE)', no."), ("gr() has no 'by'", "gr() has no 'by'.")],
)
def test_a_problem_is_shown_as_a_sentence_that_keeps_the_case_of_names(problem, shown):
    assert str(InputError(problem, Where("m.yaml"))) == f"m.yaml: {shown}"
    assert str(InputError(problem, remedy="Leave it out.")) == f"{shown}\nLeave it out."


def test_several_lines_are_plural():
    assert (numbered("line", [9]), numbered("line", [9, 58])) == ("line 9", "lines 9, 58")
