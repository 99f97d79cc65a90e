"""The Stan twin of `Geometry.place`: from z to `value` and `effects`, with the effects' own density."""

import re
from collections.abc import Sequence
from dataclasses import replace
from textwrap import indent

from bglm_cli.program.coordinates.geometry import Geometry
from bglm_cli.program.coordinates.totals import stan_totals
from bglm_cli.program.coordinates.transport import stan_transport
from bglm_cli.program.coordinates.warp import STAN_BEND, STAN_WARP
from bglm_cli.program.levels import stan_blocks, structured_blocks
from bglm_cli.program.space import Space
from bglm_cli.stan import Datum, Fragment
from bglm_cli.terms.blocks import EffectBlock
from bglm_cli.terms.stan_columns import parts, sparse_data, times

_ROWS_TIMES = """\
// n rows of a sparse matrix, after the first `skipped`, times x.
vector sparse_rows_times(data vector entries, data array[] int columns, data array[] int starts, vector x,
                         int skipped, int n) {
  int first = starts[skipped + 1];
  int count = starts[skipped + n + 1] - first;
  array[n + 1] int own_starts;
  if (count == 0) return zeros_vector(n);
  for (i in 1:(n + 1)) own_starts[i] = starts[skipped + i] - first + 1;
  return sparse_times(segment(entries, first, count), columns[first:(first + count - 1)], own_starts, x);
}"""

# Stan's own Cholesky factor adds a third to a program's compile time, and pays only on large matrices.
_MOST_LOOPED = 60
_LOOPED_ROOT = """\
// The upper triangle of the matrix for which root' * root = precision.
matrix upper_root(matrix precision) {
  matrix[rows(precision), rows(precision)] root;
  for (i in 1:rows(precision)) for (j in 1:i) {
    real rest = precision[i, j] - dot_product(root[1:(j - 1), i], root[1:(j - 1), j]);
    root[j, i] = i == j ? sqrt(rest) : rest / root[j, j];
  }
  return root;
}"""
_BUILT_IN_ROOT = """\
matrix upper_root(matrix precision) {
  return cholesky_decompose(precision)';
}"""

_PLACE_JOINTLY = """\
// The point that z stands for under a normal with this precision, whose mean is precision \\ pull; with the
// log Jacobian.
tuple(vector, real) place_jointly(matrix precision, vector pull, vector z) {
  int n = size(z);
  matrix[n, n] root = upper_root(precision);
  vector[n] x;
  real log_jacobian = 0;
  for (i in 1:n) {
    x[i] = (pull[i] - dot_product(root[1:(i - 1), i], head(x, i - 1))) / root[i, i];
    log_jacobian -= log(root[i, i]);
  }
  for (back in 1:n) {
    int i = n + 1 - back;
    x[i] = (x[i] + z[i] - dot_product(root[i, (i + 1):n], tail(x, n - i))) / root[i, i];
  }
  return (x, log_jacobian);
}"""

_PLACE_IN_BASIS = """\
// The same, in a basis in which the precision is diagonal: `spectrum`, plus `added` for all but the first L.
tuple(vector, real) place_in_basis(data matrix basis, data matrix transposed, data vector spectrum, int L,
                                   real added, vector pull, vector z) {
  vector[size(z)] x = transposed * pull;
  real log_jacobian = 0;
  for (i in 1:size(z)) {
    real scale = inv_sqrt(spectrum[i] + (i > L ? added : 0));
    x[i] = scale * fma(scale, x[i], z[i]);
    log_jacobian += log(scale);
  }
  return (basis * x, log_jacobian);
}"""

_PLACE_LEVELS = """\
// The same for each of n levels by itself.
tuple(vector, real) place_levels(data vector curvature, int taken, matrix precision, vector pull, vector z,
                                 int n) {
  int q = rows(precision);
  array[entry(q, q)] vector[n] root = level_roots(curvature, taken, precision, n);
  array[q] vector[n] u = level_solve(root, pull, q, n);
  vector[q * n] x;
  real log_jacobian = 0;
  for (back in 1:q) {
    int i = q + 1 - back;
    vector[n] rest = u[i] + segment(z, (i - 1) * n + 1, n);
    for (k in (i + 1):q) rest -= root[entry(k, i)] .* u[k];
    u[i] = rest ./ root[entry(i, i)];
    x[((i - 1) * n + 1):(i * n)] = u[i];
    log_jacobian -= sum(log(root[entry(i, i)]));
  }
  return (x, log_jacobian);
}"""

_EFFECTS = f"""\
// Effects are placed at their approximate mean and scale given the SDs, which leaves no funnel.
vector[P + U] x = append_row(deviation, zeros_vector(U));
vector[L + U] latent = tail(z, L + U);
real noise = 1;
if (n_stretched > 0) {{
  vector[n_stretched] along = {times("stretch_in", "latent")};
  latent += {times("stretch_out", "along")};
}}@TRANSPORT@
if (noise_index > 0) {{
  noise = value[noise_index] / noise_reference;
  latent *= noise;
  target += (L + U) * log(noise);
}}
if (n_joint_blocks > 0) {{  // blocks with few levels, together with the coefficients that they blur
  vector[n_joint] joint_pull = head(pull, n_joint) - sparse_rows_times({parts("coupling")}, x, 0, n_joint);
  for (i in 1:L) joint_pull[i] += lifted_prior[2, i] * square(noise);
  tuple(vector[n_joint], real) placed;
  if (n_basis > 0) {{
    placed = place_in_basis(joint_basis, joint_transposed, joint_spectrum, L, precision[1, 1, 1], joint_pull,
                            joint_turn * head(latent, n_joint));
  }} else {{
    matrix[n_joint, n_joint] total = joint_curvature;
    for (i in 1:L) total[i, i] += lifted_prior[1, i] * square(noise);
    for (b in 1:n_joint_blocks) {{@SKIP@
      for (i in 1:n_varying[b]) for (j in 1:n_varying[b]) {{
        real added = precision[b, i, j] * square(noise);
        for (level in (L + before[b] + 1):(L + before[b] + n_levels[b])) {{
          total[level + (i - 1) * n_levels[b], level + (j - 1) * n_levels[b]] += added;
        }}
      }}
    }}@JOINT@
    placed = place_jointly(total, joint_pull, head(latent, n_joint));
  }}
  target += placed.2;
  for (i in 1:L) {{
    x[lifted[i]] = placed.1[i];
    value[lifted[i]] += placed.1[i];
  }}
  x[(P + 1):(P + n_joint - L)] = tail(placed.1, n_joint - L);
}}
int taken = 0;
for (b in 1:n_sampled_blocks) {{
  int n = n_levels[b];
  int q = n_varying[b];
  int start = P + before[b];@LEVELS@
  if (b > n_joint_blocks) {{
    int skipped = L + before[b];
    vector[q * n] own_pull = segment(pull, skipped + 1, q * n)
      - sparse_rows_times({parts("coupling")}, x, skipped, q * n);
    vector[q * n] own_latent = segment(latent, skipped + 1, q * n);
    matrix[q, q] own_precision = precision[b, 1:q, 1:q] * square(noise);
    tuple(vector[q * n], real) placed
      = place_levels(level_curvature, taken, own_precision, own_pull, own_latent, n);
    x[(start + 1):(start + q * n)] = placed.1;
    target += placed.2;
    taken += entry(q, q) * n;
  }}
  for (i in 1:q) for (j in 1:i) {{  // each level's effects are normal(0, Sigma)
    target += (i == j ? -0.5 : -1) * precision[b, i, j]
      * dot_product(segment(x, start + (i - 1) * n + 1, n), segment(x, start + (j - 1) * n + 1, n));
  }}
}}
vector[U] effects = tail(x, U);"""

_PLACE_OWN_LEVELS = """\
// The same, given each level's Cholesky factor.
tuple(vector, real) place_by_roots(array[] vector root, vector pull, vector z, int q, int n) {
""" + _PLACE_LEVELS[_PLACE_LEVELS.index("  array[q] vector[n] u") :]

# What a block with a covariance structure adds at the marked places above; {s} is its suffix.
_OWN_JOINT = """
  if (b{s} <= n_joint_blocks) for (i in 1:q{s}) for (j in 1:q{s}) for (level in 1:n{s}) {{
    int at = L + before[b{s}] + level;
    total[at + (i - 1) * n{s}, at + (j - 1) * n{s}]
      += level_precision{s}[entry(max(i, j), min(i, j)), level] * square(noise);
  }}"""
_OWN_PULL = f"""\
int skipped = L + before[b];
vector[q * n] own_pull = segment(pull, skipped + 1, q * n)
  - sparse_rows_times({parts("coupling")}, x, skipped, q * n);
vector[q * n] own_latent = segment(latent, skipped + 1, q * n);"""
_BY_LEVELS = """\
tuple(vector[q * n], real) placed = place_by_roots(
  own_level_roots(level_curvature, taken, level_precision{s}, square(noise), q, n),
  own_pull, own_latent, q, n);
effects{s} = placed.1;
target += placed.2;"""
_BY_ITSELF = """\
vector[entry(q, q) * n] curvature = segment(level_curvature, taken + 1, entry(q, q) * n) / square(noise);
own_pull /= square(noise);
own_latent /= noise;
target += -q * n * log(noise);"""
_OWN_BLOCK = """
if (b == b{s}) {{
  vector[q * n] effects{s} = segment(x, start + 1, q * n);
  if (b > n_joint_blocks) {{
{placing}
    x[(start + 1):(start + q * n)] = effects{s};
    taken += entry(q, q) * n;
  }}
{density}
  continue;
}}"""


def stan_geometry(
    geometry: Geometry,
    space: Space,
    blocks: Sequence[EffectBlock],
    admits_transport: bool,
    has_baselines: bool,
) -> Fragment:
    """The Stan data and statements of this geometry."""
    sizes = (
        Datum("int", "D", geometry.size, "the size of z"),
        Datum("int", "P", len(geometry.centre), "scalar parameters: coefficients, SDs, sigma and the like"),
        Datum("int", "n_scalars", geometry.n_scalars, "the entries of z that stand for them"),
        Datum("vector[P]", "centre", geometry.centre, "near the posterior mode"),
        Datum("real", "log_volume", geometry.log_volume),
        Datum("int", "n_warped", len(geometry.warped)),
        Datum("array[n_warped] int", "warped", geometry.warped + 1),
        Datum("array[n_warped, 4] real", "warp_shape", geometry.warps),
    )
    bending = ""
    if len(geometry.bent):
        bending = "target += scalars.2;\nscalars = bend(scalars.1, bent, bend_shape);\n"
    statements = (
        "// z is close to a standard normal; `value` holds the model's own parameters.\n"
        "tuple(vector[n_scalars], real) scalars = warp(head(z, n_scalars), warped, warp_shape);\n"
        f"{bending}vector[P] deviation = {times('rotation', 'scalars.1')};\n"
        "target += scalars.2 + log_volume;",
    )
    rotation = sparse_data("rotation", geometry.rotation, "P", "a root of their approximate covariance")
    if bending:
        bends = (
            Datum("int", "n_bent", len(geometry.bent)),
            Datum("array[n_bent, 2] int", "bent", geometry.bent + 1),
            Datum(f"array[n_bent, 2, {geometry.bends.shape[2]}] real", "bend_shape", geometry.bends),
        )
        rotation += Fragment((STAN_BEND,), bends)
    scalars = Fragment((STAN_WARP,), sizes) + rotation + Fragment(statements=statements)
    if blocks:
        scalars += stan_totals(geometry.totalled, geometry.totals)
    if has_baselines:
        scalars += geometry.baselines.stan()
    scalars += Fragment(statements=("vector[P] theta = centre + deviation;",))
    if shrunken := geometry.shrunken:
        scalars += shrunken.stan_scales(space.prior, geometry.n_scalars + len(geometry.scores))
    scalars += space.stan_values()
    if shrunken:
        scalars += shrunken.stan_coefficients(space.prior, geometry.noise, geometry.noise_reference)
    return (
        scalars + stan_blocks(blocks) + _stan_effects(geometry, blocks, admits_transport)
        if blocks
        else scalars
    )


def _placing(geometry: Geometry, blocks: Sequence[EffectBlock], transport: Fragment) -> Fragment:
    """The statements that place all the effects, with what structured blocks need for their own."""
    needed, marked = transport, {"@JOINT@": "", "@SKIP@": "", "@LEVELS@": ""}
    marked["@TRANSPORT@"] = "".join(f"\n{each}" for each in transport.statements)
    structured = structured_blocks(blocks)
    for s, block in structured.items():
        opening = Fragment()
        if block.covariance.is_sparse:
            last = next(
                (own for own, each in structured.items() if each is blocks[-1] and each.is_diagonal), ""
            )
            follower = f"level_precision{last}[1, 1]" if last else "precision[B, 1, 1]"
            opening, before, after = geometry.sparse_placing(block, blocks).stan(s, follower)
            placing = before + Fragment((_PLACE_OWN_LEVELS,), (), (_BY_LEVELS.format(s=s),)) + after
            density = block.covariance.stan_log_density(s)
        elif block.covariance.places_itself:
            placing, density = Fragment(statements=(_BY_ITSELF,)) + block.covariance.stan_place(s), Fragment()
        else:
            placing = Fragment((_PLACE_OWN_LEVELS,), (), (_BY_LEVELS.format(s=s),))
            density = block.covariance.stan_log_density(s)
            marked["@JOINT@"] += indent(_OWN_JOINT.format(s=s), "  ")
            marked["@SKIP@"] += f"\n      if (b == b{s}) continue;"
        own = _OWN_BLOCK.format(
            s=s,
            placing=indent("\n".join((*opening.statements, _OWN_PULL, *placing.statements)), "    "),
            density=indent("\n".join(density.statements), "  "),
        )
        marked["@LEVELS@"] += indent(own, "  ")
        needed += opening + placing + density
    return replace(needed, statements=(re.sub(r"@\w+@", lambda mark: marked[mark[0]], _EFFECTS),))


def _stan_effects(geometry: Geometry, blocks: Sequence[EffectBlock], admits_transport: bool) -> Fragment:
    transport, clusters = (
        stan_transport(geometry.transport, len(geometry.centre))
        if admits_transport
        else (Fragment(), Fragment())
    )
    n_lifted = len(geometry.lifted)
    has_process = any(block.covariance.lscales for block in blocks)  # whose bases are seldom small
    root = _BUILT_IN_ROOT if has_process or len(geometry.joint_curvature) > _MOST_LOOPED else _LOOPED_ROOT
    data = (
        Datum(
            "int",
            "n_sampled_blocks",
            geometry.n_blocks - bool(geometry.transport),
            "any block after them has clusters, or is integrated out",
        ),
        Datum("int", "U", len(geometry.linear_term) - n_lifted, "their effects"),
        Datum("int", "n_joint_blocks", geometry.n_joint_blocks),
        Datum("int", "n_joint", len(geometry.joint_curvature)),
        Datum("int", "L", n_lifted, "coefficients placed jointly with those blocks"),
        Datum("array[L] int", "lifted", geometry.lifted + 1),
        Datum("array[2, L] real", "lifted_prior", geometry.lifted_prior),
        Datum("matrix[n_joint, n_joint]", "joint_curvature", geometry.joint_curvature),
        Datum("int", "n_basis", len(geometry.joint_spectrum), "n_joint, if one basis suits every SD"),
        Datum("matrix[n_basis, n_basis]", "joint_basis", geometry.joint_basis),
        Datum("matrix[n_basis, n_basis]", "joint_transposed", geometry.joint_basis.T),
        Datum("matrix[n_basis, n_basis]", "joint_turn", geometry.joint_turn),
        Datum("vector[n_basis]", "joint_spectrum", geometry.joint_spectrum),
        Datum("int", "n_level_entries", len(geometry.level_curvature)),
        Datum("vector[n_level_entries]", "level_curvature", geometry.level_curvature),
        Datum(
            "vector[L + U]",
            "pull",
            geometry.linear_term,
            "with the curvatures, a normal guess at the likelihood",
        ),
        Datum("int", "noise_index", geometry.noise + 1, "a Gaussian sigma, which scales that guess"),
        Datum("real", "noise_reference", geometry.noise_reference),
        Datum("int", "n_stretched", geometry.stretch_in.shape[0]),
    )
    return (
        Fragment(data=data)
        + sparse_data("coupling", geometry.coupling, "L + U", "how earlier entries of x shift the pull")
        + sparse_data("stretch_in", geometry.stretch_in, "n_stretched", "wide directions of crossed factors")
        + sparse_data("stretch_out", geometry.stretch_out, "L + U", "")
        + Fragment((_ROWS_TIMES, root, _PLACE_JOINTLY, _PLACE_IN_BASIS, _PLACE_LEVELS))
        + _placing(geometry, blocks, transport)
        + clusters
    )
