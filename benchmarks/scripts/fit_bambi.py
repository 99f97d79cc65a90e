"""usage: python fit_bambi.py JOB.json"""

import json
import sys
from pathlib import Path

import arviz
import bambi
import numpy as np
import pandas as pd

job = json.loads(Path(sys.argv[1]).read_text())
data = pd.read_csv(job["data"])
if job["family"] in ("cumulative", "categorical"):
    response = job["formulas"][0].split()[0]
    data[response] = pd.Categorical(data[response], ordered=True)
family = {"negbinomial": "negativebinomial", "student": "t"}.get(job["family"], job["family"])
model = bambi.Model(bambi.Formula(*job["formulas"]), data, family=family)
fit = model.fit(
    draws=job["draws"],
    tune=job["draws"],
    chains=4,
    cores=job["cores"],
    random_seed=job["seed"],
    inference_method="nutpie",
    progressbar=False,
)
# Group effects have a bar in their name, and so have their SDs.
names = [name for name in fit.posterior.data_vars if "|" not in name or name.endswith("_sigma")]
print(arviz.summary(fit, var_names=names))

draws = np.hstack([fit.posterior[name].to_numpy().reshape(4 * job["draws"], -1) for name in names])
pd.DataFrame(draws).to_csv("draws.csv", index=False)
run = {"version": bambi.__version__, "divergences": int(fit.sample_stats["diverging"].sum())}
Path("run.json").write_text(json.dumps(run))
