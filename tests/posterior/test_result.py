"""The shapes, figures and text of a `Posterior`."""

import cloudpickle
import numpy as np
import pytest
from pytest import approx
from scipy import stats

import inversa as iv

SQUARE = iv.Problem(lambda x: x**2, iv.Gaussian(2.0, sd=2.0), iv.GaussianNoise(sd=0.5))


@pytest.fixture(scope="module")
def blocks():
    prior = {"t": iv.Gaussian([0, 0], sd=1, units="K", coords={"height": [1.0, 2.0]}), "b": iv.Gaussian(0, sd=1)}
    derived = {"total": iv.Derived(lambda t, weight: weight * t.sum(), units="K"), "both": lambda t, b: t + b}
    problem = iv.Problem(lambda t, b: np.r_[t, b], prior, iv.GaussianNoise(sd=1), derived=derived)
    return iv.infer(problem, [2, 0, np.nan], inputs={"weight": 3.0})


def test_shapes(blocks):
    count = len(blocks.draws)
    assert count >= 1000 and blocks.draws.shape == (count, 3) and blocks.cov.shape == (3, 3)
    assert blocks.quantile(0.5).shape == (3,) and blocks.quantile([0.1, 0.9]).shape == (2, 3)
    assert np.ndim(blocks["b"].mean) == np.ndim(blocks["total"].quantile(0.5)) == 0
    assert blocks["b"].draws.shape == (count,) and blocks["both"].sd.shape == (2,)
    assert blocks["total"].draws == approx(3 * blocks["t"].draws.sum(axis=1))
    assert blocks.modes[0].retrieval is blocks.gaussian and blocks.modes[0].weight == 1


def test_figures(blocks):
    exact = stats.norm([1, 0, 0], np.sqrt([0.5, 0.5, 1]))
    assert blocks.cov == approx(np.diag(exact.var()), abs=0.04)
    assert np.array(blocks.interval(0.9)) == approx(np.array(exact.interval(0.9)), abs=0.08)
    assert blocks["total"].mean == approx(3, abs=0.05) and blocks["total"].sd == approx(3, rel=0.03)
    # The errors of a median and of a skewness from n independent normal draws.
    assert blocks.quantile_error(0.5) == approx(1.2533 * exact.std() / np.sqrt(blocks.ess), rel=0.3)
    assert blocks.skewness_error == approx(np.sqrt(6 / blocks.ess), rel=0.35)


def test_the_gaussian_is_that_of_retrieve():
    gaussian, plain = iv.infer(SQUARE, 9.5).gaussian, iv.retrieve(SQUARE, 9.5)
    assert (gaussian.x, gaussian.sd, gaussian.calls) == (plain.x, plain.sd, plain.calls)
    assert gaussian.history.equals(plain.history)


def test_errors_are_not_smaller_than_the_scatter_between_seeds():
    problem = iv.Problem(lambda x: x[1] - x[0] ** 2, iv.Gaussian([0, 0], sd=[1, 2]), iv.GaussianNoise(sd=0.3))
    results = [iv.infer(problem, 0, seed=seed) for seed in range(12)]
    for name in ("mean", "sd", "log_evidence"):
        scatter = np.std([getattr(result, name) for result in results], axis=0, ddof=1)
        assert np.all(scatter < 1.5 * np.mean([getattr(result, f"{name}_error") for result in results], axis=0))


def test_intervals_are_disjoint_for_two_modes():
    result = iv.infer(SQUARE, 9.5)
    (pieces,) = result.intervals(0.95)
    assert np.array(pieces) == approx(np.array([[-3.23, -2.90], [2.91, 3.23]]), abs=0.03)
    inside = sum((lower < result.values[:, 0]) & (result.values[:, 0] < upper) for lower, upper in pieces)
    assert result.weights @ inside == approx(0.95, abs=0.005)
    assert result.modes[1].retrieval.sd[0] == approx(0.0813, rel=0.01)


def test_the_summary_of_the_square():
    text = " ".join(str(iv.infer(SQUARE, 9.5)).split())
    for part in ("Posterior: reliable", "2.8 ± 1.3", "3.080 ± 0.081 fail", "NOT adequate", "at x = -3.074, holds 4.4%"):
        assert part in text


def test_everything_prints(blocks):
    for each in (blocks, blocks["t"], blocks.verdict, blocks.verdict["t"]):
        assert str(each) and each._repr_html_().startswith("<div>")


def test_to_xarray(blocks):
    data = blocks.to_xarray()
    assert data.t_draws.dims == ("draw", "height") and data.t.units == "K" and data.gaussian_ok and data.reliable
    assert data.total_sd == blocks["total"].sd and data.total_verdict == "pass"


def test_it_travels_between_processes(blocks):
    assert str(cloudpickle.loads(cloudpickle.dumps(blocks))) == str(blocks)


def test_bad_questions(blocks):
    for ask in (
        lambda: blocks.quantile(95),
        lambda: blocks.intervals(1),
        lambda: blocks["q"],
        lambda: blocks.verdict["q"],
    ):
        with pytest.raises(iv.InputError):
            ask()


def test_the_prediction_comes_from_the_recorded_calls_also_when_loaded(tmp_path):
    calls = []
    model = iv.Model(lambda x: calls.append(1) or np.exp(x[0]) * np.array([1.0, 2.0, np.nan]), expensive=False)
    problem = iv.Problem(model, iv.Gaussian(0, sd=0.3), iv.GaussianNoise(sd=1e6, units="K"))
    iv.save(result := iv.infer(problem, [1, 2, np.nan]), tmp_path / "result.nc")
    for prediction in (result.predict(), iv.load(tmp_path / "result.nc").predict()):
        masses = stats.lognorm.cdf(prediction.quantile([0.025, 0.5, 0.975])[:, :2], 0.3, scale=[1, 2])
        assert masses == approx(np.outer([0.025, 0.5, 0.975], [1, 1]), abs=0.01) and prediction.units == "K"
    assert len(calls) == result.calls

    result.checkpoint = None
    assert result.predict(100).mean[0] == approx(np.exp(0.3**2 / 2), abs=0.12) and len(calls) <= result.calls + 100
    with pytest.raises(iv.UndefinedError, match="max_calls"):
        result.predict(0)


def test_an_angle_at_the_seam_is_summarised_on_the_circle():
    model = iv.Model(lambda x: np.c_[np.cos(np.radians(x)), np.sin(np.radians(x))], vectorized=True)
    result = iv.infer(iv.Problem(model, iv.Periodic(0, 360), iv.GaussianNoise(sd=0.2)), [1, -0.05])
    # The posterior is von Mises's, about the angle of y.
    law = stats.vonmises(np.hypot(1, 0.05) / 0.2**2, np.arctan(-0.05))
    assert result.mean[0] == approx(360 + np.degrees(law.mean()), abs=1) and result.verdict.ok
    assert np.ravel(result.interval()) == approx(360 + np.degrees(law.interval(0.95)), abs=2)
    assert ((result.draws >= 0) & (result.draws < 360)).all() and result.draws.min() < 20
