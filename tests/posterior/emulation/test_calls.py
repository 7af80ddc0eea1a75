"""How many calls a certified posterior takes, the retrieval's included, and that it is right to 0.2 sd."""

import numpy as np
import pytest

import inversa as iv
from inversa.examples import co2
from tests.emulator.problems import error_of, expensive, radiometer, simulated, small, sounder
from tests.posterior.animals import animal
from tests.shared import needs_shared


def certified(problem, y, mean, sd, **options):
    result = iv.infer(problem, y, progress=False, **options)
    assert result.reliable and result.emulator.outcome == "accepted"
    assert error_of(result.working.mean, result.working.sd, mean, sd) < 0.2
    return result


@pytest.mark.parametrize("name", ["square", "banana", "ring"])
def test_small_problems(name):
    problem, *rest = small(name)
    result = certified(problem, *rest)
    assert result.calls == problem.forward.function.calls <= 100
    assert not result.verdict.ok


def test_the_satellite():
    problem, y = co2.satellite()
    direct = iv.infer(problem, y, progress=False)
    result = certified(expensive(problem), y, direct.working.mean, direct.working.sd)
    assert result.calls <= 200 and result.verdict["xco2"].failed
    assert error_of(result["xco2"].mean, result["xco2"].sd, direct["xco2"].mean, direct["xco2"].sd) < 0.2


@needs_shared
def test_the_radiometer():
    result = certified(*radiometer())
    column = result["water_column"]
    assert result.calls <= 500
    assert error_of(column.mean, column.sd, 29.18, 0.19) < 0.2 and result.verdict["water_column"].failed
    # Its own error is among the Monte Carlo errors.
    assert (result.mean_error > result.sample.bias * result.sd).all() and result.sample.bias > 0.01


@needs_shared
def test_the_radiometer_with_its_jacobian():
    assert certified(*radiometer(jacobian=True)).calls <= 150


def test_a_saturated_infrared_sounder():
    problem = sounder()
    y = simulated(problem, 1)[0]
    direct = iv.infer(problem, y, progress=False)
    assert direct.reliable
    assert certified(expensive(problem), y, direct.mean, direct.sd).calls <= 2500


def test_a_part_of_the_first_zoo():
    results = [certified(expensive(case.problem), case.y, case.mean, case.sd) for case in map(animal, range(30, 38))]
    assert np.median([result.calls - result.gaussian.calls for result in results]) <= 80


@pytest.mark.parametrize("seed", [107, 130], ids=["a product", "a kink that the retrieval never crosses"])
def test_directions_that_the_retrieval_does_not_show(seed):
    case = animal(seed)
    assert certified(expensive(case.problem), case.y, case.mean, case.sd, seed=seed).calls < 400


def test_a_linear_model_with_a_vague_lognormal_prior():
    rng = np.random.default_rng(0)
    matrix = rng.random((10, 4)) ** 3
    model = iv.Model(lambda x: x @ matrix.T, vectorized=True)
    problem = iv.Problem(model, iv.LogNormal(np.ones(4), log_sd=2), iv.GaussianNoise(sd=0.1))
    y = simulated(problem, 1)[0]
    direct = iv.infer(problem, y, progress=False)
    result = certified(expensive(problem), y, direct.working.mean, direct.working.sd)
    assert result.calls - result.gaussian.calls <= 60
