"""File names made from users' labels."""

import re
from collections.abc import Iterable

LONGEST = 50  # characters, of up to four bytes each


def file_stems(prefix: str, labels: Iterable[str]) -> list[str]:
    """Safe, and distinct even where case is ignored. None has a hyphen, so `-suffix` is free to use."""
    stems: dict[str, str] = {}
    for label in labels:
        stem = base = re.sub(r"\W+", "_", f"{prefix}_{label}")[:LONGEST].rstrip("_")
        number = 1
        while stem.casefold() in stems:
            number += 1
            stem = f"{base}_{number}"
        stems[stem.casefold()] = stem
    return list(stems.values())
