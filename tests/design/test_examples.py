import numpy as np
from numpy.testing import assert_allclose
from pytest import approx
from scipy.integrate import solve_ivp

import inversa as iv
from inversa.examples import blood_samples, radiometer


def test_an_isothermal_sky_follows_kirchhoffs_law():
    one, temperature, humidity = np.ones(1), np.full((1, 12), 270.0), radiometer.HUMIDITY[None]
    depth = np.trapezoid(radiometer.absorption(temperature, humidity, one, one)[0], radiometer.HEIGHT, axis=0)
    expected = 270 + (radiometer.COSMIC_BACKGROUND - 270) * np.exp(-depth)
    assert_allclose(radiometer.brightness(temperature, humidity, 0 * one, one, one)[0], expected, rtol=0.04)


def test_the_radiometers_new_channel_is_the_best_of_all():
    problem, (budget, best, _) = radiometer.problem(), radiometer.designs(draws=2).values()
    each = {f: iv.Scenario(problem, channels=[*radiometer.PRESENT, f]) for f in radiometer.CANDIDATES}
    assert best.local_channels.tolist() == iv.compare_designs(each, target="water_column").ranking[:1]
    assert budget.sd["total"].item() == approx(best.table.sd[0])
    result = iv.retrieve(problem, radiometer.measurement())
    assert result.converged and result.p_value > 0.01


def test_the_concentration_solves_its_equations_even_at_equal_rates():
    for ka in (1.5, 0.1, 0.05):
        rates, times = np.array([[-ka, 0], [ka, -0.1]]), blood_samples.TIMES
        amounts = solve_ivp(lambda t, y, a=rates: a @ y, (0, 48), [blood_samples.DOSE, 0], t_eval=times, rtol=1e-8).y
        assert_allclose(blood_samples.concentration(ka, 3.0, 30.0), amounts[1] / 30, rtol=1e-5)


def test_the_chosen_times_beat_the_habit():
    overall, _, comparison = blood_samples.designs(draws=8).values()
    early, middle, late = sorted(overall.local_channels)
    assert early < 1 < middle < 8 < late
    assert comparison.average_ranking[0].startswith("overall") and comparison.average.D_efficiency.max() > 1.5
    assert iv.retrieve(blood_samples.problem(), blood_samples.measurement()).converged
