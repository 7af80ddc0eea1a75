"""Directions of negative curvature of symmetric operators that are known only by their products."""

from collections.abc import Callable

import numpy as np

from ..arrays import Array
from .cholesky import solve_positive


def negative_directions(
    product: Callable[[Array, Array], Array],
    start: Array,
    most: Array | int,
    *,
    tolerance: float,
    enough: float | None = None,
) -> dict[int, Array]:
    """Lanczos' method with full reorthogonalisation, for a batch of operators.

    Args:
        product: Gets the numbers of some members and a unit vector (j, n) for each, and applies their operators.
        start: (k, n) the first vectors.
        most: The most products, for all members or for each.
        tolerance: A member stops when less than this of a product lies outside its subspace, or the product is NaN.
        enough: A member also stops once it has a Ritz value below this.

    Returns:
        For each member with negative Ritz values, their vectors (j, n), lowest first.
    """
    k, n = start.shape
    most, steps = np.broadcast_to(most, k), min(int(np.max(most)), n)
    basis, projected = np.zeros((k, steps, n)), np.tile(np.eye(steps), (k, 1, 1))
    members, vectors = np.arange(k), start
    for step in range(steps):
        vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        images = product(members, vectors)
        finite = np.isfinite(images).all(axis=1)
        members, vectors, images = members[finite], vectors[finite], images[finite]
        basis[members, step] = vectors
        known = basis[members, : step + 1]
        projected[members, step, : step + 1] = projected[members, : step + 1, step] = np.matvec(known, images)
        for _ in range(2):
            images = images - np.vecmat(np.matvec(known, images), known)
        going = (np.linalg.norm(images, axis=1) > tolerance) & (step + 1 < most[members])
        if enough is not None and going.any():
            going &= _is_positive(projected[members] - enough * np.eye(steps))
        members, vectors = members[going], images[going]
        if not members.size:
            break
    members = np.flatnonzero(~_is_positive(projected))
    values, rotations = np.linalg.eigh(projected[members])
    return {int(i): rotations[j].T[values[j] < 0] @ basis[i] for j, i in enumerate(members)}


@np.errstate(invalid="ignore", divide="ignore")
def _is_positive(matrices: Array) -> Array:
    return solve_positive(matrices, np.zeros(matrices.shape[:2]))[1] > 0
