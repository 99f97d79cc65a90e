"""Save a small fit in the current format, for all later versions to open: python -m tests.store.keep_fit

Run it when FORMAT rises. The fit of a released format is never made again.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from bglm_cli.store.saved import FORMAT

KEPT = Path(__file__).parent / "kept_fits"
SPEC = """\
data:
  path: sleepstudy.csv
  derive: {day: center(Days), week: 'ifelse(Days < 7, "first", "second")'}
formula: Reaction ~ day + week + (1 + day | Subject)
priors:
  b: normal(0, 20)
sampler: {chains: 2, draws: 100}
checks:
  convergence: {rhat: 1.2, ess: 0}
hypotheses: [day > 10]
"""
# Each command, with the list in its JSON and the field whose values later versions must give again.
QUESTIONS = {
    "fit": (["fit", "--group-effects"], "parameters", "mean"),
    "hypothesis": (["hypothesis"], "hypotheses", "probability"),
    "waic": (["compare", "--method", "waic"], "models", "elpd_waic"),
    "bridge": (["compare", "--method", "bridge"], "models", "log_marginal_likelihood"),
}


def main():
    folder = KEPT / f"format-{FORMAT}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    shutil.copy(Path(__file__).parents[2] / "sample_data" / "sleepstudy.csv", folder)
    (folder / "model.yaml").write_text(SPEC)
    answers = {}
    for name, (words, listed, field) in QUESTIONS.items():
        command = [
            sys.executable,
            "-m",
            "bglm_cli",
            *words,
            "model.yaml",
            "--out",
            "all",
            "--no-plots",
            "--json",
        ]
        done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True)
        answers[name] = [row[field] for row in json.loads(done.stdout)[listed]]
    (folder / "answers.json").write_text(json.dumps(answers, indent=1) + "\n")
    shutil.copytree(folder / "all/model/fits", folder / "saved/model/fits")
    shutil.rmtree(folder / "all")


if __name__ == "__main__":
    main()
