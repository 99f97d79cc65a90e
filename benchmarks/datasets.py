"""The tables behind the cases: from R's packages, or simulated from a fixed seed."""

import os
import re
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.fft import idctn
from scipy.special import expit

from benchmarks.places import SCRIPTS, WORK
from benchmarks.pool import PUBLISHED
from benchmarks.tools import brms_environment, debian_rscript

Random = np.random.Generator


def table_path(name: str) -> Path:
    path = WORK / "data" / f"{name}.csv"
    if name == "gles" or not path.exists():  # BENCH_GLES may have changed
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".partial")
        if name in _SIMULATED:
            _SIMULATED[name](np.random.default_rng(1)).to_csv(unfinished, index=False, float_format="%.6g")
        elif entry := PUBLISHED.get(name):
            script = SCRIPTS / "published_table.R"
            rscript = debian_rscript(entry["table"].partition("::")[0])
            subprocess.run(
                [rscript, script, entry["table"], entry.get("prepare", "d"), unfinished], check=True
            )
        else:
            subprocess.run(
                ["Rscript", SCRIPTS / "tables.R", name, unfinished], env=brms_environment(), check=True
            )
        unfinished.replace(path)
    return path


def with_paths(text: str) -> str:
    """The text, with each `<name>` replaced by the path of that table."""
    return re.sub(r"<(\w+)>", lambda name: str(table_path(name[1])), text)


def is_simulated(name: str) -> bool:
    return name in _SIMULATED and not (name == "gles" and os.environ.get("BENCH_GLES"))


def _labels(prefix: str, codes: np.ndarray) -> list[str]:
    return [f"{prefix}{code:05d}" for code in codes]


def _correlated(random: Random, rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Twenty predictors with correlation 0.7^|i - j|, and a linear predictor from them."""
    lags = np.abs(np.subtract.outer(np.arange(20), np.arange(20)))
    x = random.multivariate_normal(np.zeros(20), 0.7**lags, rows, method="cholesky")
    return pd.DataFrame(x, columns=[f"x{index}" for index in range(1, 21)]), x @ random.normal(0, 0.3, 20)


def _logistic(random: Random) -> pd.DataFrame:
    frame, linear = _correlated(random, 20_000)
    return frame.assign(y=random.binomial(1, expit(linear - 0.5)))


def _gaussian(random: Random) -> pd.DataFrame:
    frame, linear = _correlated(random, 100_000)
    return frame.assign(y=random.normal(1 + linear))


def _gles(random: Random) -> pd.DataFrame:
    """The German Longitudinal Election Study if BENCH_GLES names it, else a survey of its size and form."""
    if os.environ.get("BENCH_GLES"):
        frame = pd.read_csv(os.environ["BENCH_GLES"])
    else:
        la_self, se_self = random.integers(0, 11, (2, 1321))
        fem, east = random.binomial(1, [[0.5], [0.3]], (2, 1321))
        age = random.integers(16, 95, 1321)
        liking = random.normal(-7 + 0.6 * la_self - 0.02 * la_self * se_self - 0.6 * fem + 0.5 * east, 4.5)
        frame = pd.DataFrame({"la_self": la_self, "se_self": se_self, "fem": fem, "east": east, "age": age})
        frame["sup_afd"] = liking.round().clip(-5, 5)
    return frame.assign(support=(frame["sup_afd"] + 5) / 10)


def _binomial(random: Random) -> pd.DataFrame:
    site, dose = np.repeat(np.arange(40), 8), np.tile(np.linspace(-1, 1, 8), 40)
    effects = random.multivariate_normal([0, 0], [[0.6, 0.15], [0.15, 0.25]], 40, method="cholesky")[site]
    y = random.binomial(20, expit(-0.3 + effects[:, 0] + (0.8 + effects[:, 1]) * dose))
    return pd.DataFrame({"y": y, "n": 20, "dose": dose, "site": _labels("s", site)})


def _meta(random: Random) -> pd.DataFrame:
    se = random.uniform(0.08, 0.35, 20)
    effect = random.normal(random.normal(0.3, 0.15, 20), se)
    return pd.DataFrame({"effect": effect, "se": se, "study": _labels("s", np.arange(20))})


def _distributional(random: Random) -> pd.DataFrame:
    x, arm = random.normal(size=2000), random.integers(0, 3, 2000)
    y = random.normal(1 + 0.5 * x + 0.4 * arm, np.exp(0.3 * x - 0.2 * arm))
    return pd.DataFrame({"y": y, "x": x, "arm": _labels("a", arm)})


def _million(random: Random) -> pd.DataFrame:
    treated = random.integers(0, 2, 1_000_000)
    frame, linear = pd.DataFrame({"treated": treated}), 0.3 * treated - 1
    for name, levels in (("region", 12), ("age", 6), ("education", 4)):
        codes = random.integers(0, levels, len(frame))
        frame[name] = _labels(name[0], codes)
        linear += random.normal(0, 0.4, levels)[codes]
    return frame.assign(y=random.binomial(1, expit(linear)))


def _groups(random: Random) -> pd.DataFrame:
    group = np.concatenate([np.arange(30_000), random.integers(0, 30_000, 170_000)])
    x = random.normal(size=200_000)
    y = random.normal(1 + 0.5 * x + random.normal(0, 0.7, 30_000)[group])
    return pd.DataFrame({"y": y, "x": x, "g": _labels("g", group)})


def _nonlinear(random: Random, rows: int) -> pd.DataFrame:
    dose, arm = random.uniform(-3, 3, rows), random.integers(0, 3, rows)
    y = random.normal((10 + arm) * expit(1.5 * (dose - 0.3 * arm)))
    return pd.DataFrame({"y": y, "dose": dose, "arm": _labels("a", arm)})


def _specific(random: Random, rows: int) -> pd.DataFrame:
    """Adjacent-category ratings, in which z matters more at the lower thresholds."""
    x, z = random.normal(size=(2, rows, 1))
    log_odds = np.cumsum(0.4 * x + z * [0.6, 0.3, 0] - [-0.5, 0, 0.5], axis=1)
    noisy = np.pad(log_odds, [(0, 0), (1, 0)]) + random.gumbel(size=(rows, 4))
    return pd.DataFrame({"rating": 1 + noisy.argmax(axis=1), "x": x[:, 0], "z": z[:, 0]})


def _items(random: Random, people: int) -> pd.DataFrame:
    person, item = np.divmod(np.arange(6 * people), 6)
    x, thresholds = random.normal(size=people)[person], np.linspace(-0.7, 0.7, 6)[item, None] + [-1.2, 0, 1.2]
    latent = 0.5 * x + random.normal(size=people)[person] + random.logistic(size=len(x))
    answer = 1 + (latent[:, None] > thresholds).sum(axis=1)
    return pd.DataFrame(
        {"answer": answer, "x": x, "item": _labels("i", item), "person": _labels("p", person)}
    )


def _borrowing(random: Random, rows: int, sites: int) -> pd.DataFrame:
    treated, x, site = random.integers(0, 2, rows), random.normal(size=rows), random.integers(0, sites, rows)
    event = random.binomial(1, expit(-0.5 - 0.3 * treated + 0.4 * x + random.normal(0, 0.6, sites)[site]))
    return pd.DataFrame({"event": event, "treated": treated, "x": x, "site": _labels("s", site)})


def _shared(random: Random, rows: int, groups: int) -> pd.DataFrame:
    x, g = random.normal(size=(rows, 12)), random.integers(0, groups, rows)
    effects = random.normal(0, [0.5, 0.2], (groups, 2))[g]
    y = random.normal(x[:, :3] @ [0.6, -0.4, 0.2] + effects[:, 0] + effects[:, 1] * x[:, 0])
    return pd.DataFrame(x).add_prefix("x").assign(y=y, g=_labels("g", g))


def _neighbours(random: Random, side: int) -> pd.DataFrame:
    """The pairs of neighbours on a square grid of areas."""
    cells = np.arange(side * side).reshape(side, side)
    first, second = np.append(cells[:, :-1], cells[:-1]), np.append(cells[:, 1:], cells[1:])
    return pd.DataFrame({"area": _labels("a", first), "neighbour": _labels("a", second)})


def _areas(random: Random, side: int) -> pd.DataFrame:
    """Counts with a BYM2 effect. Cosines are the eigenvectors of a grid's Laplacian."""
    count, bends = side * side, 2 - 2 * np.cos(np.pi * np.arange(side) / side)
    roots = np.append(np.inf, np.add.outer(bends, bends).ravel()[1:]).reshape(side, side)
    spatial = idctn(random.normal(size=(side, side)) / np.sqrt(roots), norm="ortho").ravel()
    x, expected = random.normal(size=count), random.lognormal(2.5, 0.7, count)
    effect = 0.45 * spatial / spatial.std() + random.normal(0, 0.2, count)
    cases = random.poisson(expected * np.exp(0.3 * x + effect))
    return pd.DataFrame(
        {"area": _labels("a", np.arange(count)), "x": x, "expected": expected, "cases": cases}
    )


def _curves(random: Random, rows: int, has_surface: bool = False) -> pd.DataFrame:
    x, z, season = random.uniform(size=(3, rows))
    others = x * np.cos(4 * z) + np.cos(2 * np.pi * season) if has_surface else z
    return pd.DataFrame({"y": random.normal(np.sin(9 * x) + others, 0.5), "x": x, "z": z, "season": season})


def _membership(random: Random, rows: int, schools: int) -> pd.DataFrame:
    first, x, w1 = random.integers(0, schools, rows), random.normal(size=rows), random.uniform(0.2, 0.8, rows)
    second = np.where(random.random(rows) < 0.3, random.integers(0, schools, rows), first)
    effects = random.normal(0, 0.7, schools)
    y = random.normal(5 + 0.5 * x + w1 * effects[first] + (1 - w1) * effects[second])
    members = {"first": _labels("s", first), "second": _labels("s", second)}
    return pd.DataFrame({"y": y, "x": x, **members, "w1": w1, "w2": 1 - w1})


def _outlying(random: Random, people: int) -> pd.DataFrame:
    person, week = np.divmod(np.arange(6 * people), 6)
    arm = person % 2
    y = random.normal(10 + (0.3 + 0.2 * arm) * week + (1 + arm) * random.standard_t(4, people)[person])
    return pd.DataFrame({"y": y, "week": week, "arm": _labels("a", arm), "id": _labels("p", person)})


def _visits(random: Random, patients: int, visits: int) -> pd.DataFrame:
    """Residuals that widen and drift over the visits, with a twelfth of the patients lost at each."""
    patient, visit = np.divmod(np.arange(patients * visits), visits)
    arm, baseline = patient % 2, random.normal(size=patients)[patient]
    correlations = 0.3 + 0.7 * 0.6 ** np.abs(np.subtract.outer(range(visits), range(visits)))
    residuals = random.multivariate_normal(np.zeros(visits), correlations, patients).ravel()
    y = 0.5 * baseline - (0.3 + 0.2 * arm) * visit + (1 + 0.2 * visit) * residuals
    labels = {"arm": _labels("a", arm), "visit": _labels("v", visit), "id": _labels("p", patient)}
    table = pd.DataFrame({"y": y, "baseline": baseline, **labels})
    return table[visit < random.geometric(1 / 12, patients)[patient]]


def _series(random: Random, count: int, length: int) -> pd.DataFrame:
    series, time = np.divmod(np.arange(count * length), length)
    residuals, x = random.normal(size=(count, length + 20)), random.normal(size=count * length)
    for step in range(1, length + 20):
        residuals[:, step] += 0.6 * residuals[:, step - 1]
    residuals = residuals[:, 20:].ravel()
    y = 5 + 0.5 * x + random.normal(0, 2, count)[series] + residuals
    events = random.poisson(np.exp(1.5 + 0.3 * x + 0.4 * residuals))
    return pd.DataFrame({"y": y, "events": events, "x": x, "time": time, "id": _labels("s", series)})


def _cox(random: Random, rows: int) -> pd.DataFrame:
    x, arm = random.normal(size=(rows, 4)), random.integers(0, 2, rows)
    event = 5 * random.weibull(1.4, rows) * np.exp(-(x @ [0.5, -0.3, 0.2, 0] - 0.4 * arm) / 1.4)
    end = random.uniform(2, 10, rows)
    columns = {
        "time": np.minimum(event, end),
        "censored": (event > end).astype(int),
        "arm": _labels("a", arm),
    }
    return pd.DataFrame(columns | {f"x{k}": column for k, column in enumerate(x.T, 1)})


def _mixture(random: Random, rows: int) -> pd.DataFrame:
    x, is_high = random.normal(size=rows), random.random(rows) < 0.35
    y = np.where(is_high, random.normal(5 + 1.2 * x, 1.4), random.normal(0.5 * x, 1))
    return pd.DataFrame({"y": y, "x": x})


def _wiener(random: Random, rows: int) -> pd.DataFrame:
    """By small steps of a random walk, between boundaries at 0 and 1.5."""
    strength, arm, step = random.uniform(-1, 1, rows), random.integers(0, 2, rows), 1e-3
    drift, place, time = 0.6 + 1.5 * strength - 0.5 * arm, np.full(rows, 0.7), np.full(rows, 0.3)
    while (going := (place > 0) & (place < 1.5)).any():
        place[going] += random.normal(drift[going] * step, step**0.5)
        time[going] += step
    columns = {"rt": time.round(3), "upper": (place > 0).astype(int)}
    return pd.DataFrame(columns | {"strength": strength, "arm": _labels("a", arm)})


def _noisy(random: Random, rows: int = 150) -> pd.DataFrame:
    true = random.normal(size=rows)
    return pd.DataFrame({"x": random.normal(true, 0.7), "sx": 0.7, "y": random.normal(2 * true)})


def _missing(random: Random, rows: int = 1500) -> pd.DataFrame:
    z = random.normal(size=rows)
    x = random.normal(0.5 * z)
    y = random.normal(1 + 0.8 * x - 0.4 * z)
    return pd.DataFrame({"y": y, "x": np.where(random.random(rows) < 0.2, np.nan, x), "z": z})


_SIMULATED = {
    "noisy": _noisy,
    "missing": _missing,
    "mmrm_small": partial(_visits, patients=60, visits=4),
    "mmrm_large": partial(_visits, patients=800, visits=6),
    "arma_small": partial(_series, count=10, length=25),
    "arma_large": partial(_series, count=100, length=30),
    "latent_small": partial(_series, count=5, length=25),
    "latent_large": partial(_series, count=20, length=40),
    "areas_small": partial(_areas, side=8),
    "areas_large": partial(_areas, side=26),
    "neighbours_small": partial(_neighbours, side=8),
    "neighbours_large": partial(_neighbours, side=26),
    "logistic": _logistic,
    "gaussian": _gaussian,
    "gles": _gles,
    "binomial": _binomial,
    "meta": _meta,
    "distributional": _distributional,
    "million": _million,
    "groups": _groups,
    "specific_small": partial(_specific, rows=300),
    "specific_large": partial(_specific, rows=1500),
    "items_small": partial(_items, people=50),
    "items_large": partial(_items, people=500),
    "borrowing_small": partial(_borrowing, rows=300, sites=15),
    "borrowing_large": partial(_borrowing, rows=8000, sites=100),
    "shared_small": partial(_shared, rows=200, groups=20),
    "shared_large": partial(_shared, rows=1200, groups=60),
    "gp_small": partial(_curves, rows=25),
    "gp_large": partial(_curves, rows=90),
    "hilbert_small": partial(_curves, rows=150),
    "hilbert_large": partial(_curves, rows=2500),
    "smooths_small": partial(_curves, rows=150, has_surface=True),
    "smooths_large": partial(_curves, rows=1500, has_surface=True),
    "membership_small": partial(_membership, rows=300, schools=20),
    "membership_large": partial(_membership, rows=12_000, schools=300),
    "outlying_small": partial(_outlying, people=50),
    "outlying_large": partial(_outlying, people=1200),
    "cox_small": partial(_cox, rows=200),
    "cox_large": partial(_cox, rows=5000),
    "mixture_small": partial(_mixture, rows=300),
    "mixture_large": partial(_mixture, rows=4500),
    "wiener_small": partial(_wiener, rows=100),
    "wiener_large": partial(_wiener, rows=800),
    "nonlinear_small": partial(_nonlinear, rows=150),
    "nonlinear_large": partial(_nonlinear, rows=5000),
}
