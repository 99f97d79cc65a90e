"""Verify a folder's specs that have data, one at a time: python -m benchmarks.verify FOLDER [NAME]...

Prints each verdict as it comes, and exits 1 unless all agree. Each spec compiles its readable program.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from bglm_cli.spec.load import load_spec


def verify_spec(spec: Path, out: Path) -> tuple[str, str]:
    """The verdict of `bglm verify`, or `error`, and a line of detail."""
    command = [sys.executable, "-m", "bglm_cli", "verify", str(spec), "--out", str(out), "--json"]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    if not ran.stdout:
        return "error", ran.stderr.strip()
    found = json.loads(ran.stdout)
    scores = [abs(z) for row in found["parameters"] for key, z in row.items() if key.startswith("z_")]
    detail = (
        f"largest z {max(scores, default=0):.1f}, limit {found['limit']:.1f}, "
        f"visible shift {found['visible_shift'] or float('nan'):.2f} SD, {found['attempts']} attempt(s)"
    )
    return found["verdict"], "\n  ".join([detail, *found["warnings"], *found["failures"]])


def main() -> int:
    """The exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="the specs' stems (all)")
    parser.add_argument("--out", type=Path, default=Path("results/verified"))
    asked = parser.parse_args()
    specs = [asked.folder / f"{name}.yaml" for name in asked.names] or [
        spec for spec in sorted(asked.folder.glob("*.yaml")) if load_spec(spec).has_table
    ]
    if not specs:
        parser.error(f"{asked.folder} holds no .yaml file with data")
    agreed = 0
    for spec in specs:
        verdict, detail = verify_spec(spec, asked.out)
        agreed += verdict == "agrees"
        print(f"{spec.stem:<24} {verdict:<13} {detail}", flush=True)
    print(f"{agreed} of {len(specs)} agree")
    return int(agreed < len(specs))


if __name__ == "__main__":
    sys.exit(main())
