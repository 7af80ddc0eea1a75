"""One retrieval of a JAX model runs in a compiled loop, and goes the way that NumPy's solver does."""

import numpy as np
import pytest
from pytest import approx

import inversa as iv
from inversa.model.compiled import compiled_model

jax = pytest.importorskip("jax")
jnp = jax.numpy
T = np.linspace(0, 3, 30)
NOISE = iv.GaussianNoise(sd=0.02)


def decay(x, xp=np):
    return x[0] * xp.exp(-x[1] * T)


def slopes(x):
    return np.column_stack([np.exp(-x[1] * T), -T * decay(x)])


PLAIN, COMPILED = iv.Model(decay, jacobian=slopes), iv.Model(lambda x: decay(x, jnp), backend="jax")
Y = decay([1.3, 0.8]) + 0.02 * np.random.default_rng(0).standard_normal(30)
CASES = {
    "undamped": (iv.Gaussian([1, 1], sd=0.5), Y, {}),
    "from a start": (iv.Gaussian([1, 1], sd=0.5), Y, {"start": [1.2, 0.9]}),
    "out of reach": (iv.Gaussian([1, 1], sd=0.02), 3 * Y, {}),
    "with a refused step": (iv.Gaussian([1, 4], sd=3), Y, {}),
    "slow": (iv.Gaussian([1, 1], sd=0.5), Y + 0.6 * np.cos(3 * T), {}),
    "with gaps": (iv.Gaussian([1, 1], sd=0.5), np.where(np.arange(30) % 3, Y, np.nan), {}),
    "correlated": (iv.Gaussian([1, 1], cov=[[0.2, 0.1], [0.1, 0.3]]), Y, {}),
    "lognormal": (iv.LogNormal([1, 1], log_sd=0.5), Y, {}),
    "on a bound": (iv.Gaussian([1, 1], sd=0.5, lower=[0, 0.81]), Y, {}),
    "flat": (iv.Flat([0.4, 0.7]), Y, {}),
}


@pytest.mark.parametrize("name", CASES)
def test_the_iterates_are_those_of_the_numpy_model(name):
    prior, y, options = CASES[name]
    plain, compiled = (iv.retrieve(iv.Problem(model, prior, NOISE), y, **options) for model in (PLAIN, COMPILED))
    assert compiled.converged and compiled.iterations == plain.iterations
    columns = [column for column in plain.history if column != "calls"]
    assert compiled.history[columns].to_numpy() == approx(plain.history[columns].to_numpy(), rel=1e-6, abs=1e-8)
    assert compiled.cov == approx(plain.cov, rel=1e-8) and compiled.jacobian == approx(slopes(compiled.x))
    # A step that the loop gives up is taken again.
    assert plain.calls <= compiled.calls <= plain.calls + (0 if name == "undamped" else 10)


@pytest.mark.parametrize("limit", [0, 1, 2])
def test_the_limit_on_iterations_holds(limit):
    with pytest.warns(iv.ConvergenceWarning):
        result = iv.retrieve(iv.Problem(COMPILED, iv.Gaussian([1, 1], sd=0.5), NOISE), Y, max_iterations=limit)
    assert result.status is iv.Status.MAX_ITERATIONS and result.iterations == limit == len(result.history) - 1


def test_problems_with_other_numbers_share_the_loop_and_get_their_own_answers():
    model = iv.Model(lambda x, gain: gain * x, backend="jax")
    for mean, sd, noise, gain in np.random.default_rng(0).uniform(0.5, 2, (4, 4)):
        problem = iv.Problem(model, iv.Gaussian(mean, sd=sd), iv.GaussianNoise(sd=noise))
        result = iv.retrieve(problem, 1.0, inputs={"gain": gain})
        precision = sd**-2 + (gain / noise) ** 2
        assert result.x == approx([(mean / sd**2 + gain / noise**2) / precision]) and result.sd == approx(
            precision**-0.5
        )
    assert len(compiled_model(problem, 1).descents) == 1


def test_a_saddle_and_a_false_derivative_are_noticed():
    def retrieved(function):
        model = iv.Model(function, backend="jax")
        return iv.retrieve(iv.Problem(model, iv.Gaussian([0, 0], sd=1), iv.GaussianNoise(sd=1)), [1.5, 1.5])

    # x² = y − 1/2
    assert abs(retrieved(lambda x: jnp.array([x[0] ** 2, x[1]])).x[0]) == approx(1, abs=0.02)
    with pytest.warns(iv.ConvergenceWarning):
        assert retrieved(lambda x: x + 0.2 * jax.lax.stop_gradient(x)).status is iv.Status.WRONG_JACOBIAN
