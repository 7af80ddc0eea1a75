"""A model's labelled results are matched anew whenever their labels change."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import inversa as iv

NAMES, SLOPES = ["a", "b", "c"], np.array([1.0, 2.0, 4.0])


@pytest.mark.parametrize("hold", [lambda series: series, pd.Series.to_dict, pd.Series.to_xarray])
def test_each_call_may_have_another_order(hold):
    rng = np.random.default_rng(0)

    def forward(x):
        return hold(pd.Series(SLOPES * x, NAMES).iloc[rng.permutation(3)])

    problem = iv.Problem(forward, iv.Flat(1.0), iv.GaussianNoise(sd=0.1, channels=NAMES))
    assert iv.retrieve(problem, 3 * SLOPES).x == pytest.approx(3)


@pytest.mark.parametrize(
    "hold",
    [
        lambda values, units: pd.Series(values, NAMES, name=f"signal [{units}]"),
        lambda values, units: xr.DataArray(values, {"channel": NAMES}, attrs={"units": units}),
    ],
)
def test_each_call_may_have_other_units(hold):
    calls = iter(range(1000))

    def forward(x):
        factor, units = [(1, "V"), (1000, "mV")][next(calls) % 2]
        return hold(factor * SLOPES * x, units)

    problem = iv.Problem(forward, iv.Flat(1.0), iv.GaussianNoise(sd=0.1, channels=NAMES, units="V"))
    assert iv.retrieve(problem, 3 * SLOPES).x == pytest.approx(3)
