"""The joint part of a geometry without a Cholesky factor in each gradient, where it depends on one SD.

Its precision is then A + tau E, in which E picks the effects and tau = 1 / SD^2. One basis W makes both
diagonal: W'AW = diag(spectrum), W'EW = E.
With d = spectrum + tau diag(E), x = W (W'g / d + T z / sqrt(d)).
T undoes the rotation of the effects in W, so that each entry of z still stands mostly for one level.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bglm_cli.program.coordinates.geometry import Geometry
from bglm_cli.terms.blocks import EffectBlock


def with_joint_basis(geometry: Geometry, blocks: Sequence[EffectBlock]) -> Geometry:
    """The same normal guess, placed in that basis; or the geometry as it is, if there is no such basis."""
    has_one_sd = geometry.n_joint_blocks == 1 and blocks[0].width == 1 and blocks[0].covariance.is_uniform
    if not has_one_sd or geometry.noise >= 0:  # a sigma would weigh the coefficients' priors against the data
        return geometry
    n_lifted, curvature = len(geometry.lifted), geometry.joint_curvature
    own = curvature[:n_lifted, :n_lifted] + np.diag(geometry.lifted_prior[0])
    whiten = np.linalg.inv(np.linalg.cholesky(own))
    across = whiten @ curvature[:n_lifted, n_lifted:]
    # The effects' curvature once the lifted coefficients are integrated out.
    spectrum, directions = np.linalg.eigh(curvature[n_lifted:, n_lifted:] - across.T @ across)
    basis = np.block([[whiten.T, -whiten.T @ across @ directions], [np.zeros(across.T.shape), directions]])
    return replace(
        geometry,
        joint_basis=basis,
        joint_spectrum=np.append(np.ones(n_lifted), np.abs(spectrum)),
        log_volume=geometry.log_volume + float(np.linalg.slogdet(whiten)[1]),
    )
