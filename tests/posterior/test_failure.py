"""Budgets, interruptions, failing models and bad input."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

import inversa as iv
from inversa import progress

UNIT = iv.GaussianNoise(sd=1)
ignoring_doubts = pytest.mark.filterwarnings("ignore::inversa.errors.ReliabilityWarning")


class Counted:
    """A model that counts its calls, and is interrupted at one of them."""

    def __init__(self, function, interrupt_at=None):
        self.function, self.calls, self.interrupt_at = function, 0, interrupt_at

    def __call__(self, x):
        self.calls += 1
        if self.calls == self.interrupt_at:
            raise KeyboardInterrupt
        return self.function(x)


def square(**options):
    model = Counted(np.square, **options)
    return model, iv.Problem(iv.Model(model, expensive=False), iv.Gaussian(2, sd=2), iv.GaussianNoise(sd=0.5)), 9.5


def banana(**options):
    model = Counted(lambda x: x[1] - x[0] ** 2, **options)
    return (
        model,
        iv.Problem(iv.Model(model, expensive=False), iv.Gaussian([0, 0], sd=[1, 2]), iv.GaussianNoise(sd=0.1)),
        0,
    )


@ignoring_doubts
@given(st.sampled_from([square, banana]), st.integers(1, 60) | st.integers(1, 1500))
def test_the_budget_is_never_exceeded(case, budget):
    model, problem, y = case()
    result = iv.infer(problem, y, max_calls=budget)
    assert model.calls == result.calls <= budget
    assert not result.reliable and not result.verdict.ok
    assert "budget" in result.doubts[0] and "NOT reliable" in str(result) and result.to_xarray().calls == result.calls


def test_a_spent_budget_warns_and_passes_nothing():
    with pytest.warns(iv.ReliabilityWarning, match="`resume`"):
        result = iv.infer(
            iv.Problem(iv.Model(lambda x: x, expensive=False), iv.Gaussian(0, sd=1), UNIT), 1, max_calls=600
        )
    assert not result.verdict.ok and result.ess > 400 and result.mean[0] == approx(0.5, abs=0.05)
    assert result.gaussian.laplace_cov[0, 0] == approx(0.5, rel=1e-4)


@ignoring_doubts
@pytest.mark.parametrize(
    ("case", "budget"), [(square, 5), (square, 300), (square, 1200), (banana, 2500), (banana, 4000)]
)
def test_a_resumed_run_ends_like_one_that_was_never_stopped(case, budget):
    whole = iv.infer(*case()[1:], seed=3)
    model, problem, y = case()
    resumed = iv.infer(problem, y, resume=iv.infer(problem, y, max_calls=budget, seed=3))
    assert resumed.reliable and resumed.mean == approx(whole.mean, abs=1e-9)
    # Only the draws that stood in for a search that was cut short are wasted.
    assert model.calls == resumed.calls <= whole.calls + 0.3 * budget + 1


def test_a_resumed_run_can_ask_for_more_draws():
    model, problem, y = banana()
    first = iv.infer(problem, y)
    more = iv.infer(problem, y, resume=first, ess=2000)
    assert more.ess >= 2000 and model.calls == more.calls <= iv.infer(*banana()[1:], ess=2000).calls + 50


def test_resuming_something_else_is_refused():
    _, problem, y = square()
    first = iv.infer(problem, y)
    others = [problem.replace(prior=iv.Gaussian(1, sd=2)), problem.replace(forward=np.abs), problem.replace(noise=UNIT)]
    for other, value in [(problem, 9.0), *((other, y) for other in others)]:
        with pytest.raises(iv.InputError, match="another problem"):
            iv.infer(other, value, resume=first)
    with pytest.raises(iv.InputError, match="result of `infer`"):
        iv.infer(problem, y, resume=first.gaussian)


@pytest.mark.parametrize("call", [3, 200, 3000])
def test_ctrl_c_stops_at_once_and_keeps_the_calls(call):
    whole = iv.infer(*banana()[1:])
    model, problem, y = banana(interrupt_at=call)
    with pytest.raises(KeyboardInterrupt) as caught:
        iv.infer(problem, y)
    assert model.calls == call and not caught.value.posterior.reliable
    assert iv.infer(problem, y, resume=caught.value.posterior).reliable
    assert model.calls <= whole.calls + 65


def test_the_seed_decides_the_result_whatever_the_workers():
    def draws(workers, seed):
        model = iv.Model(lambda x: x**2, workers=workers)
        return iv.infer(
            iv.Problem(model, iv.Gaussian(2, sd=2), iv.GaussianNoise(sd=0.5)), 9.5, seed=seed, ess=200
        ).draws

    assert np.array_equal(draws(1, 5), draws(2, 5))
    assert not np.array_equal(draws(1, 5), draws(1, 6))


def failing_above(limit):
    def model(x):
        if x[0] > limit:
            raise ValueError("out of range")
        return x

    return iv.Problem(model, iv.Gaussian(1, sd=1), UNIT)


def test_a_model_that_fails_in_much_of_the_posterior_says_how_much():
    with pytest.warns(iv.ReliabilityWarning, match=r"fails in about 2\d\.\d% .*ValueError: out of range"):
        result = iv.infer(failing_above(1), 0)
    assert result.failed_share == approx(stats.norm.sf(1, 0.5, np.sqrt(0.5)), abs=0.02)
    assert result.draws.max() <= 1 and not result.verdict.ok


def test_a_model_that_fails_far_out_is_noted():
    result = iv.infer(failing_above(2.2), 0)
    assert result.reliable and 0.004 < result.failed_share < 0.015 and "The model fails" in str(result)


def test_a_model_that_always_fails():
    with pytest.warns(iv.ReliabilityWarning, match="failed at every start.*out of range"):
        result = iv.infer(failing_above(-np.inf), 0)
    assert not result.modes and np.isnan(result.mean).all() and result.draws.shape == (0, 1)


def test_a_bug_in_the_model_keeps_its_traceback():
    with pytest.raises(IndexError):
        iv.infer(iv.Problem(lambda x: x[5], iv.Gaussian(0, sd=1), UNIT), 0)


@pytest.mark.parametrize(("forward", "start"), [(np.sum, [1, 1]), (np.tanh, 0.3)])
def test_an_improper_posterior_is_named_at_once(forward, start):
    with pytest.warns(iv.ReliabilityWarning, match="improper"):
        result = iv.infer(iv.Problem(forward, iv.Flat(start), iv.GaussianNoise(sd=0.2)), 0.6)
    assert result.calls < 10_000


def decay_with_a_flat_rate(noise):
    times = np.linspace(0.1, 4, 16)
    problem = iv.Problem(lambda k: np.exp(-k * times), {"k": iv.Flat(1.0, lower=0)}, iv.GaussianNoise(sd=noise))
    return problem, np.exp(-1.5 * times)


def test_a_far_plateau_that_fits_badly_is_left_out():
    problem, y = decay_with_a_flat_rate(0.05)
    result, rates = iv.infer(problem, y), np.linspace(0, 4, 401)
    weights = np.exp(-((np.exp(-np.outer(rates, np.linspace(0.1, 4, 16))) - y) ** 2).sum(axis=1) / 0.05**2 / 2)
    assert result.reliable and result.mean[0] == pytest.approx(np.average(rates, weights=weights), abs=0.01)


def test_a_far_plateau_that_fits_is_improper():
    with pytest.warns(iv.ReliabilityWarning, match="improper"):
        iv.infer(*decay_with_a_flat_rate(0.5))


def test_an_sd_that_does_not_exist_is_flagged_and_the_quantiles_are_right():
    problem = iv.Problem(iv.Model(lambda x: x[:, :1], vectorized=True), stats.cauchy([0, 0]), UNIT)
    result = iv.infer(problem, 1, max_calls=100_000, progress=False)
    assert result.sd_reliable.tolist() == [True, False] and "A faint tail decides the sd of x[1]" in str(result)
    assert stats.cauchy.cdf(result.quantile([0.025, 0.5, 0.9])[:, 1]) == approx([0.025, 0.5, 0.9], abs=0.02)


@pytest.mark.parametrize("option", [{"method": "smc"}, {"ess": 0}, {"max_calls": 0}, {"max_calls": "9"}, {"seed": -1}])
def test_bad_options_are_named(option):
    with pytest.raises(iv.InputError, match=f"`{next(iter(option))}`"):
        iv.infer(*square()[1:], **option)


def test_only_long_runs_show_progress(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 1e9)
    iv.infer(*square()[1:])
    monkeypatch.setattr(progress, "_QUIET_SECONDS", -1.0)
    iv.infer(*square()[1:], progress=False)
    assert capsys.readouterr() == ("", "")
    iv.infer(*square()[1:])
    assert "model calls in" in capsys.readouterr().err
