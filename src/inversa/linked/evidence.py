"""Each sounding's part of a joint batch's evidence, by Laplace's method."""

import numpy as np

from ..arrays import Array
from ..gaussian.evidence import log_share_in_bounds
from ..linalg.covariance_root import CovarianceRoot
from ..solver.linearisation import Linearisation
from ..solver.objective import Objective
from .partition import Partition


def local_log_volume(
    partition: Partition, objective: Objective, point: Linearisation, cov_root: CovarianceRoot, exact: bool
) -> Array:
    """(k,) the constants of the likelihood and the local prior, and the integral over the local unknowns.

    Bounds are allowed for only if it is to be `exact`.
    """
    likelihood, data, vectors, local = objective.likelihood, objective.data, cov_root.vectors, partition.local
    alike = likelihood.gaussian and data.present is None and len(data.scale) == 1
    total = np.zeros(len(vectors)) + likelihood.log_constant(data.take(slice(1)) if alike else data)
    if not local.size:
        return total
    log_determinant = np.log(vectors.diagonal(0, 1, 2)).sum(axis=1)
    if (full := vectors[:, 0, 1:].any(axis=1)).any():
        log_determinant[full] = np.linalg.slogdet(vectors[full])[1]
    total += np.where(cov_root.null.any(axis=1), np.nan, log_determinant) + local.size * np.log(2 * np.pi) / 2
    if not local.space.bounded:
        return total + local.space.log_constant(improper=True)
    if exact:
        # The share of the prior that its bounds cut off depends on its mean.
        means = [None] if data.offset is None else data.offset[:, local.rows]
        total += [local.space.log_constant(mean, improper=True) for mean in means]
        z, gradient = objective.working(point.u)[:, local.rows], point.gradient[:, local.index]
        total += log_share_in_bounds(local.space, z, cov_root, gradient)
    return total
