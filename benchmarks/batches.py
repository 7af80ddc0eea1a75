"""Many retrievals

Soundings per second for modes and sds on all cores, after compilation, on the absorption spectra of the first table.
Optimistix runs undamped Gauss-Newton with Cholesky under `jit(vmap)`, in whitened coordinates, at its best chunk size
and at the loosest tolerance that keeps it within 0.005 sd of the mode. The SciPy loop is `least_squares` with `lm`,
split over a warm pool with a process per core. Every answer is checked to be within 0.05 sd of the peer's. "Model
alone" is the rate that the model and its Jacobian would allow on those cores, at inversa's number of iterations.
"""

import os
from functools import partial

import loky
import numpy as np

import inversa as iv
from benchmarks.single import with_scipy
from benchmarks.workloads import absorption, fastest, show

CORES = loky.cpu_count()


def optimistix_solver(work, tolerance, chunk):
    import jax
    import jax.numpy as jnp
    import lineax
    import optimistix

    def residual(u, y):
        return jnp.concatenate([(work.forward(work.mean + work.sd * u, jnp) - y) / work.noise_sd, u])

    def solve(y):
        solver = optimistix.GaussNewton(tolerance, tolerance, linear_solver=lineax.Normal(lineax.Cholesky()))
        u = optimistix.least_squares(residual, solver, jnp.zeros(len(work.mean)), y, throw=False).value
        jacobian = jax.jacfwd(residual)(u, y)
        root = jax.scipy.linalg.solve_triangular(
            jnp.linalg.cholesky(jacobian.T @ jacobian), jnp.eye(len(u)), lower=True
        )
        return work.mean + work.sd * u, work.sd * jnp.linalg.norm(root, axis=0)

    compiled = jax.jit(lambda ys: jax.lax.map(solve, ys, batch_size=chunk))

    def run(ys):
        with jax.enable_x64(True):
            return [np.asarray(values) for values in compiled(ys)]

    return run


def tuned_optimistix(work, ys, chunks):
    exact, sd = optimistix_solver(work, 1e-6, chunks[0])(ys)
    for tolerance in 1.0, 0.1, 0.01, 1e-3:
        if (np.abs(optimistix_solver(work, tolerance, chunks[0])(ys)[0] - exact) < 0.005 * sd).all():
            break
    times = fastest({chunk: partial(optimistix_solver(work, tolerance, chunk), ys) for chunk in chunks}, 0)
    return optimistix_solver(work, tolerance, min(times, key=times.get))


def scipy_loop(work, ys):
    pool = loky.ProcessPoolExecutor(CORES, env={"OMP_NUM_THREADS": "1", "PYTHONPATH": os.getcwd()})

    def fit(part):
        return np.array([with_scipy(work, False, "lm", y) for y in part])

    return lambda ys: np.concatenate(list(pool.map(fit, np.array_split(ys, CORES)))).swapaxes(0, 1)


def linearisation_seconds(work, kind, count):
    """The time that one core takes for the model and its Jacobian at one state."""
    n, x = len(work.mean), np.tile(work.mean, (count, 1))
    if kind == "plain":
        return fastest({0: lambda: [work.forward(row) for row in x]}, 0.2)[0] * (n + 1) / count
    if kind == "vectorized":
        return (
            fastest({0: lambda: [work.forward(rows) for rows in np.array_split(x, count // 512 + 1)]}, 0.2)[0]
            * (n + 1)
            / count
        )
    import jax
    import jax.numpy as jnp

    def both(x):
        value, along = jax.linearize(lambda x: work.forward(x, jnp), x)
        return value.sum(), jax.vmap(along)(jnp.eye(n)).sum(axis=1)

    with jax.enable_x64(True):
        compiled = jax.jit(lambda x: jax.lax.map(both, x, batch_size=max(2**14 // n**3, 1)))
        return fastest({0: lambda: jax.block_until_ready(compiled(x))}, 0.2)[0] / count


def compare(kind, n, m, count, chunks=()):
    import jax.numpy as jnp

    work = absorption(n, m)
    ys = work.measurements(count)
    problem = work.problem(jnp) if kind == "JAX" else work.problem(vectorized=kind == "vectorized")
    peer = tuned_optimistix(work, ys, chunks) if chunks else scipy_loop(work, ys)
    times = fastest({"inversa": lambda: iv.retrieve_many(problem, ys, progress=False), "peer": lambda: peer(ys)})

    ours, (x, sd) = iv.retrieve_many(problem, ys, keep=["iterations"], progress=False), peer(ys)
    assert ours.converged.all() and (np.abs(ours.x - x) < 0.05 * sd).all() and np.allclose(ours.x_sd, sd, rtol=0.01)
    alone = linearisation_seconds(work, kind, count) * (float(ours.iterations.mean()) + 1) / CORES
    return {
        "model": kind,
        "unknowns × channels": f"{n} × {m:,}",
        "inversa": f"{count / times['inversa']:,.0f}",
        "peer": "Optimistix" if chunks else "SciPy loop",
        "its rate": f"{count / times['peer']:,.0f}",
        "ratio": f"{times['peer'] / times['inversa']:.1f}",
        "model alone": f"{1 / alone:,.0f}",
    }


CASES = [
    ("JAX", 4, 64, 2**17, (16, 64, 256)),
    ("JAX", 20, 300, 2**13, (1, 4, 16)),
    ("JAX", 64, 2300, 2**8, (1, 4)),
    ("vectorized", 4, 64, 2**17, (16, 64, 256)),
    ("plain", 4, 64, 2**12),
]


def run():
    return [compare(*case) for case in CASES]


if __name__ == "__main__":
    show(run())
