"""Nothing that is not a mode is reported as one."""

import numpy as np
import pytest
import scipy.stats
from pytest import approx

import inversa as iv

UNIT = iv.GaussianNoise(sd=1.0)
T = np.linspace(0, 4, 20)


def decay(x):
    return x[0] * np.exp(-x[1] * T)


def decay_jacobian(x):
    return np.stack([np.exp(-x[1] * T), -T * decay(x)], axis=1)


def decay_problem(forward=decay, **options):
    return iv.Problem(iv.Model(forward, **options), iv.Gaussian([1, 1], sd=1), iv.GaussianNoise(sd=0.02))


def fails(problem, y, status, **options):
    with pytest.warns(iv.ConvergenceWarning):
        result = iv.retrieve(problem, y, **options)
    assert result.status is status and not result.converged
    assert "NOT converged" in str(result) and np.isfinite(result.x).all()
    return result


@pytest.mark.parametrize("factor", [-1, 0, 2, 0.5, [1, 1.3], [0, 1]])
def test_a_wrong_jacobian(factor):
    problem = decay_problem(jacobian=lambda x: decay_jacobian(x) * factor)
    fails(problem, decay([2, 0.6]) + 0.02 * np.cos(9 * T), iv.Status.WRONG_JACOBIAN)
    with pytest.raises(iv.InputError, match="disagrees"):
        iv.information(problem)
    check = iv.check_jacobian(problem)
    assert list(check.wrong) == list(np.broadcast_to(factor, 2) != 1) and "wrong" in str(check)


@pytest.mark.parametrize("forward", [decay, lambda x: decay(x).round(4), lambda x: decay(x).astype(np.float32)])
def test_a_right_jacobian(forward):
    problem = decay_problem(forward, jacobian=decay_jacobian)
    assert iv.check_jacobian(problem).ok
    result = iv.retrieve(problem, decay([2, 0.6]))
    assert result.converged and result.x == approx([2, 0.6], abs=1e-3)


@pytest.mark.parametrize("n", [2, 5, 30])
@pytest.mark.parametrize("given", [False, True])
def test_a_saddle_in_one_unknown_among_others_that_move(n, given):
    model = iv.Model(
        lambda x: np.append(x[0] ** 2, x[1:]),
        jacobian=(lambda x: np.diag(np.append(2 * x[0], np.ones(n - 1)))) if given else None,
    )
    result = iv.retrieve(iv.Problem(model, iv.Gaussian(np.zeros(n), sd=1), UNIT), np.full(n, 1.5))
    assert result.converged and abs(result.x[0]) == approx(1, abs=0.02)  # x² = y − 1/2


def test_a_symmetric_start_is_left():
    def forward(x):
        return np.exp(-x[0] * T) + np.exp(-x[1] * T)

    for prior in iv.Flat([1, 1]), iv.Gaussian([1, 1], sd=100):
        result = iv.retrieve(iv.Problem(forward, prior, iv.GaussianNoise(sd=0.01)), forward([0.5, 3]))
        assert result.converged and sorted(result.x) == approx([0.5, 3], abs=2e-3)


def test_a_product_that_starts_at_zero():
    result = iv.retrieve(iv.Problem(lambda x: x[0] * x[1], iv.Gaussian([0, 0], sd=1), UNIT), 5)
    assert result.converged and result.x.prod() == approx(4, abs=0.01)


def test_a_stationary_start_on_a_bound():
    result = iv.retrieve(iv.Problem(lambda x: x**2, iv.Gaussian(0, sd=1, lower=0), UNIT), 4)
    assert result.converged and result.x == approx([1.870829], abs=2e-3)


def test_a_saddle_with_no_iterations_left():
    result = fails(iv.Problem(lambda x: x**2, iv.Gaussian(0, sd=1), UNIT), 4, iv.Status.SADDLE, max_iterations=0)
    with pytest.raises(iv.UndefinedError, match="curves down mostly along x"):
        _ = result.laplace_cov
    assert result.laplace_precision.item() == approx(1 - 8)


def test_a_wall_of_failures_before_the_mode():
    def forward(x):
        if x[0] > 1:
            raise ArithmeticError("too hot")
        return x

    result = fails(iv.Problem(forward, iv.Gaussian(0, sd=1), UNIT), 8, iv.Status.STALLED)
    assert result.x == approx([1], abs=1e-3) and "too hot" in result.reason


def test_a_jump_before_the_mode():
    with pytest.warns(iv.ConvergenceWarning):
        assert not iv.retrieve(iv.Problem(lambda x: x + 30 * (x > 1), iv.Gaussian(0, sd=1), UNIT), 8).converged


@pytest.mark.parametrize("forward", [lambda x: x * np.nan, lambda x: x * np.inf, lambda x: np.nan, lambda x: 1 // 0])
def test_a_model_that_fails_at_the_start(forward):
    assert fails(iv.Problem(forward, iv.Gaussian([1, 2], sd=1), UNIT), [0, 0], iv.Status.MODEL_FAILED).x == approx(
        [1, 2]
    )


def test_a_bug_in_the_model_shows_its_traceback():
    with pytest.raises(IndexError):
        iv.retrieve(iv.Problem(lambda x: x[3], iv.Gaussian(0, sd=1), UNIT), 1)


def test_a_model_that_raises_now_and_then():
    rng = np.random.default_rng(0)

    def forward(x):
        if rng.random() < 0.1:
            raise OSError("the licence server is busy")
        return decay(x)

    truth = iv.retrieve(decay_problem(), decay([2, 0.6]))
    with pytest.warns(iv.ConvergenceWarning):
        results = [iv.retrieve(decay_problem(forward), decay([2, 0.6])) for _ in range(60)]
    assert sum(result.converged for result in results) > 40
    for result in results:
        assert not result.converged or (
            result.x == approx(truth.x, abs=1e-3) and result.sd == approx(truth.sd, rel=0.01)
        )


def test_output_coarser_than_the_noise():
    with pytest.warns(iv.ConvergenceWarning):
        assert not iv.retrieve(decay_problem(lambda x: decay(x).round(1)), decay([2, 0.6])).converged


def test_no_data_gives_the_prior():
    result = fails(decay_problem(), np.full(20, np.nan), iv.Status.NO_DATA)
    assert (list(result.x), list(result.sd), result.dofs) == ([1, 1], [1, 1], 0) and np.isnan(result.p_value)


def test_an_unconstrained_direction_has_infinite_sd():
    problem = iv.Problem(
        lambda x: np.array([1, 2, 0]) * (x[0] + 3 * x[1]) + np.array([0, 0, 2]) * x[2],
        iv.Flat([1, 1, 1]),
        UNIT,
        derived={"measured": lambda x: x[0] + 3 * x[1], "other": lambda x: x[0] - x[1]},
    )
    result = iv.retrieve(problem, [2, 4, 6])
    assert result.converged and result.sd == approx([np.inf, np.inf, 0.5])
    assert (result["measured"].x, result["measured"].sd, result["other"].sd) == approx((2, 5**-0.5, np.inf))
    assert (result.dofs, result.degrees_of_freedom) == approx((2, 1)) and "infinite" in str(result)
    assert abs(result.unmeasured) == approx(np.array([[1, 1 / 3, 0]]), abs=1e-6)


def test_running_onto_a_plateau():
    with pytest.warns(iv.ConvergenceWarning):
        result = iv.retrieve(iv.Problem(lambda x: np.minimum(x, 1.0) + 0 * T, iv.Flat(0.9), UNIT), np.full(20, 1.5))
    assert result.status in (iv.Status.PLATEAU, iv.Status.STALLED, iv.Status.IMPRECISE)


def test_a_prior_that_curves_the_wrong_way_gives_no_covariance():
    result = iv.information(iv.Problem(lambda x: 0.1 * x, scipy.stats.cauchy(), UNIT), at=2.0)
    assert result.precision.item() == approx(0.01 - 6 / 25, rel=1e-5)
    with pytest.raises(iv.UndefinedError, match=r"not positive definite.*along x"):
        _ = result.cov
    assert "not positive definite" in str(result)


@pytest.mark.parametrize("side", [-1, 1])
def test_a_start_where_the_model_is_flat(side):
    problem = iv.Problem(lambda x: x**3, iv.Gaussian(0, sd=1), iv.GaussianNoise(sd=0.1))
    assert iv.retrieve(problem, 8 * side).x == approx([2 * side], abs=1e-3)
    one_sided = problem.replace(forward=lambda x: np.maximum(side * x, 0))
    assert iv.retrieve(one_sided, 1).x == approx([side / 1.01], abs=1e-3)


def test_a_start_on_a_bound_where_the_model_is_infinitely_steep():
    model = iv.Model(np.sqrt, jacobian=lambda x: 0.5 / np.sqrt(x))
    result = iv.retrieve(iv.Problem(model, iv.Flat(0, lower=0), iv.GaussianNoise(sd=0.1)), 1)
    assert result.converged and (result.x[0], result.sd[0]) == approx((1, 0.2), abs=2e-3)


@pytest.mark.filterwarnings("ignore::inversa.ConvergenceWarning")
@pytest.mark.parametrize("prior", [scipy.stats.laplace(), scipy.stats.triang(0.5), scipy.stats.gamma(0.5)])
def test_a_mode_on_a_kink_or_pole_of_the_prior_has_no_covariance(prior):
    result = iv.retrieve(iv.Problem(lambda x: x, prior, UNIT), 0.7)
    with pytest.raises(iv.UndefinedError, match="infer"):
        _ = result.sd


@pytest.mark.parametrize("others", [0, 30])
@pytest.mark.parametrize("seed", range(5))
def test_two_components_that_start_alike_are_told_apart(others, seed):
    rng, t = np.random.default_rng(seed), np.linspace(0, 3, 60)
    slopes = rng.standard_normal((others, 60)) / 10

    def forward(x):
        return np.exp(-t * np.exp(x[0])) + np.exp(-t * np.exp(x[1])) + x[2:] @ slopes

    truth = np.r_[-0.3, 0.3, np.zeros(others)]
    problem = iv.Problem(forward, iv.Gaussian(0 * truth, sd=1), iv.GaussianNoise(sd=0.02))
    result = iv.retrieve(problem, forward(truth))
    # The best state with equal rates is a saddle, and costs more than the truth does.
    assert result.converged and result.cost < truth @ truth and abs(result.x[0] - result.x[1]) > 0.3


@pytest.mark.parametrize(("peaks", "others", "seed", "df"), [(2, 8, 0, 5), (3, 30, 5, None)])
def test_peaks_that_start_alike_are_parted_beside_strong_upward_curvature(peaks, others, seed, df):
    rng, t = np.random.default_rng(seed), np.linspace(-3, 3, 90)
    slopes = rng.standard_normal((others, 90)) / 40

    def forward(x):
        height, centre, sharpness = x[: 3 * peaks].reshape(3, peaks, 1)
        return (height * np.exp(-(((t - centre) * np.exp(sharpness)) ** 2))).sum(axis=0) + x[3 * peaks :] @ slopes

    mean = np.r_[np.ones(peaks), np.zeros(2 * peaks + others)]
    truth = mean + np.r_[0.2 * rng.standard_normal(peaks), np.linspace(-1, 1, peaks), [0.4] * peaks, [0] * others]
    y = forward(truth) + 0.02 * rng.standard_normal(90)
    prior = iv.Gaussian(mean, sd=1, lower=None if df else np.where(mean > 0, 0, -np.inf))
    result = iv.retrieve(
        iv.Problem(forward, prior, iv.StudentNoise(df, scale=0.02) if df else iv.GaussianNoise(sd=0.02)), y
    )
    assert result.converged and np.sort(result.x[peaks : 2 * peaks]) == approx(np.linspace(-1, 1, peaks), abs=0.1)
