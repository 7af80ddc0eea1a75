"""The problems that the solver's benchmarks share, and how they are timed."""

import time
from dataclasses import dataclass

import numpy as np

import inversa as iv


@dataclass
class Workload:
    """A model that works along the last axis, with its Jacobian, an independent Gaussian prior and white noise."""

    forward: object
    jacobian: object
    mean: np.ndarray
    sd: np.ndarray
    noise_sd: float

    def problem(self, xp=np, *, given=False, **options):
        model = iv.Model(
            self.forward if xp is np else lambda x: self.forward(x, xp),
            jacobian=self.jacobian if given else None,
            backend="numpy" if xp is np else "jax",
            **options,
        )
        return iv.Problem(model, iv.Gaussian(self.mean, sd=self.sd), iv.GaussianNoise(sd=self.noise_sd))

    def measurements(self, count, seed=0):
        rng = np.random.default_rng(seed)
        clean = self.forward(self.mean + self.sd * rng.standard_normal((count, len(self.mean))))
        return clean + self.noise_sd * rng.standard_normal(clean.shape)


def absorption(n, m):
    """A sloping continuum times the transmission of n − 2 absorbers with overlapping lines."""
    rng, grid = np.random.default_rng(n), np.linspace(-1, 1, m)
    centres, widths = rng.uniform(-1, 1, (2, n - 2, 3, 1))
    lines = (1 / (1 + ((grid - centres) / (0.06 + 0.04 * widths)) ** 2)).sum(axis=1) * min(0.5, 3 / n)

    def forward(x, xp=np):
        return (x[..., :1] + x[..., 1:2] * grid) * xp.exp(-(x[..., 2:] @ lines))

    def jacobian(x):
        through = np.exp(-(x[2:] @ lines))
        return np.vstack([through, grid * through, -(x[0] + x[1] * grid) * through * lines]).T

    return Workload(forward, jacobian, np.r_[1, 0, np.ones(n - 2)], np.r_[0.1, 0.1, np.full(n - 2, 0.3)], 0.01)


def fastest(contenders, seconds=4.0):
    """The least time of each function, in turns so that all meet the same machine. The first run is not counted."""
    best = dict.fromkeys(contenders, np.inf)
    for run in contenders.values():
        run()
    start, rounds = time.perf_counter(), 0
    while rounds < 2 or time.perf_counter() - start < seconds:
        for name, run in contenders.items():
            # BLAS threads spin for a while after their work, which would slow the next contender.
            time.sleep(0.1)
            before = time.perf_counter()
            run()
            best[name] = min(best[name], time.perf_counter() - before)
        rounds += 1
    return best


def show(rows):
    import pandas as pd

    print(pd.DataFrame(rows).to_string(index=False))
