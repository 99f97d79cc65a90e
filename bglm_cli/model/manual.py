"""The manual's page on families and terms. `python -m bglm_cli.model.manual > docs/families.md` rewrites it.

The table of terms is read off real models, so it shows what is built and not what was meant.
"""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from bglm_cli.families.manual import families_page, markdown_table
from bglm_cli.model.build import load_model
from bglm_cli.spec.load import spec_from_mapping

# What is shown, the formulas that hold it, and the same without it.
_TERMS = (
    ("x", ["y ~ x"], ["y ~ 1"]),
    ("poly(x, 2)", ["y ~ poly(x, 2)"], ["y ~ 1"]),
    ("0 + Intercept", ["y ~ 0 + Intercept"], ["y ~ 1"]),
    ("(1 + x | g)", ["y ~ (1 + x | g)"], ["y ~ 1"]),
    ("(1 | mm(g, o))", ["y ~ (1 | mm(g, o))"], ["y ~ 1"]),
    ('(1 | gr(g, dist = "student"))', ['y ~ (1 | gr(g, dist = "student"))'], ["y ~ 1"]),
    ("sigma ~ x", ["y ~ 1", "sigma ~ x"], ["y ~ 1"]),
    ("mo(o)", ["y ~ mo(o)"], ["y ~ 1"]),
    ("s(x)", ["y ~ s(x)"], ["y ~ 1"]),
    ("t2(x, z)", ["y ~ t2(x, z, k = 3)"], ["y ~ 1"]),
    ("gp(x)", ["y ~ gp(x)"], ["y ~ 1"]),
    ("car(W, gr = g)", ['y ~ car("map.csv", gr = g)'], ["y ~ 1"]),
    ('car(W, gr = g, type = "bym2")', ['y ~ car("map.csv", gr = g, type = "bym2")'], ["y ~ 1"]),
    ("cs(x)", ["rating ~ cs(x)"], ["rating ~ 1"]),
    ("me(x, e)", ["y ~ me(x, e)"], ["y ~ 1"]),
    ("mi(x)", ["y ~ mi(x)", "x | mi() ~ 1"], ["y ~ 1", "x | mi() ~ 1"]),
    ("arma(x, g)", ["y ~ arma(x, g)"], ["y ~ 1"]),
    ("ar(x, g, cov = TRUE)", ["y ~ ar(x, g, cov = TRUE)"], ["y ~ 1"]),
    ("cosy(x, g)", ["y ~ cosy(x, g)"], ["y ~ 1"]),
    ("unstr(o, id)", ["y ~ unstr(o, id)"], ["y ~ 1"]),
    ("rescor", ["mvbind(y, x) ~ 1"], ["y ~ 1", "x | trunc(lb = -9) ~ 1"]),
)

_SECTION = """\
## Terms

[Formulas](formulas.md) and [models](models.md) say what each term means. These are the
parameters that it adds to a gaussian model (for `cs()`, an `acat` one), with their defaults.
`s` is as above, and `u` is `d` over the size of the parameter's own column. `mean` and `SD` are those of the
variable concerned.

{table}"""


def _priors(folder: str, formulas: list[str], style: str) -> dict[str, str]:
    family = "acat" if formulas[0].startswith("rating") else "gaussian"
    formulas = [formula.replace("map.csv", f"{folder}/map.csv") for formula in formulas]
    keys = {"data": "table.csv", "formula": formulas, "family": family, "default_priors": style}
    spec = spec_from_mapping(keys, folder)
    return {parameter.name: _in_symbols(parameter.prior.text) for parameter in load_model(spec).parameters}


def _in_symbols(text: str) -> str:
    """Numbers that came from the table give way to the rules that made them."""
    text = re.sub(r"^student_t\(3, 0, (?!2\.5)[\d.]+\)", "student_t(3, 0, s)", text)
    text = re.sub(r"^inv_gamma\(\d\.\d{4,}, [\d.]+\)", "inv_gamma(), from the distances", text)
    text = re.sub(r"^exponential\([\d.]+\)", "exponential(1 / u)", text)
    text = re.sub(r"^normal\(0, \d+\.\d\d+\)", "normal(0, 2.5 * u)", text)
    return re.sub(r"^normal\((?!0,)[-\d.]+, [\d.]+\)", "normal(mean, 2.5 * SD)", text)


def _terms_section() -> str:
    rng, index, rows = np.random.default_rng(0), np.arange(60), []
    columns = {"y": rng.normal(9, 7, 60), "x": rng.normal(size=60), "e": 0.1, "o": index % 3, "g": index % 5}
    columns |= {"z": rng.normal(size=60), "id": index // 3, "rating": 1 + index % 3}
    with TemporaryDirectory() as folder:
        pd.DataFrame({"from": range(4), "to": range(1, 5)}).to_csv(Path(folder, "map.csv"), index=False)
        pd.DataFrame(columns).to_csv(Path(folder, "table.csv"), index=False)
        for term, formulas, without in _TERMS:
            brms, rstanarm = (_priors(folder, formulas, style) for style in ("brms", "rstanarm"))
            others = _priors(folder, without, "brms")
            added = [name for name in brms if name not in others and not name.endswith("_centered")]
            for name in added:
                shown = f"`{term}`".replace("|", "\\|") if name == added[0] else ""
                rows.append((shown, f"`{name}`", f"`{brms[name]}`", f"`{rstanarm[name]}`"))
    return _SECTION.format(table=markdown_table(("term", "parameter", "brms prior", "rstanarm prior"), rows))


def manual_page() -> str:
    """The Markdown of docs/families.md."""
    return families_page(_terms_section())


if __name__ == "__main__":
    print(manual_page(), end="")
