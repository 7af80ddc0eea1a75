"""A model's labelled results are matched anew whenever their labels change."""

import numpy as np
import pandas as pd
import pytest

import inversa as iv

NAMES, SLOPES = ["a", "b", "c"], np.array([1.0, 2.0, 4.0])


@pytest.mark.parametrize("hold", [lambda series: series, pd.Series.to_dict])
def test_each_call_may_have_another_order(hold):
    rng = np.random.default_rng(0)

    def forward(x):
        return hold(pd.Series(SLOPES * x, NAMES).iloc[rng.permutation(3)])

    problem = iv.Problem(forward, iv.Flat(1.0), iv.GaussianNoise(sd=0.1, channels=NAMES))
    assert iv.retrieve(problem, 3 * SLOPES).x == pytest.approx(3)


def test_units_that_come_and_go_are_converted():
    index, calls = pd.Index(NAMES), iter(range(1000))

    def forward(x):
        factor, name = [(1, None), (1000, "signal [mV]")][next(calls) % 2]
        return pd.Series(factor * SLOPES * x, index, name=name)

    problem = iv.Problem(forward, iv.Flat(1.0), iv.GaussianNoise(sd=0.1, channels=NAMES, units="V"))
    assert iv.retrieve(problem, 3 * SLOPES).x == pytest.approx(3)
