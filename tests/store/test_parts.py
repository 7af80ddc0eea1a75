"""Runs of soundings as boxes, and fingerprints."""

import os
import subprocess
import sys
from functools import partial
from math import prod

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inversa.processes.digest import Digest
from inversa.store.boxes import boxes

SCRIPT = """
import dataclasses, functools
import numpy as np, pandas as pd, scipy.stats, scipy.interpolate
import inversa as iv
from inversa.store.fingerprint import fingerprint

TABLE = pd.DataFrame({"a": [1.0, 2.0]}, index=["p", "q"])
SPLINE = scipy.interpolate.CubicSpline([0, 1, 2], [1, 3, 2])

@dataclasses.dataclass
class Instrument:
    bands: set
    def __call__(self, a, b):
        return np.array([a * TABLE.a.sum() + SPLINE(b) for band in sorted(self.bands) if band in {"u", "v", "w"}])

problem = iv.Problem(
    functools.partial(Instrument({"u", "v", "x"})),
    {"a": scipy.stats.gamma(3), "b": iv.Gaussian(0, sd=1)},
    iv.GaussianNoise(cov=[[1, 0.5], [0.5, 1]]),
    derived={"c": lambda a: 2 * a},
)
print(fingerprint(problem))
iv.retrieve(problem, [7.0, np.nan])
print(fingerprint(problem))
"""


@given(st.lists(st.integers(1, 4), min_size=1, max_size=4).map(tuple), st.data())
def test_boxes_hold_a_run_in_order(shape, data):
    start = data.draw(st.integers(0, prod(shape) - 1))
    stop = data.draw(st.integers(start + 1, prod(shape)))
    parts = [np.arange(prod(shape)).reshape(shape)[box].ravel() for box in boxes(start, stop, shape)]
    np.testing.assert_array_equal(np.concatenate(parts), np.arange(start, stop))
    assert len(parts) < 2 * len(shape)


def test_a_fingerprint_is_the_same_in_every_process_and_after_use():
    lines = []
    for seed, script in (("1", SCRIPT), ("2", "# A comment moves every line.\n" + SCRIPT)):
        environment = os.environ | {"PYTHONHASHSEED": seed}
        lines += subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).splitlines()
    assert len(lines) == 4 and len(set(lines)) == 1


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def apply(self, x):
        return self.factor * x


@pytest.mark.parametrize(
    "make",
    [
        lambda v: lambda x: v * x,
        lambda v: lambda x, v=v: v * x,
        lambda v: partial(np.multiply, np.full(3, v)),
        lambda v: Scale(v).apply,
        lambda v: eval("lambda x: FACTOR * x", {"FACTOR": v}),
        lambda v: eval(f"lambda x: [{v} * e for e in x]"),
        lambda v: np.sin if v == 1 else np.cos,
    ],
    ids=["closure", "default", "partial", "attribute", "global", "constant", "library"],
)
def test_a_digest_sees_what_a_function_uses(make):
    assert Digest(make(1.0)).text() == Digest(make(1.0)).text() != Digest(make(2.0)).text()
