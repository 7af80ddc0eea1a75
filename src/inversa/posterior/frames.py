"""Coordinates w in which the posterior is close to the standard normal, if all goes well. Samplers work in them."""

import numpy as np

from ..arrays import Array
from ..local.linearisation import linearise
from .journal import fingerprints
from .ledger import Ledger
from .peak import Peak


class Frame:
    """The coordinates of a peak's Gaussian.

    Attributes:
        log_volume: log |du/dw|, which is the same everywhere.
    """

    method = "importance sampling"
    calls_each = 1

    def __init__(self, ledger: Ledger, peak: Peak) -> None:
        self.ledger, self.peak, self.size = ledger, peak, len(peak.u)
        self.log_volume = float(np.log(peak.sds).sum())
        self._question = f"cost {fingerprints(peak.u[None])[0]:x}"

    def place(self, w: Array) -> Array:
        """u from w."""
        return self.peak.place(w)

    def evaluate(self, w: Array) -> tuple[Array, Array]:
        """u, and −J/2 as a log density in w. That is −∞ outside the bounds, and NaN where the model fails."""
        cost = self.ledger.recall(self._question, w, lambda w: self.ledger.objective.cost(self.place(w)))
        return self.place(w), self.log_volume - cost / 2

    def affordable(self, w: Array) -> int:
        """How many of the leading points the budget allows."""
        return self.ledger.affordable(self._question, w, self.calls_each)

    def departures(self, w: Array) -> Array:
        """The gradient of the posterior's log density less that of the standard normal. Each takes a Jacobian."""
        return w - linearise(self.ledger.recorded, self.place(w)).gradient @ self.peak.root.T


class Sheet(Frame):
    """Coordinates that follow a thin, curved sheet.

    Data fix a few directions tightly, at values that depend on the others. So given those others, chord steps find
    the sheet, and the measured coordinates count from there. That is a shear: it keeps volumes and is one-to-one
    whether or not the steps converge, so no determinant is needed and no draw is biased.
    """

    method = "importance sampling along a curved sheet"

    def __init__(self, ledger: Ledger, peak: Peak, measured: int, steps: int) -> None:
        super().__init__(ledger, peak)
        self._measured, self._steps, self.calls_each = measured, steps, steps + 1
        self._question += f" after {steps} steps"

    def evaluate(self, w: Array) -> tuple[Array, Array]:
        answers = self.ledger.recall(self._question, w, self._shift_and_cost)
        return self._sheared(w, answers[:, :-1]), self.log_volume - answers[:, -1] / 2

    def _sheared(self, w: Array, shifts: Array) -> Array:
        return self.place(w) + shifts @ self.peak.root[: self._measured]

    def _shift_and_cost(self, w: Array) -> Array:
        objective, measured = self.ledger.objective, self._measured
        across = np.hstack([np.zeros((len(w), measured)), w[:, measured:]])
        shifts = np.zeros((len(w), measured))
        for _ in range(self._steps):
            step = self.peak.chord_step(objective, self._sheared(across, shifts))[:, :measured]
            # A step that fails, or that leaves the prior far behind, is not taken.
            shifts += np.where(np.abs(step * self.peak.sds[:measured]).max(axis=1, keepdims=True) < 30, step, 0.0)
        return np.c_[shifts, objective.cost(self._sheared(w, shifts))]
