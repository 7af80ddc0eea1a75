"""One retrieval

Milliseconds for the mode and its sds, on an absorption spectrum with a Gaussian prior: the best of repeated turns over
the same measurements, with a pause for BLAS threads to settle.
SciPy's `least_squares` gets the whitened residual and stands at the faster of its `lm` and `trf`
methods. lsqfit differentiates by its own arithmetic. Every answer is checked to be within 0.05 sd of SciPy's, and
pyOptimalEstimation's within 0.5 sd. The JAX rows are a second retrieval, with the first one's compile time apart.
"""

import time
import warnings
from functools import partial

import numpy as np
from scipy.optimize import least_squares

import inversa as iv
from benchmarks.workloads import absorption, fastest, show


def with_inversa(problem, y):
    result = iv.retrieve(problem, y)
    assert result.converged
    return result.x, result.sd


def with_scipy(work, given, method, y):
    def residual(x):
        return np.concatenate([(work.forward(x) - y) / work.noise_sd, (x - work.mean) / work.sd])

    def jacobian(x):
        return np.vstack([work.jacobian(x) / work.noise_sd, np.diag(1 / work.sd)])

    fit = least_squares(residual, work.mean, jac=jacobian if given else "2-point", method=method, x_scale=work.sd)
    return fit.x, np.sqrt(np.linalg.inv(fit.jac.T @ fit.jac).diagonal())


def with_lsqfit(work, y):
    import gvar
    import lsqfit

    data = gvar.gvar(y, np.full(len(y), work.noise_sd))
    fit = lsqfit.nonlinear_fit(data=data, prior=gvar.gvar(work.mean, work.sd), fcn=work.forward)
    return fit.pmean, fit.psdev


def with_pyoe(work, given, y):
    from pyOptimalEstimation import optimalEstimation

    names, channels = [f"x{i}" for i in range(len(work.mean))], [f"y{i}" for i in range(len(y))]
    fit = optimalEstimation(
        *(names, work.mean, np.diag(work.sd**2), channels, y, np.eye(len(y)) * work.noise_sd**2),
        lambda x: work.forward(np.asarray(x, float)),
        userJacobian=(lambda x, *_: work.jacobian(np.asarray(x, float))) if given else None,
        perturbation=1e-4,
        verbose=False,
    )
    with warnings.catch_warnings(action="ignore"):
        assert fit.doRetrieval()
    return fit.x_op.to_numpy(), fit.x_op_err.to_numpy()


def compare(n, m, derivatives, slow_peers=True):
    work, given, xp, compiling = absorption(n, m), derivatives != "differences", np, ""
    ys = work.measurements(20 if n < 10 else 3)
    if derivatives == "JAX":
        import jax.numpy as xp
    problem = work.problem(xp, given=derivatives == "given")
    if derivatives == "JAX":
        start = time.perf_counter()
        iv.retrieve(problem, ys[0])
        compiling = f"{time.perf_counter() - start:.2f}"

    fits = {"inversa": partial(with_inversa, problem)} | {k: partial(with_scipy, work, given, k) for k in ("lm", "trf")}
    times = fastest({name: lambda fit=fit: [fit(y) for y in ys] for name, fit in fits.items()})
    times = {name: 1e3 * seconds / len(ys) for name, seconds in times.items()}
    x, sd = fits["lm"](ys[0])
    slow = {"lsqfit": partial(with_lsqfit, work), "pyOE": partial(with_pyoe, work, given)}
    for name, fit in (fits | (slow if slow_peers and derivatives != "JAX" else {})).items():
        for _ in range(3 if n < 10 else 1):
            start = time.perf_counter()
            found, found_sd = fit(ys[0])
            if name in slow:
                times[name] = min(times.get(name, np.inf), 1e3 * (time.perf_counter() - start))
        assert (np.abs(found - x) < (0.5 if name == "pyOE" else 0.05) * sd).all() and np.allclose(
            found_sd, sd, rtol=0.02
        )
    scipy = min(times["lm"], times["trf"])
    return {
        "unknowns × channels": f"{n} × {m:,}",
        "derivatives": derivatives,
        "inversa": f"{times['inversa']:.3g}",
        "SciPy": f"{scipy:.3g}",
        "lsqfit": f"{times['lsqfit']:,.1f}" if "lsqfit" in times else "",
        "pyOptimalEstimation": f"{times['pyOE']:,.0f}" if "pyOE" in times else "",
        "times SciPy": f"{scipy / times['inversa']:.1f}",
        "compile, s": compiling,
    }


def run(slow_peers=True):
    kinds = "differences", "given", "JAX"
    return [compare(n, m, derivatives, slow_peers) for n, m in [(4, 64), (64, 2300)] for derivatives in kinds]


if __name__ == "__main__":
    show(run())
