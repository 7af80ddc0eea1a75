"""The Jacobian of a large state on the working scale."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse

from ...arrays import Array
from ...errors import InputError
from ...linalg.linear_map import LinearMap, batches
from ...model.products import jacobian_map
from ...model.protocol import BudgetExhausted
from ...problem.linear import check_adjoint
from ...problem.space import WhitenedSpace
from ...progress import Progress
from ..derivatives import forward_differences

if TYPE_CHECKING:
    from ..objective import Objective

# A matrix with less than this share of its entries filled is quicker as a sparse one.
_FILL = 0.1


class Jacobian(NamedTuple):
    """K by z, and its product with a fixed move, by which a Jacobian that has not changed is recognised."""

    map: LinearMap
    signature: Array


def jacobian_at(objective: "Objective", z: Array, outputs: Array, spend: Callable[[int], None]) -> Jacobian | None:
    """The Jacobian at z (1, N), with its adjoint tested. None where the model has no finite derivative."""
    present = objective.data.present
    if (jacobian := _by_working(objective, z, outputs, spend, keep_matrix=True)) is None:
        return None
    if jacobian.matrix is not None:
        jacobian = LinearMap.of(_compact(jacobian.matrix))
    signature = check_adjoint(jacobian, objective.space.scale)
    signature = signature if present is None else np.where(present, signature, 0.0)
    return Jacobian(jacobian, signature) if np.isfinite(signature).all() else None


def cost_and_gradient(objective: "Objective", u: Array) -> tuple[Array, Array]:
    """J (1,) and the gradient of J / 2 at u (1, size), from one run of the model and one of its adjoint.

    Both are NaN outside the bounds, and where the model fails.
    """
    space, data, z, failed = objective.space, objective.data, objective.working(u), (np.full(1, np.nan), u * np.nan)
    if space.bounded and not space.inside(u, data.offset)[0]:
        return failed
    outputs = objective.outputs_at(z)
    misfit, residual, spread = objective.likelihood.fit(outputs, data)
    if not np.isfinite(misfit[0]):
        return failed
    if (jacobian := _by_working(objective, z, outputs, objective.evaluator.spend, keep_matrix=False)) is None:
        return failed
    score = jacobian.apply_transpose(objective.likelihood.weigh(residual, spread, data))
    return misfit + space.penalty(u), space.derivatives(u)[0] - space.gradient(score)


def _by_working(
    objective: "Objective", z: Array, outputs: Array, spend: Callable[[int], None], keep_matrix: bool
) -> LinearMap | None:
    """The model's own Jacobian by z, completed by differences. None if it raises."""
    space, data = objective.space, objective.data
    if objective.differenced:
        return LinearMap.of(_differences(objective, z, outputs, 0))
    try:
        jacobian = jacobian_map(objective.problem, space.natural(z)[0], data.inputs, outputs.shape[1], spend)
    except (BudgetExhausted, InputError):
        raise
    except Exception as error:
        objective.record({0: error})
        return None
    if jacobian.matrix is not None:
        jacobian = LinearMap.of(_measured(jacobian.matrix, data.present))
    jacobian, given = jacobian if keep_matrix else jacobian._replace(matrix=None), jacobian.shape[1]
    if not space.plain:
        jacobian = jacobian.times(_state_by_working(space, z)[:given, :given])
    return jacobian.beside(_differences(objective, z, outputs, given)) if given < z.shape[1] else jacobian


def explicit(jacobian: LinearMap) -> LinearMap:
    """The map with its entries, which may take an adjoint for each channel."""
    if jacobian.matrix is not None:
        return jacobian
    (m, n), parts = jacobian.shape, []
    with Progress("Jacobian", "channels", m) as progress:
        for rows in batches(m, n):
            parts.append(sparse.csr_array(jacobian.apply_transpose(np.eye(rows.stop - rows.start, m, rows.start))))
            progress.update(rows.stop)
    return LinearMap.of(_compact(sparse.vstack(parts, format="csr")))


def _differences(objective: "Objective", z: Array, outputs: Array, first: int) -> Any:
    """Forward differences by the unknowns from `first` on, a few at a time, as a sparse matrix."""
    size, parts = z.shape[1], []
    with Progress("Jacobian", "unknowns", size - first) as progress:
        for rows in batches(size - first, max(size, outputs.shape[1])):
            ends = first + rows.start, first + rows.stop
            slopes, _ = forward_differences(objective.space, objective.outputs_at, z, outputs, *ends)
            parts.append(sparse.csr_array(slopes[0]))
            progress.update(rows.stop)
    return sparse.vstack(parts).T.tocsr()


def _state_by_working(space: WhitenedSpace, z: Array) -> Any:
    """dx/dz, which is diagonal but for the blocks that have a transform."""
    slope = sparse.diags_array(space.slope(space.natural(z))[0], format="csr")
    if not space.transforms:
        return slope
    matrix = sparse.diags_array(1.0 * ~space.transformed, format="csr")
    for transform, span in space.transforms:
        block = sparse.coo_array(transform.jacobian(z[:, span])[0])
        matrix += sparse.csr_array((block.data, (block.row + span.start, block.col + span.start)), shape=matrix.shape)
    return slope @ matrix


def _compact(matrix: Any) -> Any:
    """The matrix in the form that suits its number of entries."""
    if sparse.issparse(matrix):
        return matrix.toarray() if matrix.nnz > 0.6 * matrix.shape[0] * matrix.shape[1] else matrix
    return sparse.csr_array(matrix) if np.count_nonzero(matrix) < _FILL * matrix.size else matrix


def _measured(matrix: Any, present: Array | None) -> Any:
    """The matrix with zeros for the missing channels, where the model need not give numbers."""
    if present is None:
        return matrix
    if not sparse.issparse(matrix):
        return np.where(present.T, matrix, 0.0)
    values = np.where(present[0].repeat(np.diff(matrix.indptr)), matrix.data, 0.0)
    return sparse.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)
