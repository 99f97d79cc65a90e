"""A linear predictor in Stan."""

from bglm_cli.stan import Datum, Fragment, join
from bglm_cli.terms.columns import Columns
from bglm_cli.terms.stan_sparse import sparse_data, times


def has_rest(columns: Columns) -> bool:
    """Whether there is more to it than X b."""
    return columns.offset is not None or bool(columns.effects or columns.specials)


def stan_predictor(columns: Columns, label: str, n_effects: int, is_fused: bool = False) -> Fragment:
    """Declares `eta_<label>`; or, for a fused call, `rest_<label>`, which is all of it but X b."""
    fragment, lines, terms = Fragment(), [], []
    if len(columns.coefficients):
        data = (
            Datum("int", f"K_{label}", len(columns.coefficients)),
            Datum(f"matrix[n_rows, K_{label}]", f"X_{label}", columns.matrix, "the design matrix, centred"),
            Datum(f"array[K_{label}] int", f"b_{label}_index", columns.coefficients + 1),
        )
        fragment += Fragment(data=data)
        lines.append(f"vector[K_{label}] b_{label} = value[b_{label}_index];")
        terms += [] if is_fused else [f"X_{label} * b_{label}"]
    if columns.offset is not None:
        fragment += Fragment(data=(Datum("vector[n_rows]", f"offset_{label}", columns.offset),))
        terms.append(f"offset_{label}")
    if columns.effects:
        fragment += sparse_data(
            f"Z_{label}", columns.sparse_effects(n_effects), "n_rows", "loadings on effects"
        )
        terms.append(times(f"Z_{label}", "effects"))
    target = f"rest_{label}" if is_fused else f"eta_{label}"
    if not is_fused or has_rest(columns):
        lines.append(f"vector[n_rows] {target} = {' + '.join(terms) or 'zeros_vector(n_rows)'};")
    specials = (part.stan(target, "n_rows", f"_{label}_{n}") for n, part in enumerate(columns.specials, 1))
    return fragment + Fragment(statements=("\n".join(lines),)) + join(specials)
