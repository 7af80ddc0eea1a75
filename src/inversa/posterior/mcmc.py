"""`method="mcmc"`: adaptive Metropolis chains that need no gradients, and cross between modes.

A move is either a jump, drawn afresh from a blend that covers every mode and the prior, or a Crank-Nicolson step within
the nearest part of a mixture. The mixture is refitted to the chains after each stage, and stages grow geometrically, so
the adaptation dies away.
"""

import numpy as np

from ..arrays import Array
from ..errors import InputError
from .adaptation import fit_to_outskirts
from .proposals import enclosing
from .run import Run
from .sample import Sample
from .traces import MOST_DIRECTIONS, Sampler

_ACCEPTANCE = 0.3


def metropolis(run: Run) -> Sample:
    """A sample on which the chains agree."""
    return _Metropolis(run).sample()


def no_u_turn(run: Run) -> Sample:
    """The same by NUTS. Only here are NumPyro and JAX loaded."""
    try:
        from .nuts import NoUTurn
    except ModuleNotFoundError as error:
        raise InputError('method="nuts" needs NumPyro. Install inversa with its `jax` extra.') from error
    return NoUTurn(run).sample()


class _Metropolis(Sampler):
    name, count = "adaptive Metropolis", 16

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        whole = not self.directions.complete and self.frame.size <= MOST_DIRECTIONS
        self._basis = np.eye(self.frame.size) if whole else self.directions.basis[:, :MOST_DIRECTIONS]
        self._unlearnt = self.anywhere = self.anywhere.behind(enclosing(run.search, self._basis), 0.15)
        # A fit to chains that have not spread yet may be too narrow, so some steps always use the modes' Gaussians.
        self._mixtures, self._steps = [self.modes, self.modes], [0.5, 0.5]
        self._jumps, self._jumped = 0.3, [0.3]

    def move(self) -> None:
        if self.rng.random() < self._jumps:
            self._jumped.append(self.jump())
            return
        kind = int(self.rng.random() < 0.15)
        accepted = self.chains.move(self._mixtures[kind], self._steps[kind], jumps=0.0)
        # The Gaussians may be far too wide, so a step that no chain takes is shortened fast.
        rate = 4 / (self.trace.moves + 4) ** 0.7 if accepted else 2.0
        self._steps[kind] = min(self._steps[kind] * np.exp(rate * (accepted - _ACCEPTANCE)), 2.0)

    def adapt(self, w: Array) -> None:
        self._mixtures[0] = fit_to_outskirts(self.rng, w, np.zeros(len(w)), self._basis)
        self.anywhere = self._unlearnt.behind(self._mixtures[0], 0.7)
        self._jumps = float(np.clip(1.5 * np.mean(self._jumped), 0.2, 0.9))
        self._jumped = [self._jumps / 1.5]
