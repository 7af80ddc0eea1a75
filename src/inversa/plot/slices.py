"""The cost on a line or plane through a retrieval's mode."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Array
from ..display import listed
from ..errors import InputError
from ..gaussian.model_calls import cost_at
from ..gaussian.retrieval import Retrieval
from ..problem.layout import shortest
from ..progress import timed
from .choice import Element

# An unconstrained direction counts as this many times longer than the others.
_ENDLESS = 1e4


class Slice:
    """The states u = mode + (t − centre) · directions, for coordinates t (k, j) with j = 1 or 2.

    Attributes:
        centre: (j,) the coordinates of the mode.
        directions: (j, size).
        elements: Those whose values on the working scale are the coordinates. A line between two states has none.
    """

    def __init__(self, result: Retrieval, centre: Array, directions: Array, elements: Sequence[Element] = ()) -> None:
        self.result, self.centre, self.directions, self.elements = result, centre, directions, elements
        self.space, self._mode = result.problem.space, result.estimate.u[0]

    @classmethod
    def along(cls, result: Retrieval, elements: Sequence[Element]) -> "Slice":
        """Vary some elements. The other unknowns follow them as the Gaussian answer expects."""
        estimate, index = result.estimate, [element.position for element in elements]
        if tied := [element.name for element in elements if not is_axis(result, element)]:
            raise InputError(f"{listed(tied)} cannot vary alone under an Ordered or Simplex prior. Give `through`.")
        vectors, null = estimate.cov_root.vectors[0], estimate.cov_root.null[0]
        root = np.where(null[:, None], _ENDLESS * vectors, vectors) if np.isfinite(vectors).all() else np.eye(len(null))
        moves = estimate.space.apply_root(root)[:, index]
        lengths = np.linalg.norm(moves, axis=0)
        if not lengths.all() or np.linalg.matrix_rank(moves / lengths) < len(index):
            names = listed([element.name for element in elements])
            raise InputError(f"The prior does not let {names} vary freely. Name other unknowns, or fewer.")
        centre = estimate.space.reported(estimate.z)[0, index]
        return cls(result, centre, np.linalg.pinv(moves / lengths) / lengths[:, None] @ root, elements)

    @classmethod
    def through(cls, result: Retrieval, x: Array) -> "Slice":
        """The line with the mode at 0 and the state x (n,) at 1."""
        return cls(result, np.zeros(1), _displacements(result, x[None]))

    def locate(self, x: Array) -> Array:
        """The coordinates (k, j) of states x (k, n), projected onto the slice."""
        if self.elements:
            return _working(self.result, x)[:, [element.position for element in self.elements]]
        return _displacements(self.result, x) @ np.linalg.pinv(self.directions)

    def precision(self) -> Array:
        """(j, j) P, such that the Gaussian answer has J − J(mode) = (t − centre) P (t − centre)."""
        estimate = self.result.estimate
        by_data = estimate.in_units(self.directions[None])[0] @ estimate.whitened[0]
        return by_data @ by_data.T + self.directions * estimate.prior_curvature[0] @ self.directions.T

    def cost(self, t: Array) -> Array:
        """J (k,), which is NaN where the model fails or the bounds are crossed. It takes k model calls."""
        cost = cost_at(self.result.estimate, self._mode + (t - self.centre) @ self.directions)
        return np.where(np.isfinite(cost), cost, np.nan)


def is_axis(result: Retrieval, element: Element) -> bool:
    """Whether an element is a coordinate of the working scale."""
    return bool(element.block.period) or not result.problem.space.transformed[element.position]


def affordable_calls(result: Retrieval, seconds: float) -> int:
    """How many model calls fit in this time, found by timing one."""
    estimate = result.estimate
    if not estimate.has_model:
        return 0
    if result.problem.forward.backend == "jax":
        # The first call compiles the model.
        cost_at(estimate, estimate.u)
    return int(seconds / max(timed(cost_at, estimate, estimate.u)[1], 1e-6))


def _working(result: Retrieval, x: Array) -> Array:
    """z (k, N) for states x (k, n), with the parameters where they are at the mode."""
    unknowns = result.estimate.unknowns.repeat(len(x), axis=0)
    period = result.problem.state.period
    unknowns[:, : x.shape[1]] = np.where(period > 0, result.x + shortest(x - result.x, period), x)
    with np.errstate(all="ignore"):
        return result.problem.space.to_working(unknowns)


def _displacements(result: Retrieval, x: Array) -> Array:
    """The changes in u from the mode to states x (k, n)."""
    return result.problem.space.coordinates(_working(result, x), _working(result, result.x[None]))
