"""Many retrievals

How many times as fast as the peer modes and sds are found, on all cores and after compilation, on the families of the
first table. Optimistix runs undamped Gauss-Newton with Cholesky under `jit(vmap)`, in whitened coordinates, at its
best chunk size and at the loosest tolerance that keeps it within 0.005 sd of the mode. The SciPy loop is
`least_squares` with `lm`, split over a warm pool with a process per core. Every answer is checked to be within 0.05 sd
of the peer's.
"""

import os
from functools import cache, partial

import loky
import numpy as np

import inversa as iv
from benchmarks.single import with_scipy
from benchmarks.workloads import FAMILIES, fastest, show

CORES = loky.cpu_count()


def optimistix_solver(work, chunk):
    import jax
    import jax.numpy as jnp
    import lineax
    import optimistix

    def residual(u, y):
        return jnp.concatenate([(work.forward(work.mean + work.sd * u, jnp) - y) / work.noise_sd, u])

    def solve(tolerance, y):
        solver = optimistix.GaussNewton(tolerance, tolerance, linear_solver=lineax.Normal(lineax.Cholesky()))
        u = optimistix.least_squares(residual, solver, jnp.zeros(len(work.mean)), y, throw=False).value
        jacobian = jax.jacfwd(residual)(u, y)
        root = jax.scipy.linalg.solve_triangular(
            jnp.linalg.cholesky(jacobian.T @ jacobian), jnp.eye(len(u)), lower=True
        )
        return work.mean + work.sd * u, work.sd * jnp.linalg.norm(root, axis=0)

    compiled = jax.jit(lambda ys, tolerance: jax.lax.map(partial(solve, tolerance), ys, batch_size=chunk))

    def run(ys, tolerance):
        with jax.enable_x64(True):
            return [np.asarray(values) for values in compiled(ys, tolerance)]

    return run


def tuned_optimistix(work, ys, chunks):
    solvers = [optimistix_solver(work, chunk) for chunk in chunks]
    exact, sd = solvers[0](ys, 1e-6)
    for tolerance in 1.0, 0.3, 0.1, 0.03, 0.01, 1e-3:
        if (np.abs(solvers[0](ys, tolerance)[0] - exact) < 0.005 * sd).all():
            break
    times = fastest({solver: partial(solver, ys, tolerance) for solver in solvers}, 0, 0)
    return partial(min(times, key=times.get), tolerance=tolerance)


def scipy_loop(work):
    def fit(part):
        return np.array([with_scipy(work, False, "lm", y) for y in part])

    return lambda ys: np.concatenate(list(scipy_pool().map(fit, np.array_split(ys, CORES)))).swapaxes(0, 1)


@cache
def scipy_pool():
    return loky.ProcessPoolExecutor(CORES, env={"OMP_NUM_THREADS": "1", "PYTHONPATH": os.getcwd()})


def compare(work, count, kinds, chunks):
    """For each kind of model, inversa's soundings per second and the peer's."""
    import jax.numpy as jnp

    ys = work.measurements(count)
    problems = {
        kind: work.problem(jnp) if kind == "JAX" else work.problem(vectorized=kind == "vectorized") for kind in kinds
    }
    runs = {kind: partial(iv.retrieve_many, problem, ys, progress=False) for kind, problem in problems.items()}
    peer = partial(tuned_optimistix(work, ys, chunks) if chunks else scipy_loop(work), ys)
    x, sd = peer()
    for ours in (run() for run in runs.values()):
        assert ours.converged.all() and (np.abs(ours.x - x) < 0.05 * sd).all() and np.allclose(ours.x_sd, sd, rtol=0.01)
    times = fastest(runs | {"peer": peer}, 3)
    return {kind: (count / times[kind], count / times["peer"]) for kind in kinds}


def rows(n, m, count, kinds, chunks=()):
    rates = {name: compare(family(n, m), count, kinds, chunks) for name, family in FAMILIES.items()}
    for kind in kinds:
        ratios = {name: each[kind][0] / each[kind][1] for name, each in rates.items()}
        yield {
            "model": kind,
            "unknowns × channels": f"{n} × {m:,}",
            "peer": "Optimistix" if chunks else "SciPy loop",
            **{name: f"{ratio:.1f}" for name, ratio in ratios.items()},
            "worst": f"**{min(ratios.values()):.1f}**",
            "its soundings a second": f"{rates[min(ratios, key=ratios.get)][kind][0]:,.0f}",
        }


def run():
    import jax

    if jax.default_backend() != "cpu":
        return [*rows(4, 64, 2**19, ["JAX"], (2**12, 2**16)), *rows(28, 300, 2**14, ["JAX"], (2**8, 2**12))]
    return [
        *rows(4, 64, 2**16, ["JAX", "vectorized"], (16, 128)),
        *rows(28, 300, 2**10, ["JAX"], (1, 8)),
        *rows(4, 64, 2**10, ["plain"]),
    ]


if __name__ == "__main__":
    show(run())
