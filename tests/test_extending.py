"""A new noise, prior, transport map or MCMC kernel is one class, and all else then works with it.

Each class here stands for such a file. The posteriors are held against quadrature.
"""

from dataclasses import dataclass

import numpy as np
from pytest import approx
from scipy import stats
from scipy.special import expit, logit

import inversa as iv
from inversa.posterior import chains, examine
from inversa.posterior.maps import AffineMap
from inversa.problem.priors import Prior
from inversa.problem.whitening import gaussian_whitening
from inversa.sampling.mcmc import StepSize
from tests.posterior import exact


class HyperbolicSecantNoise(iv.Noise):
    def log_density(self, y, prediction, scale, xp):
        return -xp.log(np.pi * scale * xp.cosh((y - prediction) / scale))

    def score(self, y, prediction, scale, xp):
        return xp.tanh((y - prediction) / scale) / scale

    def information(self, prediction, scale, xp):
        return 1 / (2 * scale**2)


@dataclass(frozen=True)
class Logistic:
    rule, one_to_one, traceable = "between 0 and 1", True, True

    def forward(self, z, xp=np):
        return 1 / (1 + xp.exp(-z))

    def inverse(self, values):
        return logit(values)

    def jacobian(self, z):
        return (expit(z) * expit(-z))[..., None] * np.eye(z.shape[-1])

    def inverse_jacobian(self, z):
        return np.linalg.inv(self.jacobian(z))


class LogitNormal(Prior):
    kind = "logit-normal"

    def __init__(self, logit_sd, *, units=None, coords=None):
        size = self._describe(logit_sd, {"logit_sd": logit_sd}, units, coords)
        self.logit_sd = self._finite(logit_sd, "logit_sd", size)
        whitening = gaussian_whitening(np.zeros(size), self.logit_sd, *self._bounds(None, None, size))
        self.whitening = whitening._replace(transform=Logistic())

    def arguments(self):
        return {"logit_sd": self.logit_sd.reshape(self.shape)}


class SinhMap(AffineMap):
    method = "importance sampling with heavier tails"

    def transport(self, w):
        v, log_volume, lost = super().transport(4 * np.sinh(w / 4))
        return v, log_volume + np.log(np.cosh(w / 4)).sum(axis=1), lost


class RandomWalkMetropolis:
    def __init__(self, log_density):
        self._log_density, self._step, self.effort = log_density, StepSize(1.0, 0.4), 0.0

    def move(self, rng, state):
        w = state.w + self._step.value * rng.standard_normal(state.w.shape)
        after = state.moved(rng, w, self._log_density(w), 0.0)
        self._step.update(np.mean(after.log_density != state.log_density))
        self.effort += len(w)
        return after

    def adapt(self, rng, w):
        self._step.release()


MODEL, Y = iv.Model(lambda x: x + x**3, vectorized=True), 0.9
PLAIN = iv.Problem(MODEL, iv.Gaussian(0, sd=1), iv.GaussianNoise(sd=0.3))


def assert_posterior(result, log_prior=stats.norm.logpdf, noise=stats.norm, ends=(-4, 4)):
    def log_density(x):
        return log_prior(x) + noise.logpdf(Y, x + x**3, 0.3)

    exact.assert_moments(result, *exact.moments(log_density, *ends))
    x, step = np.linspace(*ends, 20_001, retstep=True)
    evidence = np.log(np.exp(log_density(x)).sum() * step)
    assert result.log_evidence == approx(evidence, abs=4 * result.log_evidence_error)


def assert_batches_and_files_work(problem, result, folder):
    batch = iv.retrieve_many(problem, np.full((3, 1), Y), workers=1)
    assert batch.x.values == approx(result.gaussian.x[0], abs=0.01 * result.gaussian.sd[0])
    iv.save(result, folder / "result.nc")
    assert str(iv.load(folder / "result.nc")) == str(result)


def test_a_noise(tmp_path):
    problem = PLAIN.replace(noise=HyperbolicSecantNoise(scale=0.3))
    result = iv.infer(problem, Y)
    assert_posterior(result, noise=stats.hypsecant)
    assert_batches_and_files_work(problem, result, tmp_path)


def test_a_prior(tmp_path):
    problem = PLAIN.replace(prior=LogitNormal(1.5))
    result = iv.infer(problem, Y)
    assert_posterior(result, lambda x: stats.norm.logpdf(logit(x), 0, 1.5) - np.log(x * (1 - x)), ends=(1e-6, 1 - 1e-6))
    assert_batches_and_files_work(problem, result, tmp_path)


def test_a_transport_map(monkeypatch):
    monkeypatch.setattr(examine, "MAPS", (SinhMap,))
    result = iv.infer(PLAIN, Y)
    assert result.method == SinhMap.method
    assert_posterior(result)


def test_a_kernel(monkeypatch):
    monkeypatch.setattr(chains._Sampler, "_kernels", lambda self: [RandomWalkMetropolis(self._map.log_density)])
    assert_posterior(iv.infer(PLAIN, Y, method="mcmc"))
