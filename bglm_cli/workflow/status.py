"""Exit statuses, and which one each failure earns."""

import traceback
from collections.abc import Iterable

from bglm_cli.errors import BglmError

DONE, BROKEN, WRONG_INPUT, CHECK_FAILED = 0, 1, 2, 3
_RISING_GRAVITY = (DONE, CHECK_FAILED, BROKEN, WRONG_INPUT)


def gravest(statuses: Iterable[int]) -> int:
    return max(statuses, key=_RISING_GRAVITY.index, default=DONE)


def explain(error: BaseException) -> tuple[int, str]:
    """The exit status and the message."""
    if isinstance(error, BglmError):
        return error.exit_status, str(error)
    if isinstance(error, MemoryError):
        return BROKEN, f"Out of memory. {error}\nAsk for more memory, or for fewer draws."
    if isinstance(error, OSError):
        return BROKEN, str(error)
    trace = "".join(traceback.format_exception(error))
    return BROKEN, f"This is a fault in bglm, not in your input. Please report it with these lines.\n{trace}"
