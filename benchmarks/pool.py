"""The published models of pool.yaml, split into a half to tune on and a half that is only reported."""

import random
from pathlib import Path
from typing import Any

import yaml

_PAIRS, _SLOW = yaml.safe_load_all(Path(__file__).with_suffix(".yaml").read_text())
_SEED = 1

# By name, each with the kind of its pair.
PUBLISHED: dict[str, dict[str, Any]] = {
    name: entry | {"kind": kind} for kind, pair in _PAIRS.items() for name, entry in pair.items()
} | {name: entry | {"kind": entry["table"]} for name, entry in _SLOW.items()}
# Each pair has its own coin, so that a new pair moves no other model between the halves.
HELD_OUT = tuple(random.Random(f"{_SEED} {kind}").choice(sorted(pair)) for kind, pair in _PAIRS.items())
TUNING = tuple(name for pair in _PAIRS.values() for name in pair if name not in HELD_OUT)
ONCE_SLOW = tuple(_SLOW)
