"""When the emulator is used, what it serves, and what happens when it is refused or stopped."""

import time

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import inversa as iv
from inversa.posterior.emulation import rounds
from inversa.posterior.emulation.certificate import Effect
from tests.emulator.problems import Counted, error_of, expensive, small
from tests.posterior import exact

SQUARE_MEAN, SQUARE_SD = 2.805499, 1.266184
ignoring_doubts = pytest.mark.filterwarnings("ignore::inversa.errors.ReliabilityWarning")


def square(function=np.square, **options):
    return iv.Problem(iv.Model(function, **options), iv.Gaussian(2.0, sd=2.0), iv.GaussianNoise(sd=0.5))


def slow_square(x):
    time.sleep(0.011)
    return x**2


def assert_right(result, mean, sd, outcome="accepted"):
    assert result.reliable and result.emulator.outcome == outcome
    assert error_of(result.mean, result.sd, mean, sd) < 0.2


def test_it_is_chosen_by_the_model_or_the_time_or_the_budget():
    assert iv.infer(square(), 9.5, ess=100).emulator is None
    assert iv.infer(square(slow_square), 9.5).calls < 100
    assert_right(iv.infer(square(), 9.5, max_calls=200), SQUARE_MEAN, SQUARE_SD)
    with pytest.warns(iv.ReliabilityWarning):
        assert iv.infer(square(expensive=False), 9.5, max_calls=200).emulator is None


def test_the_result_says_so_also_when_it_is_loaded(tmp_path):
    result = iv.infer(square(expensive=True), 9.5)
    assert result.log_evidence == approx(-3.530745, abs=0.05)
    assert [mode.weight for mode in result.modes] == approx([0.955803, 0.044197], abs=0.01)
    iv.save(result, tmp_path / "square.nc")
    loaded = iv.load(tmp_path / "square.nc")
    assert "An emulator" in str(result) and str(loaded) == str(result) and loaded.checkpoint.expensive
    # With so flat a prior, the prediction is the measurement within its noise.
    assert np.ravel(loaded.predict(max_calls=0).interval(0.95)) == approx([8.5, 10.46], abs=0.12)


@ignoring_doubts
@pytest.mark.parametrize("budget", [3, 20, 40])
def test_a_run_that_is_cut_short_goes_on_without_repeating_a_call(budget):
    whole, (problem, y, *_) = iv.infer(*small("banana")[:2], ess=200), small("banana")
    short = iv.infer(problem, y, ess=200, max_calls=budget)
    assert not short.reliable and "budget" in short.doubts[0] and short.calls <= budget
    resumed = iv.infer(problem, y, ess=200, resume=short)
    assert resumed.mean == approx(whole.mean, abs=1e-9)
    assert problem.forward.function.calls == resumed.calls <= whole.calls + 1


def test_a_checkpoint_keeps_the_choice_and_the_calls(tmp_path):
    calls = []

    def interrupted(x):
        calls.append(x)
        if len(calls) == 30:
            raise KeyboardInterrupt
        return slow_square(x) if len(calls) < 30 else x**2

    with pytest.raises(KeyboardInterrupt) as caught:
        iv.infer(square(interrupted), 9.5, checkpoint=tmp_path / "run")
    assert caught.value.posterior.emulator.outcome == "unfinished"
    assert_right(iv.infer(square(interrupted), 9.5, checkpoint=tmp_path / "run"), SQUARE_MEAN, SQUARE_SD)
    assert len(calls) < 80


def test_workers_change_nothing():
    alone, spread = (iv.infer(square(expensive=True, workers=count), 9.5, ess=200) for count in (1, 2))
    assert alone.mean == spread.mean and alone.calls == spread.calls


def test_every_prior():
    problem, y, mean, sd = exact.every_prior("numpy")
    assert_right(iv.infer(expensive(problem), y), mean, sd)


@pytest.mark.parametrize(
    ("noise", "y", "log_likelihood"),
    [
        (iv.PoissonNoise(), [2, 5], lambda y, f: stats.poisson.logpmf(y, f)),
        (iv.StudentNoise(scale=0.5, df=3), [2, 9], lambda y, f: stats.t.logpdf(y, 3, f, 0.5)),
        (
            iv.GaussianNoise(sd=lambda prediction: 0.4 * prediction),
            [2, 5],
            lambda y, f: stats.norm.logpdf(y, f, 0.4 * f),
        ),
        (iv.GaussianNoise(sd=1), [2, np.nan], lambda y, f: np.nan_to_num(stats.norm.logpdf(y, f))),
    ],
)
def test_every_noise(noise, y, log_likelihood):
    problem = iv.Problem(iv.Model(lambda x: np.exp(x) * [1, 2], expensive=True), iv.Gaussian(0, sd=1), noise)
    truth = exact.moments(lambda x: log_likelihood(y, np.exp(x)[:, None] * [1, 2]).sum(axis=1) - x**2 / 2, -6, 6)
    assert_right(iv.infer(problem, y, ess=400), *truth)


def test_an_angle_across_its_seam_with_a_parameter():
    problem = iv.Problem(
        iv.Model(lambda angle, gain: gain * np.array([np.cos(angle), np.sin(angle)]), expensive=True),
        {"angle": iv.Periodic(0, 2 * np.pi)},
        iv.GaussianNoise(sd=0.2),
        parameters={"gain": iv.Gaussian(1, sd=0.01)},
    )
    result = iv.infer(problem, [1.0, 0.0], start={"angle": 0.3})
    # The posterior is von Mises' with a concentration of 25.
    assert result.emulator.outcome == "accepted" and result.sd[0] == approx(stats.vonmises(25).std(), rel=0.1)


def test_ordered_and_simplex_priors_with_a_derived_quantity():
    times = np.linspace(0.1, 4, 12)

    def decays(rate, share):
        return np.vecmat(share, np.exp(-rate[..., None] * times))

    prior = {"rate": iv.Ordered(iv.LogNormal(np.ones(2), log_sd=0.8)), "share": iv.Simplex(np.ones(2))}
    derived = {"life": lambda rate, share: share @ (1 / rate)}
    problem = iv.Problem(iv.Model(decays, vectorized=True), prior, iv.GaussianNoise(sd=0.03), derived=derived)
    y = decays(np.array([0.5, 2.0]), np.array([0.6, 0.4]))
    result, direct = iv.infer(expensive(problem), y, ess=500), iv.infer(problem, y)
    assert_right(result, direct.mean, direct.sd)
    assert error_of(result["life"].mean, result["life"].sd, direct["life"].mean, direct["life"].sd) < 0.2


def test_a_jax_model():
    pytest.importorskip("jax")
    assert_right(iv.infer(square(lambda x: x**2, backend="jax", expensive=True), 9.5), SQUARE_MEAN, SQUARE_SD)


@pytest.mark.parametrize("given", [False, True])
def test_noise_that_multiplies_a_prediction_of_many_orders_of_magnitude(given):
    powers = np.array([3.0, 6.0])
    jacobian = (lambda x: (powers * np.exp(powers * x))[:, None]) if given else None
    model = iv.Model(lambda x: np.exp(powers * x), jacobian=jacobian, expensive=True)
    result = iv.infer(iv.Problem(model, iv.Gaussian(0, sd=1), iv.LogNormalNoise(log_sd=3)), np.exp(powers), ess=400)
    # In logarithms it is linear, with a precision of 1 + 1 + 4.
    assert_right(result, 5 / 6, 6**-0.5)
    assert result.emulator.error < 1e-3


def test_thousands_of_channels():
    grid = np.linspace(0, 2, 3000)

    def spectrum(x):
        return np.exp(-np.exp(x) * grid)

    y = spectrum(1.5)
    problem = iv.Problem(iv.Model(spectrum, expensive=True), iv.Gaussian(0, sd=1), iv.GaussianNoise(sd=3))
    x = np.linspace(-5, 6, 400)
    weights = np.exp(-((spectrum(x[:, None]) - y) ** 2).sum(axis=1) / 18 - x**2 / 2)
    result = iv.infer(problem, y, ess=300)
    assert_right(result, np.average(x, weights=weights), np.sqrt(np.cov(x, aweights=weights, ddof=0)))
    assert result.calls < 100


def test_a_model_that_rounds():
    result = iv.infer(square(lambda x: np.round(x**2, 2), expensive=True), 9.5)
    assert_right(result, SQUARE_MEAN, SQUARE_SD)
    assert result.calls < 200


def test_a_model_that_fails_where_its_emulator_would_have_a_second_mode():
    result = iv.infer(square(lambda x: np.where(x > 0, x**2, np.nan), expensive=True), 9.5)
    assert_right(result, 3.077212, 0.081327)
    assert result.calls < 150


def test_a_refused_emulator_proposes_draws_for_true_calls(monkeypatch):
    monkeypatch.setattr(Effect, "passed", False)
    monkeypatch.setattr(rounds, "_MOST_CALLS", 60)
    problem, y, mean, sd = small("banana")
    result = iv.infer(problem, y, ess=500)
    assert_right(result, mean, sd, "weighted")
    assert result.ess >= 500 and result.calls == problem.forward.function.calls < 3 * result.ess


def test_a_model_with_noise_of_its_own():
    def jagged(x):
        return x + 0.35 * np.sin(3000 * x) * (np.abs(x - 0.5) > 0.01)

    model = iv.Model(Counted(jagged), vectorized=True, expensive=True)
    problem = iv.Problem(model, iv.Gaussian(0, sd=1), iv.GaussianNoise(sd=1))
    result = iv.infer(problem, 1.0, start=0.5, ess=400)
    assert_right(result, *exact.moments(lambda x: -((jagged(x) - 1) ** 2 + x**2) / 2, -6, 6))


def test_an_oscillating_model_is_refused_and_sampled_directly():
    times = np.random.default_rng(0).uniform(0, 300, 12)

    def wave(f):
        return np.sin(f * times)

    problem = iv.Problem(iv.Model(wave, vectorized=True, expensive=True), iv.Uniform(1, 30), iv.GaussianNoise(sd=0.3))
    result = iv.infer(problem, wave(7.0), start=7.0, ess=200, progress=False)
    assert result.emulator.outcome == "refused" and result.emulator.training_calls < 450
    assert result.quantile(0.5) == approx(7.0, abs=0.002)
