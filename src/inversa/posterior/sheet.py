"""Coordinates that follow a thin, curved sheet.

Data fix a few directions tightly, at values that depend on the others. So given those others, chord steps find the
sheet, and the measured coordinates count from there. That is a shear: it keeps volumes and is one-to-one whether or not
the steps arrive, so no determinant is needed.
"""

import numpy as np

from ..arrays import Array
from .frames import Frame
from .importance import Draws
from .ledger import Ledger
from .peak import Peak
from .sample import normalised

#: A direction is measured if the data shrink it below this share of the prior's sd.
MEASURED = 0.4
# After a step shorter than this many sds, what is left to go is less than one.
_LAST_STEP, _MOST_STEPS = 3.0, 12
_MOST_LOST = 0.003


class Sheet(Frame):
    """The sheet through a peak, whose leading axes are the measured ones."""

    method = "importance sampling along a curved sheet"
    calls_each = 4

    def __init__(self, ledger: Ledger, peak: Peak) -> None:
        super().__init__(ledger, peak)
        self._question += " on the sheet"
        # The tightest directions are found a second time, to follow what was drawn for the looser ones too.
        self._levels = [int((peak.sds < limit).sum()) for limit in (MEASURED, np.sqrt(MEASURED * peak.sds[0]))]
        self._lost = np.empty(0, bool)

    def evaluate(self, w: Array) -> tuple[Array, Array]:
        answers = self.ledger.recall(self._question, w, self._follow)
        self._lost = np.r_[self._lost, answers[:, -2] > 0]
        return self._sheared(w, answers[:, :-2]), self._log_volume - answers[:, -1] / 2

    def is_lost(self, draws: Draws) -> bool:
        """Whether the steps missed the sheet for more than a trace of all draws so far.

        Such a draw gets no weight, though the sheet may hold much mass there, and the other weights do not show it.
        """
        expected = normalised(-np.vecdot(draws.w, draws.w) / 2 - draws.log_proposal)
        return bool(expected @ self._lost > _MOST_LOST)

    def _sheared(self, w: Array, shifts: Array) -> Array:
        return self.place(w) + shifts @ self.peak.root[: self._levels[0]]

    def _follow(self, w: Array) -> Array:
        """For each point its shifts, whether it lost the sheet, and its cost."""
        shifts, lost = np.zeros((len(w), self._levels[0])), np.zeros(len(w), bool)
        for level in self._levels:
            lost |= self._approach(np.where(np.arange(self.size) < level, 0.0, w), shifts, level)
        return np.c_[shifts, lost, self.ledger.objective.cost(self._sheared(w, shifts))]

    def _approach(self, w: Array, shifts: Array, level: int) -> Array:
        """Change the first `level` shifts in place until the points are on the sheet. Returns which did not get there."""
        rows, lost = np.arange(len(w)), np.ones(len(w), bool)
        inverse, move, before = np.tile(np.eye(level), (len(w), 1, 1)), None, None
        for _ in range(_MOST_STEPS):
            step = self.peak.chord_step(self.ledger.objective, self._sheared(w[rows], shifts[rows]))[:, :level]
            if move is not None:
                inverse = _broyden(inverse, move, before - step)
            move = (inverse @ step[..., None])[..., 0]
            # A step that fails, or that leaves the prior far behind, is not taken.
            sane = np.abs(move * self.peak.sds[:level]).max(axis=1) < 30
            shifts[rows[sane], :level] += move[sane]
            arrived = np.maximum(np.vecdot(move, move), np.vecdot(step, step)) < _LAST_STEP**2
            lost[rows[arrived]] = False
            rows, inverse, move, before = (each[sane & ~arrived] for each in (rows, inverse, move, step))
            if not len(rows):
                break
        return lost


def _broyden(inverse: Array, move: Array, effect: Array) -> Array:
    """The inverse Jacobians (k, r, r), updated so that each takes the effect of a move back to that move."""
    row = np.vecmat(move, inverse)
    error = move - (inverse @ effect[..., None])[..., 0]
    return inverse + error[..., None] * (row / np.vecdot(row, effect)[:, None])[:, None]
