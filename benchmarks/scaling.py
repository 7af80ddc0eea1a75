"""Verdicts, and scaling on Dask

Soundings per second on 4 × 64 soundings: on this machine's cores, and on a local Dask cluster of one and of two workers
with one thread each. The scheduler and the client share the machine with the workers. Each figure is the better of two
calls, after one that warms the workers, and the results are checked to be the same in all three places.
"""

import time
from functools import partial

import numpy as np
from distributed import Client, LocalCluster

import inversa as iv
from benchmarks.workloads import absorption, show

WORK = absorption(4, 64)
CASES = {
    "infer_many, plain function": (iv.infer_many, WORK.problem(), 4_000),
    "infer_many, vectorized": (iv.infer_many, WORK.problem(vectorized=True), 40_000),
    "retrieve_many, plain function": (iv.retrieve_many, WORK.problem(), 15_000),
}


def timed(call, problem, count, **place):
    """The rate, and the result."""
    ys, seconds, run = WORK.measurements(count), [], partial(call, problem, progress=False, **place)
    run(ys[:20])
    for _ in range(2):
        began = time.perf_counter()
        batch = run(ys)
        seconds.append(time.perf_counter() - began)
    return count / min(seconds), batch


def run():
    found = {"local cores": {name: timed(*case) for name, case in CASES.items()}}
    for workers, label in ((1, "1 Dask worker"), (2, "2 Dask workers")):
        options = {"n_workers": workers, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with LocalCluster(**options) as cluster, Client(cluster) as client:
            found[label] = {name: timed(*case, client=client) for name, case in CASES.items()}

    rows = []
    for name in CASES:
        rates, (first, *others) = zip(*(place[name] for place in found.values()), strict=True)
        assert all((np.abs(other.x - first.x) < 1e-4 * first.x_sd).all() for other in others)
        rows.append(
            {"call": name}
            | {place: f"{rate:,.0f}" for place, rate in zip(found, rates, strict=True)}
            | {"2 over 1": f"{rates[2] / rates[1]:.2f}"}
            | {"median model calls": f"{first.calls.median().item():.0f}" if "calls" in first else ""}
        )
    return rows


if __name__ == "__main__":
    show(run())
