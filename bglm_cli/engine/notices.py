"""One-line messages about slow, one-off work: installing and compiling."""

import sys


def notice(message: str) -> None:
    print(f"{message} ...", file=sys.stderr, flush=True)
