"""The default method: climb from cheap samplers to general ones, and stop at the first that passes its checks."""

import numpy as np

from ..arrays import Array
from .adaptation import Pool, adapt, anneal, evened
from .chains import CHAINS, run_chains
from .frames import Frame, Sheet
from .importance import Attempt, Draws, attempt
from .mixture import Blend, resample
from .proposals import around_modes, enclosing, gaussian_log_density, standard_mixture, stray_directions
from .run import Run
from .sample import Sample, normalised

# The Gaussians at the modes will do if this share of their draws is effective.
_GOOD_SHARE = 0.6
# A mixture can be fitted in this many directions, and follows a thin sheet in this few.
_MOST_DIRECTIONS, _FEW_DIRECTIONS = 16, 5
# A direction is measured if the data shrink it below this share of the prior's sd.
_MEASURED = 0.4


def climb(run: Run) -> Sample:
    """A sample that has passed its checks. Only the budget ends the last rung."""
    tried = _at_modes(run)
    if tried.sample is None:
        known = run.search.peaks
        run.search.run(thorough=True)
        if run.search.peaks != known:
            tried = _at_modes(run)
    if tried.sample is not None:
        return tried.sample

    frame, pool = run.frame(), Pool(tried)
    run.ledger.stage = "learning the posterior's shape"
    basis, complete = _curved_directions(run, frame, pool)

    def from_mixture() -> Sample | None:
        run.ledger.stage = "fitting a mixture to the posterior"
        warm = anneal(run, frame, pool, enclosing(run.search, basis, np.inf if few else 3.0))
        return adapt(run, frame, pool, basis, tried.proposal.behind(warm, 0.7))

    few, rungs = basis.shape[1] <= _FEW_DIRECTIONS, [from_mixture, lambda: _along_sheet(run, basis)]
    for rung in rungs if few else reversed(rungs):
        if (sample := rung()) is not None:
            return sample

    run.ledger.stage = "running Markov chains, which may take 100,000 calls or more"
    basis = basis if complete or frame.size > 4 * _MOST_DIRECTIONS else np.eye(frame.size)
    return run_chains(run, frame, pool.w, pool.log_target, evened(pool.log_weights(), CHAINS), basis)


def _at_modes(run: Run) -> Attempt:
    """Importance sampling from the Gaussians at the modes."""
    run.ledger.stage = "sampling around the modes"
    frame, search = run.frame(), run.search
    strays = stray_directions(search)
    reach = 1 / max(np.linalg.svd(strays.T @ frame.peak.root, compute_uv=False).min(initial=1.0), 1e-12)

    def has_plateau(draws: Draws) -> bool:
        """Whether some draw lies far above the Gaussians, at a height that would matter if it went on to the prior's end."""
        across = draws.w - draws.w @ strays @ strays.T
        height = draws.log_target - frame.peak.log_mass + np.vecdot(across, across) / 2
        excess = draws.log_target - gaussian_log_density(search.peaks, draws.u) - frame.log_volume
        return bool(((excess > 5) & (height + 3 * np.log(reach) > -3)).any())

    suspect = bool(strays.size)
    tried = attempt(
        run, frame, around_modes(search), _GOOD_SHARE, 512 if suspect else 128, has_plateau if suspect else None
    )
    draws = tried.draws
    if np.isnan(draws.log_target).any():
        inside = ~np.isneginf(draws.log_target)
        weights = normalised(gaussian_log_density(search.peaks, draws.u[inside]) - draws.log_proposal[inside])
        run.failed_share = float(weights @ np.isnan(draws.log_target[inside]))
    return tried


def _curved_directions(run: Run, frame: Frame, pool: Pool) -> tuple[Array, bool]:
    """The directions (size, r) in which the posterior departs from the standard normal, and whether they are all.

    Gradients at a few points show them. Where a model is linear in most unknowns, few directions are left to learn.
    """
    if frame.size <= 3:
        return np.eye(frame.size), True
    space, search, rng = frame.ledger.objective.space, run.search, run.spawn()
    normals = space.displace(frame.peak.root).T
    here = space.working(frame.peak.u[None], frame.ledger.objective.data.offset)[0]
    near = np.minimum(here - space.lower, space.upper - here) < 3 * np.linalg.norm(normals, axis=1)
    rows = [frame.peak.standardise(peak.u) for peak in search.peaks] + list(_unit(normals[near]))
    rows += list(stray_directions(search).T)

    points = pool.w[rng.permutation(resample(rng, evened(pool.log_weights(), 64), _MOST_DIRECTIONS + 4))]
    for batch in np.split(points, len(points) // 4):
        basis = _leading(np.array(rows))
        departures = _unit(np.nan_to_num(frame.departures(batch), posinf=0, neginf=0), longest=10)
        rows += list(departures)
        if basis.size and np.linalg.norm(departures - departures @ basis @ basis.T, axis=1).max() < 0.3:
            break
    basis = _leading(np.array(rows))
    if not basis.size:
        basis = np.eye(frame.size)
    return basis[:, :_MOST_DIRECTIONS], basis.shape[1] < _MOST_DIRECTIONS


def _unit(rows: Array, longest: float = 0.0) -> Array:
    """Rows of length one or, with `longest`, shortened to that."""
    lengths = np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300
    return rows * (np.minimum(longest / lengths, 1) if longest else 1 / lengths)


def _leading(rows: Array) -> Array:
    """Orthonormal columns for the directions in which the rows are not small, the largest first."""
    _, values, vectors = np.linalg.svd(_unit(rows, longest=10), full_matrices=False)
    return vectors[values > 0.1].T


def _along_sheet(run: Run, basis: Array) -> Sample | None:
    """Importance sampling in coordinates that follow the measured directions, if those have one solution.

    Where the sheet folds over, its other side would go unseen. The screening shows that it does not: there chord
    steps lead home from nearly everywhere.
    """
    search, peak = run.search, run.search.peaks[0]
    measured = int((peak.sds < _MEASURED).sum())
    if len(search.peaks) > 1 or search.arrived < 0.7 * search.probes or not 0 < measured < len(peak.sds):
        return None
    run.ledger.stage = "sampling along a curved sheet"
    for steps in (1, 4):
        sheet = Sheet(run.ledger, peak, measured, steps)
        tried = attempt(run, sheet, Blend([1.0], [standard_mixture(np.eye(sheet.size))]), 0.25, least=512)
        if tried.sample is not None:
            return tried.sample
        promising = np.isfinite(tried.draws.log_weights).any() and tried.draws.sample(sheet).ess > 25
        if promising and (sample := adapt(run, sheet, Pool(tried), basis, tried.proposal)) is not None:
            return sample
    return None
