"""The default method: climb from cheap samplers to general ones, and stop at the first that passes its checks."""

from dataclasses import replace
from functools import partial

import numpy as np

from ..arrays import Array
from .adaptation import Pool, adapt, anneal, evened
from .chains import CHAINS, run_chains
from .directions import Directions
from .frames import Frame, Inside, Sheet
from .importance import Attempt, Draws, attempt
from .mixture import Blend, resample
from .peak import Peak
from .proposals import around_modes, enclosing, gaussian_log_density, standard_mixture, stray_directions
from .run import Run
from .sample import Sample, normalised

# The Gaussians at the modes will do if this share of their draws is effective. A sheet must reach the second share.
_GOOD_SHARE, _SHEET_SHARE = 0.6, 0.3
# The share of the mass that may lie elsewhere than the Gaussians put it, if the model is not linear over the prior.
_MOST_DISTORTION = 0.1
# A mixture can be fitted in this many directions, and follows a thin sheet in this few.
_MOST_DIRECTIONS, _FEW_DIRECTIONS = 16, 5
# A direction is measured if the data shrink it below this share of the prior's sd.
_MEASURED = 0.4


def climb(run: Run) -> Sample:
    """A sample that has passed its checks. Only the budget ends the last rung."""
    frame, tried = _at_modes(run)
    if tried.sample is None:
        known = run.search.peaks
        run.search.run(thorough=True)
        if run.search.peaks != known:
            frame, tried = _at_modes(run)
    if tried.sample is not None:
        return tried.sample

    run.ledger.stage = "finding the nonlinear directions"
    pool, rng = Pool(tried), run.spawn()
    if len(pool.w) < 8:
        # Bounds or failures took nearly all the draws. The modes themselves are sure to have a density.
        w = frame.peak.standardise(np.array([peak.u for peak in run.search.peaks]))
        pool.add(tried.proposal, Draws.at(w, frame, tried.proposal))
    if not len(pool.w):
        return replace(run.best, doubts=("The model fails at every draw, however near to the mode.",))
    points = pool.w[rng.permutation(resample(rng, evened(pool.log_weights(), 64), _MOST_DIRECTIONS + 4))]
    directions = Directions(frame, run.search, points)
    directions.extend(_FEW_DIRECTIONS)
    few = directions.basis.shape[1] <= _FEW_DIRECTIONS
    if not few and (sample := _along_sheet(run)):
        return sample

    run.ledger.stage = "fitting a mixture to the posterior"
    directions.extend(_MOST_DIRECTIONS)
    basis = directions.basis[:, :_MOST_DIRECTIONS]
    warm = anneal(run, frame, pool, enclosing(run.search, basis, np.inf if few else 3.0))
    if sample := adapt(run, frame, pool, basis, tried.proposal.behind(warm, 0.7)) or (
        _along_sheet(run) if few else None
    ):
        return sample

    run.ledger.stage = "running Markov chains, which may take 100,000 calls or more"
    basis = directions.basis if directions.complete or frame.size > 4 * _MOST_DIRECTIONS else np.eye(frame.size)
    return run_chains(run, frame, pool.w, pool.log_target, evened(pool.log_weights(), CHAINS), basis)


def _at_modes(run: Run) -> tuple[Frame, Attempt]:
    """Importance sampling from the Gaussians at the modes, and the frame that suits them."""
    run.ledger.stage = "sampling around the modes"
    frame, peaks, strays = run.frame(), run.search.peaks, stray_directions(run.search)
    if len(peaks) == 1 and len(frame.edges()):
        frame = Inside(run.ledger, peaks[0])
    alarm = partial(_misleading, peaks, strays) if strays.size else None
    tried = attempt(run, frame, around_modes(run.search), _GOOD_SHARE, least=512 if strays.size else 0, alarm=alarm)
    draws = tried.draws
    if (failed := np.isnan(draws.log_target)).any():
        expected = gaussian_log_density(peaks, draws.u) + draws.log_volume - draws.log_proposal
        run.failed_share = float(normalised(np.where(np.isneginf(draws.log_target), -np.inf, expected)) @ failed)
    return frame, tried


def _misleading(peaks: list[Peak], strays: Array, draws: Draws) -> bool:
    """Whether draws hint at mass that the Gaussians hardly reach, which even weights would not reveal.

    One hint is a shape that is already distorted, as where a ridge begins to bend away. The other is a draw at which
    the posterior levels off, so high that it would matter if it went on to the prior's end along `strays`.
    """
    expected = gaussian_log_density(peaks, peaks[0].place(draws.w)) - draws.log_proposal
    expected = normalised(np.where(np.isfinite(draws.log_target), expected, -np.inf))
    if np.abs(normalised(draws.log_weights) - expected).sum() / 2 > _MOST_DISTORTION:
        return True
    reach = 1 / np.linalg.svd(strays.T @ peaks[0].root, compute_uv=False).min()
    across = draws.w - draws.w @ strays @ strays.T
    level = (np.vecdot(across, across) + peaks[0].cost) / 2
    height, gaussian_height = draws.log_target - draws.log_volume + level, gaussian_log_density(peaks, draws.u) + level
    levelled = (height > gaussian_height + 5) & (height > 0.4 * gaussian_height)
    return bool((levelled & (height + 3 * np.log(reach) > -3)).any())


def _along_sheet(run: Run) -> Sample | None:
    """Importance sampling in coordinates that follow the measured directions, if those have one solution.

    Where the sheet folds over, its other side would go unseen. The screening shows that it does not: there chord
    steps lead home from nearly everywhere.
    """
    search, peak = run.search, run.search.peaks[0]
    measured = int((peak.sds < _MEASURED).sum())
    if len(search.peaks) > 1 or search.arrived < 0.7 * search.probes or not 0 < measured < len(peak.sds):
        return None
    run.ledger.stage = "sampling along a curved sheet"
    tight = int((peak.sds < np.sqrt(_MEASURED * peak.sds[0])).sum())
    proposal = Blend([1.0], [standard_mixture(np.eye(len(peak.sds)))])
    for repeats in (1, 3):
        sheet = Sheet(run.ledger, peak, [measured] * repeats + [tight] * repeats)
        if sample := attempt(run, sheet, proposal, _SHEET_SHARE, least=512).sample:
            return sample
    return None
