"""Finds the soundings that no state explains, so that they do not spoil the others."""

import numpy as np
from scipy.special import ndtri

from ..arrays import Array, some
from ..linalg.cholesky import solve_positive
from ..problem.noise import StudentNoise
from ..solver.gauss_newton import Settings
from ..solver.linearisation import Linearisation, linearise
from ..solver.objective import Objective
from ..solver.solve import solve
from .partition import Partition

# The chance that a batch whose noise is as stated loses any sounding.
_FALSE_ALARM = 1e-6
# An outlier is also this many robust sds worse than the batch's median, so that a wrong noise level drops nothing.
_STANDS_OUT = 6.0
_SD_PER_MAD = 1.4826
_BRIEF = Settings(max_iterations=30, tolerance=0.3)


def own_misfit(
    partition: Partition, objective: Objective, point: Linearisation, outlier_prior: Array, suspect: Array
) -> Array:
    """(k, 2) each sounding's χ² if the coupled unknowns moved to suit it, and its degrees of freedom.

    Args:
        partition: The unknowns.
        objective: The soundings, on `partition.free`.
        point: Where they are.
        outlier_prior: The precision with which the coupled unknowns are held there.
        suspect: Those that are also retrieved alone, since this linearisation may be far from their best fit.
    """
    likelihood, data, local = objective.likelihood, objective.data, partition.local
    if any(isinstance(noise, StudentNoise) for noise, _ in likelihood.groups):
        # That noise expects outliers, and gives them little weight.
        return np.zeros((len(point.u), 2), np.float32)
    channels = likelihood.size if data.present is None else data.present.sum(axis=1)
    freedom = np.broadcast_to(channels - (np.count_nonzero(local.space.flat) if local.size else 0), point.cost.shape)
    chi_square = _chi_square(objective, point)
    if some(poor := chi_square > 2 * freedom):
        chi_square[poor] -= _fall(partition, point.take(poor), point.u[poor], outlier_prior)
    if some(suspect := suspect & (chi_square > 2 * freedom)):
        own = objective.take(suspect)
        alone = solve(Objective(partition.problem, own.data, own.evaluator), point.u[suspect], _BRIEF, verified=False)
        there = linearise(own, alone.point.u)
        chi_square[suspect] = np.fmin(
            chi_square[suspect], _chi_square(own, there) - _fall(partition, there, point.u[suspect], outlier_prior)
        )
    return np.stack([chi_square.clip(0, 1e38), freedom], axis=1).astype(np.float32)


def _chi_square(objective: Objective, point: Linearisation) -> Array:
    likelihood, data = objective.likelihood, objective.data
    if not likelihood.varying:
        return point.cost.copy()
    outputs = point.complete(objective).outputs
    return point.cost + likelihood.chi_square(outputs, data) - likelihood.fit(outputs, data).misfit


def _fall(partition: Partition, point: Linearisation, centre: Array, outlier_prior: Array) -> Array:
    """The cost at a point, less the minimum of its quadratic model with the coupled unknowns held about `centre`."""
    size, coupled = point.u.shape[1], partition.coupled
    holding = np.zeros((size, size))
    holding[np.ix_(coupled, coupled)] = outlier_prior
    pull, precision = (point.u - centre) @ holding, point.precision + holding
    ridge = (1e-10 * precision.diagonal(0, 1, 2)[..., None] + 1e-100) * np.eye(size)
    move, _ = solve_positive(precision + ridge, point.gradient + pull)
    return np.nan_to_num(np.vecdot(move, point.gradient + pull)) - np.vecdot(pull, point.u - centre)


def find_outliers(misfit: Array, converged: Array) -> Array:
    """Which soundings fit impossibly badly for their noise, and also far worse than the rest of the batch.

    The cube root of χ² / degrees of freedom is nearly normal (Wilson and Hilferty), and scales with the noise level.
    """
    outliers, rows = np.zeros(len(converged), bool), np.flatnonzero(converged & (misfit[:, 1] > 0))
    if not rows.size:
        return outliers
    chi_square, freedom = misfit[rows].T
    roots, sd = np.cbrt(chi_square / freedom), np.sqrt(2 / (9 * freedom))
    if some(impossible := roots > 1 - sd**2 - ndtri(_FALSE_ALARM / len(rows)) * sd):
        median = np.median(roots)
        spread = np.maximum(_SD_PER_MAD * np.median(np.abs(roots - median)), median * sd)
        outliers[rows] = impossible & (roots > median + _STANDS_OUT * spread)
    return outliers
