"""Rankings of scenarios and channels."""

import numpy as np
from pytest import approx

import inversa as iv
from tests.plot.problems import AWKWARD, axes, drawn

SLOPES = np.array([1.0, 3.0, 2.0])


def problem(noise_sd=1.0):
    noise = iv.GaussianNoise(sd=noise_sd, channels={"band": ["a", "b", "c"]})
    return iv.Problem(lambda x: x * SLOPES, iv.Gaussian(0.0, sd=1.0, units="K"), noise)


def test_scenarios_run_from_the_best_to_the_worst():
    comparison = iv.compare_designs(
        {"now": problem(), "worse": problem(2.0), AWKWARD: problem(0.5)}, target="x", draws=2
    )
    precision = 1 + 14 / np.array([0.5, 1, 2]) ** 2
    ax = iv.plot.scenarios(comparison, ax=axes())
    ax.figure.draw_without_rendering()
    assert [bar.get_width() for bar in ax.patches] == approx(precision / 15)
    assert drawn(ax, "on average").get_xdata() == approx(precision / 15)
    assert [name.get_text() for name in ax.get_yticklabels()][1:] == ["now", "worse"] and ax.yaxis_inverted()
    ax = iv.plot.scenarios(comparison, "x", axes())
    assert [bar.get_width() for bar in ax.patches] == approx(precision**-0.5)
    assert ax.get_xlabel() == "sd of x (K)"


def test_channels_by_bits():
    selection = iv.select_channels(problem(), 2)
    ax = iv.plot.channel_ranking(selection, axes())
    where, bits = drawn(ax, "chosen").get_data()
    assert [ax.get_xticklabels()[i].get_text() for i in where] == ["b", "c"]
    assert bits == approx(np.log2([10, 5]) / 2)
    assert iv.plot.channel_gain(selection, axes()).lines[0].get_ydata() == approx(np.log2([1, 10, 14]) / 2)


def test_channels_by_a_targets_sd():
    ax = iv.plot.channel_gain(iv.select_channels(problem(), 2, target="x"), axes())
    assert ax.lines[0].get_ydata() == approx(np.array([1, 10, 14]) ** -0.5)
    assert ax.get_ylabel() == "sd of x (K)"
