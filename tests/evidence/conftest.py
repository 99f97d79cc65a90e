import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def table():
    """30 rows. In `far`, x is 8 standard errors from zero; in `near`, about 1.5."""
    rng = np.random.default_rng(11)
    x, w = np.tile([-1.0, 1.0], 15), rng.standard_normal(30)
    groups, levels = np.repeat(np.arange(6), 5), np.tile(["a", "b", "c"], 10)
    noise = rng.standard_normal(30)
    noise -= noise.mean() + x * (noise @ x) / 30
    noise /= np.sqrt(noise @ noise / 28)
    grouped = 0.8 * rng.standard_normal(6)[groups] + 0.2 * x + noise
    columns = {"x": x, "w": w - w.mean(), "g": groups, "f": levels, "grouped": grouped}
    columns |= {"near": 0.27 * x + noise, "far": 8.3 / np.sqrt(30) * x + noise}
    return pd.DataFrame(columns | {"positive": np.exp(0.3 * x + 0.4 * noise), "count": rng.poisson(4, 30)})


@pytest.fixture
def spec(project, table):
    """Writes a spec of the table, with proper priors unless they are overridden."""
    table.to_csv(project / "table.csv", index=False)

    def write(formula, name="model", rest="", data="table.csv", **priors):
        priors = {"Intercept": "normal(0, 2)", "b": "normal(0, 1)", "sigma": "exponential(1)"} | priors
        lines = "".join(f"  {key}: {text}\n" for key, text in priors.items() if text)
        project.write(f"{name}.yaml", f"data: {data}\nformula: {formula}\npriors:\n{lines}{rest}\n")
        return f"{name}.yaml"

    return write


@pytest.fixture
def hypotheses(bglm):
    def run(spec, *words):
        return bglm("hypothesis", spec, "--json", "--no-plots", *words).json["hypotheses"]

    return run


@pytest.fixture
def compared(bglm):
    def run(*words, status=0):
        return bglm("compare", "--json", "--no-plots", *words, status=status).json

    return run
