"""The default method: climb from cheap samplers to general ones, and stop at the first that passes its checks."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from ..arrays import Array
from .adaptation import Pool, adapt, anneal, evened
from .chains import CHAINS, run_chains
from .directions import Directions
from .frames import Frame, Inside
from .importance import Attempt, Draws, attempt
from .mixture import log_sum, resample
from .peak import Peak
from .proposals import around_modes, enclosing, gaussian_log_density, stray_directions
from .run import Run
from .sample import Sample, normalised
from .scouts import Scouts

# The Gaussians at the modes will do if this share of their draws is effective.
_GOOD_SHARE = 0.6
# The share of the mass that may lie elsewhere than the Gaussians put it, and of a variance that voids may hide.
_MOST_DISTORTION, _MOST_VOID = 0.1, 0.15
# A mixture can be fitted in this many directions, and follows a curved ridge in this few.
_MOST_DIRECTIONS, _FEW_DIRECTIONS = 16, 5
_MANY_MODES = 12
# Where the log density is this much above what the known modes explain, there may be another.
_SURPRISE = 1.5


def climb(run: Run) -> Sample:
    """A sample that has passed its checks, or else has doubts. Only the budget ends the last rung."""
    frame, tried = _at_modes(run)
    known = run.search.peaks
    run.search.follow(_surprises(known, tried.draws))
    if tried.sample is None or run.search.peaks != known:
        run.search.run(thorough=True)
    if run.search.peaks != known:
        frame, tried = _at_modes(run)
    if tried.sample is not None:
        return tried.sample

    pool = Pool(tried)
    if len(pool.w) < 8:
        # Bounds or failures took nearly all the draws. The modes themselves are sure to have a density.
        w = frame.peak.standardise(np.array([peak.u for peak in run.search.peaks]))
        pool.add(tried.proposal, Draws.at(w, frame, tried.proposal))
    if not len(pool.w):
        return replace(run.best, doubts=("The model fails at every draw, however near to the mode.",))
    return _beyond_modes(run, frame, tried, pool)


def _at_modes(run: Run) -> tuple[Frame, Attempt]:
    """Importance sampling from the Gaussians at the modes, and the frame that suits them."""
    run.ledger.stage = "sampling around the modes"
    search, frame = run.search, run.frame()
    peaks, strays = search.peaks, stray_directions(search)
    if len(peaks) == 1 and len(frame.edges()):
        frame = Inside(run.ledger, peaks[0])
    # The less linear the model is over the prior, the more draws it takes to trust that nothing hides in the tails.
    bent = np.linalg.norm(peaks[0].standardise(search.landings), axis=1).max(initial=0) > 3
    least = 512 if strays.size else 256 if bent else 0
    tried = attempt(
        run, frame, around_modes(search), _GOOD_SHARE, least=least, alarm=partial(_misleading, peaks, strays)
    )
    draws = tried.draws
    if (failed := np.isnan(draws.log_target)).any():
        expected = gaussian_log_density(peaks, draws.u) + draws.log_volume - draws.log_proposal
        run.failed_share = float(normalised(np.where(np.isneginf(draws.log_target), -np.inf, expected)) @ failed)
    return frame, tried


def _surprises(peaks: list[Peak], draws: Draws) -> Array:
    """The draws at which the posterior is far higher than the modes' Gaussians, the heaviest first."""
    excess = draws.log_target - draws.log_volume - gaussian_log_density(peaks, draws.u)
    rows = np.flatnonzero((excess > _SURPRISE) & (draws.log_weights > np.median(draws.log_weights)))
    return draws.u[rows[np.argsort(-draws.log_weights[rows])]]


def _misleading(peaks: list[Peak], strays: Array, draws: Draws) -> bool:
    """Whether draws hint at mass that the Gaussians hardly reach, which even weights would not reveal.

    One hint is a distorted shape or a void, as where a ridge bends away. The other is a draw at which the posterior
    levels off, so high that it would matter if it went on to the prior's end along `strays`.
    """
    expected = gaussian_log_density(peaks, peaks[0].place(draws.w)) - draws.log_proposal
    expected = normalised(np.where(np.isfinite(draws.log_target), expected, -np.inf))
    weights = normalised(draws.log_weights)
    # A draw whose log weight falls short by d may be √(2 d) sds from where its mass has gone.
    shortfalls = np.nan_to_num(np.log(expected) - draws.log_weights + log_sum(draws.log_weights), posinf=0, neginf=0)
    if expected @ (2 * shortfalls * (shortfalls > 4)) > _MOST_VOID:
        return True
    if not strays.size:
        return False
    reach = 1 / np.linalg.svd(strays.T @ peaks[0].root, compute_uv=False).min()
    across = draws.w - draws.w @ strays @ strays.T
    level = (np.vecdot(across, across) + peaks[0].cost) / 2
    height, gaussian_height = draws.log_target - draws.log_volume + level, gaussian_log_density(peaks, draws.u) + level
    levelled = (height > gaussian_height + 5) & (height > 0.4 * gaussian_height) & (height + 3 * np.log(reach) > -3)
    return bool(levelled.any() or np.abs(weights - expected).sum() / 2 > _MOST_DISTORTION)


def _beyond_modes(run: Run, frame: Frame, tried: Attempt, pool: Pool) -> Sample:
    """The upper rungs: the sheets or a fitted mixture, whichever promises more, then the other, then chains."""
    run.ledger.stage = "finding the nonlinear directions"
    rng = run.spawn()

    def typical_points() -> Array:
        return pool.w[rng.permutation(resample(rng, evened(pool.log_weights(), 64), _MOST_DIRECTIONS))]

    directions = Directions(frame, run.search, typical_points())
    directions.extend(_FEW_DIRECTIONS)
    scouts = Scouts(run, directions.basis)
    many = directions.basis.shape[1] > _FEW_DIRECTIONS
    if (many or scouts.promising()) and (sample := scouts.sample):
        return sample
    directions.extend(_MOST_DIRECTIONS)
    basis = _to_fit(directions.basis)
    twisted = cache(partial(scouts.sample_twisted, basis))
    if many and scouts.few_measured and (sample := twisted()):
        return sample

    def by_mixture(basis: Array) -> Sample | None:
        sample = _fitted(run, frame, tried, pool, basis)
        return None if sample is None or scouts.refute(sample) else sample

    if sample := by_mixture(basis):
        return sample
    if directions.complete and basis.shape[1] < min(frame.size, _MOST_DIRECTIONS):
        # The draws have spread since the directions were found, and may show more, as beyond a kink in the model.
        directions.add(typical_points())
        wider = _to_fit(directions.basis)
        if wider.shape[1] > basis.shape[1] and (sample := by_mixture(wider)):
            return sample
    if sample := scouts.sample or twisted():
        return sample

    run.ledger.stage = "running Markov chains, which may take 100,000 calls or more"
    basis = directions.basis if directions.complete or frame.size > 4 * _MOST_DIRECTIONS else np.eye(frame.size)
    sample = run_chains(run, frame, pool.w, pool.log_target, evened(pool.log_weights(), CHAINS), basis)
    if scouts.refute(sample):
        return replace(sample, doubts=("The posterior has a thin, curved tail that the chains did not reach.",))
    return sample


def _to_fit(basis: Array) -> Array:
    """The directions to fit a mixture in. Where few are left out, those are seldom quite linear, and cost little."""
    size, rank = basis.shape
    return np.eye(size) if rank >= _FEW_DIRECTIONS and size <= _MOST_DIRECTIONS else basis[:, :_MOST_DIRECTIONS]


def _fitted(run: Run, frame: Frame, tried: Attempt, pool: Pool, basis: Array) -> Sample | None:
    """A sample from a mixture along `basis` that is shrunk from the prior, if one passes its checks."""
    run.ledger.stage = "fitting a mixture to the posterior"
    warm = anneal(run, frame, pool, enclosing(run.search, basis))
    # A fit has too few components for very many modes, so then their own Gaussians keep most of the draws.
    crowded = len(run.search.modes) > _MANY_MODES
    base = tried.proposal.behind(warm, 0.15 if crowded else 0.7)
    return adapt(run, frame, pool, basis, base, 0.35 if crowded else 0.75)
