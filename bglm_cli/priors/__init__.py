"""Prior distributions, and the matching of a spec's keys to parameters."""
