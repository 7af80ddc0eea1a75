"""The numerical parts, each against something simpler."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

import inversa as iv
from inversa.posterior import ladder
from inversa.posterior.importance import pareto_k
from inversa.posterior.journal import Journal, fingerprints
from inversa.posterior.mixture import Blend, Mixture, even_normals, fit_mixture
from inversa.posterior.truncation import Truncation

seeds = st.integers(0, 2**32)


def random_mixture(rng):
    basis = np.linalg.qr(rng.standard_normal((4, 2)))[0]
    roots = 1.5 * np.eye(2) + rng.uniform(-0.3, 0.3, (3, 2, 2))
    return Mixture(basis, np.array([0.2, 0.3, 0.5]), rng.uniform(-1, 1, (3, 2)), roots)


@given(seeds)
def test_a_blend_draws_from_its_own_density(seed):
    rng = np.random.default_rng(seed)
    blend = Blend([0.3, 0.7], [random_mixture(rng), random_mixture(rng)])
    w = blend.draw(*next(even_normals(rng, 4, 4096)))
    weights = np.exp(stats.norm.logpdf(w).sum(axis=1) - blend.log_density(w))
    assert weights.mean() == approx(1, abs=4 * weights.std() / 64)


@given(seeds)
def test_standardise_undoes_place(seed):
    rng = np.random.default_rng(seed)
    mixture, normals = random_mixture(rng), rng.standard_normal((50, 4))
    parts = mixture.parts(rng.random(50))
    assert mixture.standardise(mixture.place(normals, parts), parts) == approx(normals)


def test_a_fitted_mixture_follows_the_weights():
    rng = np.random.default_rng(0)
    w = rng.uniform(-6, 6, (4000, 1))
    mixture = fit_mixture(rng, w, 0.2 * stats.norm.pdf(w[:, 0], -3, 0.5) + 0.8 * stats.norm.pdf(w[:, 0], 3), np.eye(1))
    assert mixture.weights @ (mixture.means[:, 0] < -1) == approx(0.2, abs=0.03)


@given(seeds, st.floats(-3, 30))
def test_a_truncation_keeps_its_bounds_and_knows_its_determinant(seed, lower):
    rng = np.random.default_rng(seed)
    normals, v = rng.standard_normal((4, 3)), rng.standard_normal((1, 4))
    low, high = np.array([lower, -1, -np.inf]), np.array([np.inf, 0.5, 0])
    moved, log_slope = Truncation(normals, low, high)(v + 1e-4 * np.vstack([np.zeros(4), np.eye(4), -np.eye(4)]))
    assert np.all(moved @ normals > low - 1e-9) and np.all(moved @ normals < high + 1e-9)
    assert np.linalg.slogdet((moved[1:5] - moved[5:]) / 2e-4)[1] == approx(log_slope[0], abs=1e-2)


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_pareto_k_on_known_weights(shape):
    assert pareto_k(stats.genpareto.ppf((np.arange(4000) + 0.5) / 4000, shape)) == approx(shape, abs=0.05)


def test_the_journal_asks_only_for_what_is_new():
    asked = []

    def answer(points):
        asked.append(len(points))
        return 2 * points

    points, first = np.arange(12.0).reshape(6, 2), Journal({})
    first.recall("twice", points[::2], answer)
    assert np.array_equal(Journal(first.entries()).recall("twice", points, answer), 2 * points) and asked == [3, 3]


def test_fingerprints_tell_signs_and_orders_apart():
    values = np.array([-2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 1 + 2e-16, 2.0])
    points = np.stack(np.meshgrid(*[values] * 5), axis=-1).reshape(-1, 5)
    assert len(np.unique(fingerprints(points))) == len(points)


def test_the_chains_weigh_two_modes_and_give_the_evidence(monkeypatch):
    monkeypatch.setattr(ladder, "_GOOD_SHARE", 2.0)
    monkeypatch.setattr(ladder, "adapt", lambda *_: None)
    result = iv.infer(
        iv.Problem(iv.Model(np.square, vectorized=True), iv.Gaussian(2, sd=2), iv.GaussianNoise(sd=0.5)), 9.5
    )
    assert result.method == "Markov chains" and result.modes[1].weight_error < 0.005
    assert result.modes[1].weight == approx(0.044197, abs=4 * result.modes[1].weight_error)
    assert result.log_evidence == approx(-3.530745, abs=4 * result.log_evidence_error)
