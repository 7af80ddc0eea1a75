"""Every call, small and large

Seconds for each public call after a first one, on a mildly curved model with a correlated prior. "In the model" is the
share of that time spent in the model and its Jacobian, which is the least that any library could take with as many
calls. Batches run on one core, at two sizes that differ tenfold.
"""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import inversa as iv
from benchmarks.workloads import show


class Case:
    """A problem of n unknowns and m channels that keeps the time spent in its model."""

    def __init__(self, n, m, noise="diagonal", kind="plain"):
        rng, self.seconds = np.random.default_rng(0), 0.0
        self.label = f"{n:,} × {m:,}, {noise} noise, {kind}"
        k = rng.standard_normal((n, m)) / np.sqrt(n)

        def forward(x, xp=np):
            return (linear := x @ k) + 0.05 * xp.sin(linear)

        def jacobian(x):
            return (k * (1 + 0.05 * np.cos(x @ k))).T

        if kind == "JAX":
            import jax.numpy as jnp

            model = iv.Model(lambda x: forward(x, jnp), backend="jax")
        else:
            given = self.timed(jacobian) if kind == "given Jacobian" else None
            model = iv.Model(self.timed(forward), jacobian=given, vectorized=kind == "vectorized")
        covariances = {
            "banded": lambda: iv.covariance.Banded.stationary(np.full(m, 0.1), [0.4, 0.1]),
            "dense": lambda: iv.covariance.exponential(np.arange(m), 0.1, 2),
        }
        self.problem = iv.Problem(
            model,
            iv.Gaussian(np.zeros(n), cov=iv.covariance.exponential(np.arange(n), 1, 2)),
            iv.GaussianNoise(sd=0.1) if noise == "diagonal" else iv.GaussianNoise(cov=covariances[noise]()),
            derived={"total": lambda x: x.sum()},
        )
        self.y = forward(rng.standard_normal(n) / 2) + 0.1 * rng.standard_normal(m)

    def timed(self, function):
        def call(x):
            start = time.perf_counter()
            value = function(x)
            self.seconds += time.perf_counter() - start
            return value

        return call

    def retrieve(self):
        return iv.retrieve(self.problem, self.y)

    def row(self, name, call):
        call()
        best = np.inf, 0.0
        for _ in range(3):
            start, self.seconds = time.perf_counter(), 0.0
            call()
            best = min(best, (time.perf_counter() - start, self.seconds))
        share = f"{best[1] / best[0]:.0%}" if best[1] else ""
        return {"call": name, "problem": self.label, "seconds": f"{best[0]:.2g}", "in the model": share}


RETRIEVALS = [
    (1, 1),
    (10, 100_000),
    (10, 100_000, "banded", "vectorized"),
    (60, 120_000, "diagonal", "given Jacobian"),
    (50, 4000, "dense"),
    (50, 4000, "diagonal", "JAX"),
    (300, 1000),
    (1000, 3000, "diagonal", "given Jacobian"),
    (2000, 50),
    (2000, 50, "diagonal", "given Jacobian"),
]


def calls_on(case, folder):
    problem, result, path = case.problem, case.retrieve(), Path(folder, "result.nc")
    calls = {
        "`information`, with `sd`": lambda: iv.information(problem).sd,
        "`retrieve`, printed": lambda: str(case.retrieve()),
        "`infer`": lambda: iv.infer(problem, case.y, progress=False),
        "`error_budget`": lambda: iv.error_budget(result, "total").sd,
        "`block_kernel`": lambda: iv.block_kernel(result, grid=np.arange(len(result.x))).resolution,
        "`swap_prior`": lambda: iv.swap_prior(result, iv.Gaussian(np.zeros(len(result.x)), sd=2)).sd,
        "`linearity`": lambda: iv.linearity(result).ok,
        "`select_channels`, 10": lambda: iv.select_channels(problem, 10),
        "`save` and `load`": lambda: (iv.save(result, path), iv.load(path)),
        "`write_report`": lambda: iv.write_report(path.with_suffix(".html"), result),
    }
    return [case.row(name, call) for name, call in calls.items()]


def batch_calls(count, folder):
    """The calls on many soundings, in this process so that the model's time is seen."""
    case, rng, here = Case(4, 64, kind="vectorized"), np.random.default_rng(0), {"workers": 0, "progress": False}
    case.label += f", {count:,} soundings"
    problem, model = case.problem.replace(derived={}), case.problem.forward.function
    coords = {"time": pd.date_range("2025", periods=count, freq="min"), "channel": np.arange(64.0)}
    clean = model(problem.prior.mean + rng.standard_normal((count, 4)) / 2)
    ys = xr.DataArray(rng.normal(clean, 0.1), coords, attrs={"units": "V"})
    in_millivolts = problem.replace(noise=iv.GaussianNoise(sd=100, units="mV", channels=coords["channel"][::-1]))
    in_millivolts = in_millivolts.replace(forward=iv.Model(lambda x: 1e3 * model(x)[:, ::-1], vectorized=True))
    with_offset = iv.Problem(
        iv.Model(lambda x, offset: model(x) + offset[:, None], vectorized=True),
        {"x": problem.prior, "offset": iv.Gaussian(0, sd=0.1)},
        problem.noise,
    )
    covariances = np.eye(4) * np.linspace(0.5, 2, count)[:, None, None]
    many, finished = partial(iv.retrieve_many, ys=ys, **here), tempfile.mkdtemp(dir=folder)
    batch = many(problem, store=finished)
    calls = {
        "`retrieve_many`": lambda: many(problem),
        "in another order and other units": lambda: many(in_millivolts),
        "with a derived function": lambda: many(case.problem),
        "each with its own `prior_cov`": lambda: many(problem, prior_cov=covariances),
        "to a store": lambda: many(problem, store=tempfile.mkdtemp(dir=folder)),
        "from a finished store": lambda: many(problem, store=finished),
        "`shared`": lambda: many(with_offset, shared=["offset"]),
        "`linked`": lambda: many(with_offset, linked={"offset": iv.Markov("time", length="1h")}),
        "`infer_many`": lambda: iv.infer_many(problem, ys, **here),
        "`average` by the hour": lambda: iv.average(batch, "x", "hour"),
        "`write_report`": lambda: iv.write_report(Path(folder, "report.html"), batch),
    }
    return [case.row(name, call) for name, call in calls.items()]


def run():
    rows = []
    for arguments in RETRIEVALS:
        case = Case(*arguments)
        rows.append(case.row("`retrieve`, with `sd`", lambda case=case: case.retrieve().sd))
    with tempfile.TemporaryDirectory() as folder:
        rows += calls_on(Case(4, 64), folder) + calls_on(Case(100, 5000), folder)
        return rows + batch_calls(2_000, folder) + batch_calls(20_000, folder)


if __name__ == "__main__":
    show(run())
