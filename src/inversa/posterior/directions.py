"""Finds the few directions in which a posterior departs from the Gaussian at its mode.

Most models are linear in most of their unknowns. The departure's gradient at a few points then spans all that is
left to learn, and a mixture can be fitted there, however many unknowns there are.
"""

import numpy as np

from ..arrays import Array
from .frames import Frame
from .peak import Peak
from .proposals import stray_directions
from .search import Search

# Gradients far out would drown the others, so they are shortened to this. Below the second, they are no departure.
_LONGEST, _SHORTEST = 1000.0, 0.1


class Directions:
    """The directions seen so far, in a frame's coordinates.

    Attributes:
        complete: Whether further gradients brought nothing new.
    """

    def __init__(self, frame: Frame, search: Search, points: Array) -> None:
        """Gradients are taken at the `points` in turn with the search's own, which show what the far tails bring."""
        self._frame, self.complete = frame, frame.size <= 3
        far = frame.peak.standardise(search.landings[: len(points)])
        self._points = np.stack([points[: len(far)], far], axis=1).reshape(-1, frame.size) if len(far) > 8 else points
        others = frame.peak.standardise(np.array([each.u for each in search.peaks]))
        shapes = [_unlike(frame.peak, other) for other in search.modes[1:4]]
        self._rows = np.vstack([others, *shapes, frame.edges(), stray_directions(search).T])

    @property
    def basis(self) -> Array:
        """Orthonormal columns (size, r), the largest departure first."""
        lengths = np.linalg.norm(self._rows, axis=1, keepdims=True)
        _, values, vectors = np.linalg.svd(self._rows / (lengths / _LONGEST).clip(1), full_matrices=False)
        basis = vectors[values > _SHORTEST].T
        return basis if basis.size and self._frame.size > 3 else np.eye(self._frame.size)

    def extend(self, most: int) -> None:
        """Take gradients, a Jacobian each, until they bring nothing new or there are more than `most` directions."""
        while len(self._points) and not self.complete:
            known = self.basis
            if most < known.shape[1] < self._frame.size:
                return
            points, self._points = np.split(self._points, [4])
            rows = self.add(points)
            news = np.linalg.norm(rows - rows @ known @ known.T, axis=1).max()
            self.complete = news < 3 * _SHORTEST and self.basis.shape == known.shape

    def add(self, points: Array) -> Array:
        """Take gradients at these points too, and return them."""
        rows = np.nan_to_num(self._frame.departures(points), posinf=0, neginf=0)
        rows /= (np.linalg.norm(rows, axis=1, keepdims=True) / _LONGEST).clip(1)
        self._rows = np.vstack([self._rows, rows])
        return rows


def _unlike(main: Peak, other: Peak) -> Array:
    """Unit rows in the main peak's w along which the other is much wider or narrower."""
    _, sds, directions = np.linalg.svd(main.root_of(other))
    return directions[np.abs(np.log(sds)) > 1]
