"""Coverage and ranks."""

import numpy as np
import pytest
from pytest import approx

import inversa as iv
from inversa.posterior.calibration import Calibration, Runs
from tests.plot.problems import axes, drawn, square


@pytest.fixture
def calibration():
    """The sample is exactly right. The Gaussian misses above or below in half the runs."""
    even = (np.arange(200)[:, None] + 0.5) / 200
    yes = np.ones(200, bool)
    return Calibration(square().state, Runs(even, (2 * even - 0.5).clip(0, 1), even, yes, yes, yes, yes), 0.9, 0)


def test_coverage(calibration):
    ax = iv.plot.coverage(calibration, ax=axes())
    assert [drawn(ax, name).get_xdata()[0] for name in ("true posterior", "Gaussian")] == approx([0.9, 0.45])
    assert drawn(ax, "95% by chance").get_width() == approx(2 * 1.96 * np.sqrt(0.09 / 200), abs=1 / 200)


def test_ranks(calibration):
    ax = iv.plot.ranks(calibration, "x", axes())
    assert list(drawn(ax, "true posterior").get_data().values) == [10] * 20
    assert list(drawn(ax, "Gaussian").get_data().values) == [55, *[5] * 18, 55]


def test_a_real_calibration_in_a_report(tmp_path):
    path = iv.write_report(tmp_path / "report.html", design={"Check": iv.calibrate(square(), 3, ess=50)})
    assert all(f'alt="{title}"' in path.read_text(encoding="utf-8") for title in ("Coverage", "Ranks of x"))
