"""`retrieve_many` and `infer_many`."""

from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from typing import Any

import numpy as np
import xarray as xr

from ..arrays import Array
from ..errors import InputError
from ..gaussian.api import require_problem, solver_settings
from ..model.derived import derived_layout
from ..problem.chunk import prepare
from ..problem.layout import Layout
from ..problem.problem import Problem
from .job import Job
from .joint.coupling import coupling
from .joint.fit import JointFit
from .joint.job import JointJob
from .retrieval import RetrievalJob
from .run import RunOptions, run_batch
from .scheduler import spread
from .soundings import Soundings


def retrieve_many(
    problem: Problem,
    ys: Any,
    *,
    inputs: Mapping[str, Any] | None = None,
    start: Any = None,
    prior_mean: Any = None,
    prior_cov: Any = None,
    noise_sd: Any = None,
    shared: Iterable[str] = (),
    linked: Mapping[str, Any] | None = None,
    keep: Iterable[str] = (),
    store: str | PathLike[str] | None = None,
    client: Any = None,
    workers: int | None = None,
    progress: bool = True,
    timeout: float | None = None,
    recheck: int | None = None,
    max_iterations: int = 500,
    tolerance: float | None = None,
    damped: bool = True,
) -> xr.Dataset:
    """What `retrieve` gives, for each of many soundings.

    Args:
        problem: The model, prior and noise.
        ys: A row of channels for each sounding, with any leading dimensions: NumPy, pandas, xarray (read as it is
            needed, if it comes from a file), or the path of a netCDF file or Zarr store with one variable.
        inputs: Known values by name, each with a row per sounding. A scalar or a single row serves all.
        start: A flat state or a dict of blocks, for all soundings or for each. An earlier batch's result will do.
        prior_mean: The same for the mean of Gaussian blocks and the median of lognormal ones.
        prior_cov: Their covariance, which for a lognormal block is that of log x: a matrix over the whole state or a
            dict by block, for all soundings or for each.
        noise_sd: Replaces the noise's scale, and keeps its correlation: by sounding, by channel or by both.
        shared: Blocks or parameters that have one value for the whole batch. They are retrieved with it, their
            variables lack the soundings' dimensions, and their uncertainty is in every sounding's.
        linked: A `Markov` or a `RandomWalk` for each block or parameter that is correlated in time.
        keep: More variables, from `"cov"`, `"averaging_kernel"`, `"column_kernel"`, `"gain"`, `"error_budget"`,
            `"parameter_error"`, `"smoothing_error"`, `"jacobian"`, `"prediction"`, `"residual"`, `"rejected"`,
            `"at_bound"`, `"iterations"`, `"calls"` and `"last_state"`, which a sounding without an answer has too.
        store: A folder to write Zarr to as the run goes. The same call resumes from it, once the model has been
            seen to give the same answers, and tries again the soundings that failed.
        client: A `dask.distributed.Client` to run on.
        workers: Without a client, the cores to use; by default all. With 0 the model runs in the calling thread.
        progress: Whether a run that takes more than two seconds shows its progress on standard error.
        timeout: The most seconds for one sounding. One that takes longer is stopped, with the status `TIMED_OUT`.
        recheck: How many of a store's answers to check against the model, at one or two calls each. By default, all.
        max_iterations: As for `retrieve`.
        tolerance: As for `retrieve`.
        damped: As for `retrieve`.

    Returns:
        `<name>` and `<name>_sd` for each block and derived quantity, `converged`, `status`, `reason`, `cost`,
        `p_value`, `poor_fit` and `dofs`, along `sounding` or the leading dimensions of a labelled `ys`. A sounding that
        did not converge holds NaN, and there is one `ConvergenceWarning`. The attribute `summary` has the counts.
        With `shared` or `linked` the answer is the joint mode. There is then also the `log_evidence` of the whole
        batch, and the `<name>_mode_bias` of those blocks. If one is over half its sd, `biased` is true and there is a
        `ReliabilityWarning`: `infer_many` has no such bias.

    Raises:
        StoreMismatchError: If `store` holds anything but this run. It is left as it is.
        KeyboardInterrupt: On Ctrl-C. What is finished is in the store, or without one in its attribute `dataset`.
    """
    require_problem(problem)
    solver_settings(max_iterations, tolerance, damped)
    options = {"max_iterations": int(max_iterations), "tolerance": tolerance, "damped": bool(damped)}
    soundings = Soundings(problem, ys, inputs, start, prior_mean, noise_sd, prior_cov)
    problem = soundings.problem
    layout = layout_of(problem, soundings)
    if coupled := coupling(problem, soundings, shared, linked):
        job: Job = JointJob(JointFit(*coupled), layout, soundings.channels, keep, options)
    else:
        job = RetrievalJob(problem, layout, soundings.channels, keep, options)
    return run_batch(job, soundings, RunOptions(store, client, workers, progress, timeout, recheck))


def infer_many(
    problem: Problem,
    ys: Any,
    *,
    inputs: Mapping[str, Any] | None = None,
    start: Any = None,
    prior_mean: Any = None,
    prior_cov: Any = None,
    noise_sd: Any = None,
    shared: Iterable[str] = (),
    linked: Mapping[str, Any] | None = None,
    keep: Iterable[str] = (),
    store: str | PathLike[str] | None = None,
    client: Any = None,
    workers: int | None = None,
    progress: bool = True,
    timeout: float | None = None,
    recheck: int | None = None,
    method: str = "auto",
    ess: int = 1000,
    max_calls: int | None = None,
    seed: int | np.random.Generator | None = 0,
) -> xr.Dataset:
    """A verdict on the Gaussian answer, and the true mean and sd, for each of many soundings.

    The arguments are those of `retrieve_many` and `infer`. `max_calls` holds for each sounding. Sampling stops once the
    Gaussian answer is shown to be adequate, and goes on to `ess` draws only where it is not.

    With `shared` or `linked`, the verdict takes the posterior of those unknowns to have one peak, and to be described
    by its mean and covariance (expectation propagation). Where it finds another peak, the result is not `reliable`.

    Returns:
        The variables of `retrieve_many`, where `<name>`, `<name>_sd` and `cov` are now the posterior's moments. Also
        `<name>_median`, the ends `<name>_lower` and `<name>_upper` of the 95% interval, `gaussian_ok`,
        `<name>_gaussian_ok`, `reliable`, `ess`, `emulator_error`, `log_evidence`, `modes` (their number), `calls` and
        each sounding's own `seed`. One that is not reliable holds NaN, and there is one `ReliabilityWarning`. The
        attribute `shared_calls` counts the calls that served all soundings, and `expensive` is the choice made.
    """
    from ..posterior.examine import require_options, whole_seed
    from .inference import InferenceJob

    require_problem(problem)
    seed = whole_seed(seed)
    require_options(method, ess, max_calls, seed, problem)
    options = {"method": method, "ess": int(ess), "max_calls": max_calls and int(max_calls), "seed": int(seed)}
    soundings = Soundings(problem, ys, inputs, start, prior_mean, noise_sd, prior_cov)
    problem = soundings.problem
    layout = layout_of(problem, soundings)
    if coupled := coupling(problem, soundings, shared, linked):
        from .joint.inference import JointInferenceJob
        from .joint.verdict import JointVerdict

        if method != "auto" or max_calls:
            raise InputError("`method` and `max_calls` are for independent soundings, not with `shared` or `linked`.")
        job: Job = JointInferenceJob(JointVerdict(*coupled), layout, soundings.channels, keep, options)
    else:
        job = InferenceJob(problem, layout, soundings.channels, keep, options)
    return run_batch(job, soundings, RunOptions(store, client, workers, progress, timeout, recheck))


def layout_of(problem: Problem, soundings: Soundings) -> Layout:
    """The blocks and derived quantities. Their shapes are learnt at the first state where all have a value."""
    if not problem.derive:
        return problem.state
    errors = []
    for x, inputs in _trial_states(problem, soundings):
        try:
            return derived_layout(problem, x, inputs)
        except Exception as error:
            errors.append(error)
    if not soundings.count:
        return problem.state
    raise errors[0]


def _trial_states(problem: Problem, soundings: Soundings) -> Iterator[tuple[Array, dict[str, Array]]]:
    """The starts of soundings from all over the batch, and states near the prior's centre, each with its inputs."""
    space, rng = problem.space, np.random.default_rng(0)
    for row in spread(np.arange(soundings.count), 24).tolist():
        chunk = soundings.read(row, row + 1)
        _, data, starts, _ = prepare(problem, chunk)
        nearby = space.nearest_inside(space.centre + rng.standard_normal((1, space.size)))
        for x in (*space.state(starts, data.offset), *space.state(nearby)):
            yield x, chunk.named("inputs")
    yield space.state(space.centre[None])[0], {}
