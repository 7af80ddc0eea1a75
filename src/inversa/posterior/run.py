"""What the samplers of one run share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..sampling.importance import Draws
from .acceptance import Acceptance
from .search.exploration import Exploration


@dataclass
class SamplingRun:
    """One call of `infer`.

    Attributes:
        exploration: The target, with its modes and tails.
        acceptance: Decides when a sample is good enough.
        seeds: Each step spawns its own stream from these, so that its length does not change those of later steps.
        announce: Is told what the run is doing, in words.
        draws: The most effective importance draws so far, from which chains can start.
        failed_share: The share of the Gaussians at the modes in which the model fails.
    """

    exploration: Exploration
    acceptance: Acceptance
    seeds: np.random.SeedSequence
    announce: Callable[[str], None]
    draws: Draws | None = None
    failed_share: float = 0.0

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seeds.spawn(1)[0])
