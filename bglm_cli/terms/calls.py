"""Reading the arguments of special terms and joint priors, such as `ar(time, gr, p = 2)`."""

from collections.abc import Sequence

from bglm_cli.data.calls import match_arguments
from bglm_cli.data.expressions import constant
from bglm_cli.errors import InputError
from bglm_cli.formula.deparse import deparse
from bglm_cli.formula.syntax import Call, Logical, Node


def is_call(node: Node, *functions: str) -> bool:
    """Whether the node calls one of these functions."""
    return isinstance(node, Call) and node.function in functions


class CallArguments:
    """The arguments of one call, matched to their names as R matches them."""

    def __init__(self, call: Call, parameters: Sequence[str], required: int = 0) -> None:
        self.call = call
        nodes, _ = match_arguments(call, parameters, required)
        self.nodes = {name: node for name, node in nodes.items() if node != Logical(None)}

    def error(self, problem: str, remedy: str = "") -> InputError:
        """An error that quotes the call."""
        return InputError(f"in '{deparse(self.call)}', {problem}", self.call.where, remedy)

    def positive(self, name: str, default: float, below: float = 1e100) -> float:
        """An argument that must be a positive number."""
        value = constant(self.nodes[name]) if name in self.nodes else default
        if isinstance(value, bool) or not isinstance(value, int | float) or not 1e-100 < value < below:
            raise self.error(f"{name} must be a number above 0" + (f" and below {below:g}" * (below < 1e100)))
        return float(value)

    def flag(self, name: str, default: bool) -> bool:
        """An argument that must be TRUE or FALSE."""
        value = constant(self.nodes[name]) if name in self.nodes else default
        if not isinstance(value, bool):
            raise self.error(f"{name} must be TRUE or FALSE")
        return value
