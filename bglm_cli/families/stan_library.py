"""Stan functions that several families share, and the choice of those that a program calls."""

import re
from collections.abc import Iterable

_LOG_PHI = """\
// Log of the standard normal CDF. erfc underflows past 37 SDs, where the asymptotic series takes over.
real log_Phi(real x) {
  if (x > -37) return log(0.5 * erfc(-x / sqrt2()));
  real u = inv_square(x);
  return std_normal_lpdf(x) - log(-x) + log1m(u * (1 - 3 * u * (1 - 5 * u)));
}
vector log_Phi(vector x) {
  if (min(x) > -37) return log(erfc(-sqrt(0.5) * x)) - log2();
  vector[rows(x)] result;
  for (i in 1:rows(x)) result[i] = log_Phi(x[i]);
  return result;
}"""

_SQUAREPLUS = """\
real squareplus(real x) {
  return (x + sqrt(square(x) + 4)) / 2;
}
vector squareplus(vector x) {
  return (x + sqrt(square(x) + 4)) / 2;
}"""

SHARED = (_LOG_PHI, _SQUAREPLUS)


def called_functions(code: str, definitions: Iterable[str]) -> tuple[str, ...]:
    """Those of `definitions` that `code` reaches. A definition may call only earlier ones."""
    reached: list[str] = []
    for definition in reversed([*SHARED, *definitions]):
        name = re.findall(r"^\w+ (\w+)\(", definition, re.MULTILINE)[-1]
        if re.search(rf"\b{name}\(", "\n".join([code, *reached])):
            reached.append(definition)
    return tuple(reversed(reached))
