"""A seeded part of the zoo of problems with exact answers. `python -m benchmarks.zoo` runs all of it."""

import numpy as np

from benchmarks.zoo import examine


def test_the_zoo():
    outcomes = [examine(seed) for seed in range(64)]
    assert not [seed for seed, each in enumerate(outcomes) if each.silently_wrong]
    assert np.mean([each.right for each in outcomes]) >= 0.95
    assert all(each.posterior.verdict.ok for each in outcomes if each.family == "nearly linear")
    assert np.median([each.posterior.calls / each.posterior.ess for each in outcomes]) <= 10
