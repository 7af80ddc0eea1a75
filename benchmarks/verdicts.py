"""What a verdict costs in a batch

`infer_many` beside `retrieve_many` on 100,000 nearly Gaussian soundings in memory, on one core. Times are the least CPU
seconds of three runs, after one that compiles. The search of the prior is included.
"""

import time

import jax.numpy as jnp
import numpy as np
from threadpoolctl import threadpool_limits

import inversa as iv
from benchmarks.workloads import absorption, show


def seconds(call, problem, ys):
    times = []
    for part in (ys[:1000], ys, ys, ys):
        began = time.process_time()
        with threadpool_limits(1):
            batch = call(problem, part, workers=0, progress=False)
        times.append(time.process_time() - began)
    return min(times[1:]), batch


def run(count=100_000):
    rows = []
    for unknowns, channels in ((4, 64), (8, 48)):
        work = absorption(unknowns, channels)
        ys = work.measurements(count)
        for name, problem in (("JAX", work.problem(jnp)), ("vectorized", work.problem(vectorized=True))):
            (retrieving, _), (checking, batch) = (
                seconds(call, problem, ys) for call in (iv.retrieve_many, iv.infer_many)
            )
            assert batch.reliable.all()
            rows.append(
                {
                    "size": f"{unknowns} × {channels}",
                    "model": name,
                    "`retrieve_many`": f"{retrieving:.2f}",
                    "`infer_many`": f"{checking:.2f}",
                    "ratio": f"{checking / retrieving:.1f}",
                    "adequate": f"{batch.gaussian_ok.mean().item():.1%}",
                    "mean calls": f"{np.mean(batch.calls.values):.0f}",
                }
            )
    return rows


if __name__ == "__main__":
    show(run())
