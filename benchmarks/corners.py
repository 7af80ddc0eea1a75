"""Corners of a batch

The CPU time of `retrieve_many` in one thread, relative to the plain case, on the absorption spectra. Gaps are 2% of the
channels, at random. Student noise meets spikes of 30 sds in as many. The bounds cut the prior at −0.5 and 1 sd, so most
soundings end on one. The noise function is linear in the prediction, and the banded noise has two neighbours.
"""

import time
import timeit

import numpy as np
import scipy.sparse
from threadpoolctl import threadpool_limits

import inversa as iv
from benchmarks.workloads import absorption, show


def corners(work, problem, ys):
    """Each case's problem and measurements."""
    rng, sd = np.random.default_rng(1), work.noise_sd
    lag = np.abs(np.subtract.outer(*[np.arange(ys.shape[1])] * 2))
    chosen = rng.random(ys.shape) < 0.02
    gaps = np.where(chosen, np.nan, ys)
    dense = problem.replace(noise=iv.GaussianNoise(cov=sd**2 * (0.8 * (lag == 0) + 0.2 * 0.9**lag)))
    bands = scipy.sparse.csr_array(sd**2 * np.array([1, 0.3, 0.1, 0])[lag.clip(max=3)])
    banded = problem.replace(noise=iv.GaussianNoise(cov=bands))
    bounded = iv.Gaussian(work.mean, sd=work.sd, lower=work.mean - work.sd / 2, upper=work.mean + work.sd)
    return {
        "plain": (problem, ys),
        "gaps": (problem, gaps),
        "dense noise": (dense, ys),
        "dense, gaps": (dense, gaps),
        "banded, gaps": (banded, gaps),
        "Student": (problem.replace(noise=iv.StudentNoise(4, scale=sd)), ys + 30 * sd * chosen),
        "bounds": (problem.replace(prior=bounded), ys),
        "noise function": (problem.replace(noise=iv.GaussianNoise(sd=lambda f: sd * (0.5 + 0.7 * f))), ys),
    }


def seconds(problem, ys):
    def run():
        return iv.retrieve_many(problem, ys, workers=0, progress=False)

    assert run().converged.all()
    with threadpool_limits(1):
        return min(timeit.repeat(run, timer=time.process_time, number=1, repeat=4))


def row(kind, n, m, count):
    import jax.numpy as jnp

    work = absorption(n, m)
    problem = work.problem(jnp) if kind == "JAX" else work.problem(vectorized=kind == "vectorized")
    times = {name: seconds(*case) for name, case in corners(work, problem, work.measurements(count)).items()}
    plain = times.pop("plain")
    described = {
        "model": kind,
        "unknowns × channels": f"{n} × {m:,}",
        "plain, µs a sounding": f"{1e6 * plain / count:.3g}",
    }
    return described | {name: f"{each / plain:.1f}" for name, each in times.items()}


def run():
    cases = ("plain", 4, 64, 2048), ("vectorized", 4, 64, 8192), ("vectorized", 20, 300, 512)
    return [row(*case) for case in (*cases, ("JAX", 4, 64, 16384), ("JAX", 10, 400, 2048))]


if __name__ == "__main__":
    show(run())
