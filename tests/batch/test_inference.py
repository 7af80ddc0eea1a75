"""`infer_many` across soundings: the check by array operations, the shared search, and the shared emulator."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import inversa as iv
from benchmarks.workloads import absorption
from tests.emulator.problems import Counted, error_of, isolated_mode, radiometer, simulated
from tests.shared import needs_shared

from .problems import DECAY, LINEAR, decays, linear_answer

WORK = absorption(4, 64)


def beyond_retrieval(batch, problem, ys):
    return batch.calls.values - [iv.retrieve(problem, y).calls for y in ys]


def test_a_linear_batch_has_the_closed_form():
    ys = np.random.default_rng(0).normal(0, 2, (20, 3))
    ys[3, 1] = np.nan
    batch = iv.infer_many(LINEAR, ys, keep="cov", workers=0)
    assert batch.gaussian_ok.all() and batch.calls.max() < 50
    for i, y in enumerate(ys):
        mean, cov = linear_answer(y)
        assert batch.x[i].values == approx(mean, abs=1e-6) and batch["cov"][i].values == approx(cov, rel=1e-5)
        assert batch.x_upper[i].values == approx(stats.norm.ppf(0.975, mean, np.sqrt(cov.diagonal())), abs=1e-5)
        assert batch.log_evidence[i] == approx(iv.retrieve(LINEAR, y).log_evidence, abs=1e-5)


def test_a_lognormal_that_the_data_hardly_touch_has_its_own_moments():
    problem = iv.Problem(lambda x: np.log(x), iv.LogNormal(2.0, log_sd=1.0), iv.GaussianNoise(sd=1e4))
    batch, law = iv.infer_many(problem, np.arange(5.0), workers=0).isel(sounding=0), stats.lognorm(1, scale=2)
    found = [batch[f"x{suffix}"].item() for suffix in ("", "_sd", "_lower", "_median", "_upper")]
    assert batch.gaussian_ok and found == approx([law.mean(), law.std(), *law.ppf([0.025, 0.5, 0.975])], rel=1e-4)


def test_checked_soundings_agree_with_sampling():
    ys = decays(40)
    batch = iv.infer_many(DECAY, ys, workers=0)
    assert batch.gaussian_ok.all() and np.median(batch.calls) < 200
    for i in (0, 1):
        alone = iv.infer(DECAY, ys[i], ess=10_000)
        for name in ("size", "rate", "area"):
            own, truth = batch.isel(sounding=i), alone[name]
            assert error_of(own[name].item(), own[f"{name}_sd"].item(), truth.mean, truth.sd) < 0.05
            assert [own[f"{name}_lower"], own[f"{name}_upper"]] == approx(truth.interval(), abs=0.1 * truth.sd)


def test_jax_gives_the_same():
    jnp = pytest.importorskip("jax.numpy")
    ys = WORK.measurements(100)
    compiled, plain = (
        iv.infer_many(each, ys, workers=0) for each in (WORK.problem(jnp), WORK.problem(vectorized=True))
    )
    assert compiled.gaussian_ok.all() and plain.gaussian_ok.all() and plain.calls.max() < 80
    assert error_of(compiled.x.values, compiled.x_sd.values, plain.x.values, plain.x_sd.values) < 0.01


@pytest.mark.parametrize("expensive", [False, True])
def test_all_soundings_with_an_isolated_second_mode_are_flagged(expensive):
    def shifted(x, shift):
        return isolated_mode(x) + shift[:, None]

    model = iv.Model(shifted, vectorized=True, expensive=expensive)
    problem = iv.Problem(model, iv.Gaussian(np.zeros(3), sd=1), iv.GaussianNoise(sd=0.05))
    first, shifts = np.r_[-2.5:-1.4:24j, -0.9:0.9:12j], np.random.default_rng(0).normal(0, 0.3, 36)
    ys = np.c_[first, np.zeros((36, 4))] + shifts[:, None]
    batch = iv.infer_many(problem, ys, inputs={"shift": shifts}, ess=300, workers=0, progress=False)
    x = np.linspace(-5, 5, 20_001)
    weights = np.exp(-(x**2) / 2 - (isolated_mode(np.c_[x, x, x])[:, 0] - first[:, None]) ** 2 / (2 * 0.05**2))
    mean = weights @ x / weights.sum(axis=1)
    sd = np.sqrt(weights @ x**2 / weights.sum(axis=1) - mean**2)
    assert batch.reliable.all() and (batch.gaussian_ok == (first < -1.3)).all()
    assert error_of(batch.x[:, 0].values, batch.x_sd[:, 0].values, mean, sd) < 0.2


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_soundings_with_their_own_covariances_are_checked_together(backend):
    pytest.importorskip(backend)
    rng = np.random.default_rng(0)
    matrix, roots = rng.standard_normal((3, 2)), 50 * (np.eye(2) + 0.1 * rng.standard_normal((40, 2, 2)))
    # One is far narrower than the others, and one holds an unknown fixed.
    roots[3], roots[4, 1] = roots[3] / 100, 0
    model = iv.Model(lambda x: x @ matrix.T, backend=backend, vectorized=backend == "numpy", expensive=False)
    problem = iv.Problem(model, iv.Gaussian(np.zeros(2), sd=1), iv.GaussianNoise(sd=30))
    ys, covs = 60 * rng.standard_normal((40, 3)), roots @ roots.mT
    batch = iv.infer_many(problem, ys, prior_cov=covs, workers=0)
    gains = covs @ matrix.T @ np.linalg.inv(matrix @ covs @ matrix.T + 900 * np.eye(3))
    assert batch.gaussian_ok.all() and np.median(batch.calls) < 50 < batch.calls[3]
    assert batch.x.values == approx(np.matvec(gains, ys), abs=0.02)
    assert batch.x_sd.values == approx(np.sqrt((covs - gains @ matrix @ covs).diagonal(0, 1, 2)), rel=0.02)


@pytest.mark.parametrize("expensive", [False, True])
def test_a_second_mode_is_weighed_by_each_soundings_own_prior(expensive):
    sds, means = np.linspace(1.5, 3, 12), np.linspace(0.3, 1, 12)
    model = iv.Model(np.square, vectorized=True, expensive=expensive)
    problem = iv.Problem(model, iv.Gaussian(0, sd=0.01), iv.GaussianNoise(sd=0.05))
    batch = iv.infer_many(problem, np.full(12, 4.0), prior_mean=means, prior_cov=sds**2, workers=0, progress=False)
    # The modes are at ±2, with the odds exp(4 mean / sd²).
    assert batch.reliable.all() and not batch.gaussian_ok.any() and (batch.calls.max() < 45 or not expensive)
    assert batch.x.values[:, 0] == approx(2 * np.tanh(2 * means / sds**2), abs=0.2)


@pytest.mark.parametrize("expensive", [False, True])
def test_either_of_two_swapped_modes_is_flagged(expensive):
    def roots(x):
        return np.c_[x.sum(axis=1), x.prod(axis=1)]

    problem = iv.Problem(
        iv.Model(roots, vectorized=True, expensive=expensive), iv.Gaussian([0.1, 0], sd=1), iv.GaussianNoise(sd=0.02)
    )
    # The pilot's retrievals begin where those of the first soundings do, and all end on one side of the diagonal.
    truths = np.array([[1.0, -0.5]] * 3 + [[-0.5, 1.0]]) + np.linspace(0, 0.1, 4)[:, None]
    batch = iv.infer_many(problem, roots(truths), start=truths, ess=100, workers=0, progress=False)
    assert batch.reliable.all() and not batch.gaussian_ok.any() and batch.x_sd.values == approx(0.75, rel=0.1)


def test_a_shared_emulator_does_not_hide_where_the_model_fails():
    model = iv.Model(lambda x: np.where(x < 1, x, np.nan), vectorized=True, expensive=True)
    problem = iv.Problem(model, iv.Gaussian(0, sd=1), iv.GaussianNoise(sd=0.2))
    with pytest.warns(iv.ReliabilityWarning):
        batch = iv.infer_many(problem, [-1.0, -0.5, 0.0, 1.0], ess=100, workers=0, progress=False)
    assert batch.reliable.values.tolist() == [True, True, True, False] and batch.calls[:3].max() < 15


def test_an_alias_is_flagged_even_from_the_best_start():
    times = np.arange(0.0, 60.0, 3.0)
    model = iv.Model(lambda f: np.cos(2 * np.pi * f * times), vectorized=True)
    problem = iv.Problem(model, iv.Uniform(0.02, 0.31), iv.GaussianNoise(sd=0.2))
    # Sampled every three days, a frequency f cannot be told from 1/3 − f.
    truths = np.linspace(0.05, 0.12, 5)[:, None]
    batch = iv.infer_many(problem, model.function(truths), start=truths, ess=100, workers=0, progress=False)
    assert not batch.gaussian_ok.any() and batch.x.values == approx(1 / 6, abs=0.03)


def test_an_expensive_batch_takes_about_one_call_a_sounding():
    ys, counted = WORK.measurements(60), Counted(WORK.forward)
    problem = WORK.problem().replace(forward=iv.Model(counted, vectorized=True, expensive=True))
    batch = iv.infer_many(problem, ys, workers=0)
    assert batch.expensive and counted.calls == batch.calls.sum() + batch.shared_calls
    assert beyond_retrieval(batch, WORK.problem(), ys).mean() + batch.shared_calls / len(ys) <= 6
    cheap = iv.infer_many(WORK.problem(vectorized=True), ys, workers=0)
    assert batch.gaussian_ok.all() and batch.emulator_error.max() < 0.05 and cheap.emulator_error.isnull().all()
    assert error_of(batch.x.values, batch.x_sd.values, cheap.x.values, cheap.x_sd.values) < 0.02


@needs_shared
def test_a_batch_of_radiometers():
    problem = radiometer()[0].replace(derived={})
    ys = simulated(problem, 40)
    # The pilot is that of the whole batch, but only some soundings need to be waited for.
    ys[7:] = np.nan
    with pytest.warns(iv.InversaWarning):
        batch = iv.infer_many(problem, ys, ess=400, workers=0, progress=False).isel(sounding=slice(7))
    assert batch.shared_calls <= 600 and np.median(beyond_retrieval(batch, problem, ys[:7])) <= 15
    direct = iv.infer(problem.replace(forward=iv.Model(problem.forward.function, vectorized=True)), ys[0])
    assert batch.reliable.all() and error_of(batch.x[0].values, batch.x_sd[0].values, direct.mean, direct.sd) < 0.2


def test_an_expensive_batch_resumes_and_depends_on_no_worker(tmp_path):
    ys, calls = WORK.measurements(8), []

    def interrupted(x):
        calls.append(x)
        if len(calls) == stop:
            raise KeyboardInterrupt
        return WORK.forward(x)

    problem = WORK.problem().replace(forward=iv.Model(interrupted, expensive=True))
    whole = iv.infer_many(WORK.problem(expensive=True), ys, workers=2)
    # Once in the pilot, and once among the soundings.
    for stop in (70, whole.shared_calls + 110):  # noqa: B007
        with pytest.raises(KeyboardInterrupt):
            iv.infer_many(problem, ys, store=tmp_path / "s", workers=0)
    before, resumed = len(calls), iv.infer_many(problem, ys, store=tmp_path / "s", workers=0)
    assert resumed.expensive and resumed.shared_calls == whole.shared_calls
    assert resumed.x.values == approx(whole.x.values, rel=1e-9)
    # The last run needs no pilot, nor the soundings that were finished.
    assert len(calls) - before < whole.calls.sum()
