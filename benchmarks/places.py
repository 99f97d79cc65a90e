"""The folders that the benchmark uses. Git ignores WORK."""

from pathlib import Path

_HERE = Path(__file__).resolve().parent

SCRIPTS = _HERE / "scripts"
WORK = _HERE / "work"
PEERS = WORK / "peers"
RESULTS = WORK / "results"
PAGE = _HERE.parent / "docs" / "benchmarks.md"
