"""A linear sounder of two profiles and an offset with two parameters, and its answers by plain matrix algebra."""

import numpy as np
import scipy.linalg

import inversa as iv

HEIGHT = np.array([0.0, 0.5, 1.2, 2.0, 4.0, 7.0])
SPANS = {"t": slice(0, 6), "q": slice(6, 12), "offset": slice(12, 13)}
WEIGHTS = np.linspace(1, 2, 6)


class Sounder:
    def __init__(self, seed=0, *, channels=9, singular=False, joint=False, missing=False, backend="numpy"):
        rng = np.random.default_rng(seed)
        self.k, self.kb = rng.normal(size=(channels, 13)), rng.normal(size=(channels, 3))
        self.se = iv.covariance.exponential(np.arange(channels), rng.uniform(0.5, 1.5, channels), 1.5)
        self.sb = np.diag([0.3, 0.2, 0.4]) ** 2
        self.xa = rng.normal(size=13)
        st, sq = iv.covariance.exponential(HEIGHT, 2.0, 2.0), iv.covariance.exponential(HEIGHT, 0.7, 1.0)
        if singular:
            st = iv.covariance.from_ensemble(rng.normal(size=(4, 6)))
        self.sa = scipy.linalg.block_diag(st, sq, 0.25)
        labels = {"coords": {"height": HEIGHT}}
        prior = {
            "t": iv.Gaussian(self.xa[:6], cov=st, units="K", **labels),
            "q": iv.Gaussian(self.xa[6:12], cov=sq, units="g/kg", **labels),
            "offset": iv.Gaussian(self.xa[12], sd=0.5),
        }
        if joint:
            self.sa[:6, 6:12] = 0.6 * scipy.linalg.sqrtm(st + 1e-14 * np.eye(6)).real @ scipy.linalg.sqrtm(sq)
            self.sa[6:12, :6] = self.sa[:6, 6:12].T
            sd = np.sqrt(self.sa.diagonal()[:12])
            air = iv.Joint({"t": prior["t"], "q": prior["q"]}, correlation=self.sa[:12, :12] / sd / sd[:, None])
            prior = {"air": air, "offset": prior["offset"]}

        def forward(t, q, offset, gain, lines):
            k, kb = self.k, self.kb
            return k[:, :6] @ t + k[:, 6:12] @ q + k[:, 12] * offset + kb[:, 0] * gain + kb[:, 1:] @ lines

        self.problem = iv.Problem(
            iv.Model(forward, backend=backend),
            prior,
            iv.GaussianNoise(cov=self.se),
            parameters={"gain": iv.Gaussian(0.0, sd=0.3), "lines": iv.Gaussian([0.0, 0.0], sd=[0.2, 0.4])},
            derived={"column": iv.Derived(lambda q: WEIGHTS @ q, units="kg/m2")},
        )
        self.present = np.arange(channels) != (2 if missing else -1)
        self.truth, self.y = self.simulate(rng)
        self.gain = self.gain_for(self.sa)
        self.kernel = self.gain @ self.k

    def simulate(self, rng):
        truth = rng.multivariate_normal(self.xa, self.sa, method="eigh")
        noise = rng.multivariate_normal(np.zeros(len(self.k)), self.se + self.kb @ self.sb @ self.kb.T)
        return truth, np.where(self.present, self.k @ truth + noise, np.nan)

    def gain_for(self, sa):
        """Sₐ Kᵀ (K Sₐ Kᵀ + Sₑ + K_b S_b K_bᵀ)⁻¹ on the present channels, which needs no inverse of Sₐ."""
        total = (self.k @ sa @ self.k.T + self.se + self.kb @ self.sb @ self.kb.T)[np.ix_(self.present, self.present)]
        gain = np.zeros(self.k.T.shape)
        gain[:, self.present] = sa @ self.k[self.present].T @ np.linalg.inv(total)
        return gain

    def retrieve(self, y=None):
        return iv.retrieve(self.problem, self.y if y is None else y, tolerance=1e-6)


def shows_itself(result):
    """It prints, is HTML, and gives a Dataset."""
    dataset = result.to_xarray()
    return str(result).strip() and "<table>" in result._repr_html_() and len(dataset.data_vars) > 0
