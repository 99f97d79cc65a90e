"""Sampler flags are saved with a fit, so that later commands need not repeat them."""

from collections.abc import Mapping
from typing import Any

Flags = dict[str, dict[str, Any]]  # key -> {"value": the flag's, "spec": what the spec said at the time}


def merge_flags(given: Mapping[str, Any], saved: Flags, declared: Mapping[str, Any]) -> Flags:
    """The flags in force. A saved flag lapses when the spec's own value is edited: that is the later wish."""
    inherited = {
        key: flag for key, flag in saved.items() if key in declared and flag["spec"] == declared[key]
    }
    return inherited | {key: {"value": value, "spec": declared[key]} for key, value in given.items()}
