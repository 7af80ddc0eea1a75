"""Plots of results. Each takes Matplotlib axes as `ax`, or makes a new figure, and returns the axes."""

from .batches import batch, fit_tests, troubles
from .content import directions, kernel_matrix
from .measurement import fit, residuals
from .posteriors import corner, marginal, marginals
from .profiles import kernels, profile
from .search import convergence, cost

__all__ = [
    "batch",
    "convergence",
    "corner",
    "cost",
    "directions",
    "fit",
    "fit_tests",
    "kernel_matrix",
    "kernels",
    "marginal",
    "marginals",
    "profile",
    "residuals",
    "troubles",
]
