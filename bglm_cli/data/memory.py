"""What encodings learn from the fitted rows: centres, scales, levels, knots and bases."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

Learned = TypeVar("Learned")


class Memory:
    """Each value is learned once and saved with the fit, so other rows are encoded as the fitted ones were.

    Values are plain JSON (lists, not arrays), which keeps every bit of a float.
    """

    def __init__(self, learned: Mapping[str, Any] | None = None) -> None:
        self.learned: dict[str, Any] = dict(learned or {})

    def recall(self, key: str, learn: Callable[[], Learned]) -> Learned:
        if key not in self.learned:
            self.learned[key] = learn()
        value: Learned = self.learned[key]
        return value
