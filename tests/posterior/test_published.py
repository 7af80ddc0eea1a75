"""Real data and published posteriors."""

import numpy as np
import pytest
from pytest import approx

import inversa as iv
from tests.posterior.published import POSTERIORS, posteriordb, radiometer_problem, theophylline
from tests.shared import needs_shared, radiometer

pytestmark = needs_shared


@pytest.mark.parametrize("seed", range(3))
def test_the_radiometer_as_a_black_box(seed):
    calls, data = [], radiometer().DATA
    problem, y = radiometer_problem(lambda x: calls.append(1) or radiometer().forward(x))
    result = iv.infer(problem, y, ess=400, seed=seed, progress=False)
    column = result["column"]
    assert result.ess >= 400 and len(calls) == result.calls <= 10_000
    assert column.mean == approx(29.18, abs=0.04) and column.sd == approx(0.19, abs=0.025)
    assert result.verdict["column"].failed and result.verdict["temperature"].ok
    assert (result.mean - data["posterior_mean"]) / data["posterior_sd"] == approx(0, abs=0.2)
    assert result.sd == approx(data["posterior_sd"], rel=0.2)


@pytest.mark.parametrize("prior", [iv.Flat([-2.5, 0.5, -3]), iv.Gaussian([-1, -1, -3], sd=10), iv.Uniform([-6] * 3, 3)])
def test_both_modes_of_the_theophylline_fit(prior):
    # Swapping the rates of elimination and absorption fits equally well, and these priors do not tell them apart.
    result = iv.infer(*theophylline(prior), start=[-2.5, 0.5, -3], progress=False)
    modes = sorted(result.modes[:2], key=lambda mode: mode.x[0])
    assert modes[0].x == approx([-2.4365, 0.1583, -3.2861], abs=0.01)
    assert modes[1].x == approx([0.1583, -2.4365, -3.2861], abs=0.01)
    assert modes[0].weight == approx(0.5, abs=0.03) and not result.verdict.ok


@pytest.mark.filterwarnings("ignore::scipy.integrate.ODEintWarning")
@pytest.mark.parametrize("name", POSTERIORS)
def test_posteriordb(name):
    problem, y, names, reference = posteriordb(name)
    result = iv.infer(problem, y, progress=False)
    mean, sd = (np.hstack([getattr(result[each], moment) for each in names]) for moment in ("mean", "sd"))
    assert (mean - reference["mean"]) / reference["sd"] == approx(0, abs=0.15)
    assert sd == approx(reference["sd"], rel=0.15)
