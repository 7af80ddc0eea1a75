"""Adaptive importance sampling through a transport map (population Monte Carlo)."""

import numpy as np

from ..arrays import Array
from ..model.protocol import BudgetExhausted
from ..sampling.fitting import points_per_component
from ..sampling.importance import Draws, PooledDraws, pareto_k
from ..sampling.mixture import Proposal, sobol_normals
from ..sampling.sample import Sample, normalised
from . import thresholds
from .maps import AffineMap, AmplitudeMap
from .proposals import first_proposal, fit_to_draws, fitted_directions, modes_mixture
from .run import SamplingRun


def importance_sample(run: SamplingRun, mapping: AffineMap) -> Sample | None:
    """Draw from ever better proposals until one is accepted. None if they stop improving, or a new mode turns up.

    The sample comes from the last proposal alone. The earlier draws shaped it, so with them in, the weights would look
    more even than they are.
    """
    exploration, pool, count, best = run.exploration, PooledDraws(), thresholds.FIRST_DRAWS, 0.0
    proposal = defensive = first = first_proposal(exploration, mapping)
    # Where each draw costs several calls, so does each refit.
    shares = np.minimum(thresholds.EFFECTIVE_SHARES, thresholds.COSTLY_SHARE if mapping.solved else 1)
    for number, needed in enumerate(shares):
        draws, sample = _attempt(run, mapping, proposal, needed, count, pool.draws if number else None)
        if number == 0 and (not mapping.solved or run.draws is None):
            run.failed_share = failed_share(run, draws)
            if exploration.search_from(draws):
                return None
        if sample is not None or not draws.ess:
            return sample
        pool.add(proposal, draws)
        if run.draws is None or pool.draws.ess > run.draws.ess:
            run.draws = pool.draws
        basis, share = fitted_directions(exploration, mapping), draws.ess / len(draws.w)
        best = max(best, share) if number > 1 else share
        unconverged = _unconverged_share(draws) > thresholds.MOST_UNCONVERGED
        if unconverged or best < _least_share(number, basis.shape[1]) or not mapping.adaptive:
            return None
        poor = share < thresholds.POOR_FIRST and not (number or mapping.solved)
        if poor and len(mapping.root) <= thresholds.MANY_UNKNOWNS and AmplitudeMap.is_cheap(exploration):
            return None
        modes = modes_mixture(exploration, mapping).marginal(basis)
        mixture = fit_to_draws(run.rng(), pool.draws, exploration.target.state(pool.draws.points), modes)
        # Each fit also joins the defensive mixture behind the next, so that a poor fit loses nothing that was found.
        proposal, defensive = defensive.plus(mixture, thresholds.FITTED_SHARE), first.plus(mixture, 0.4)
        least = max(6 * points_per_component(basis.shape[1]), thresholds.LEAST_DRAWS) << number // 2
        count = min(1 << (least - 1).bit_length(), thresholds.MOST_DRAWS)
    return None


def _least_share(fits: int, rank: int) -> float:
    """The effective share below which a proposal that has been fitted so often, in so many directions, is given up."""
    if rank <= thresholds.MANY_UNKNOWNS:
        return thresholds.LEAST_PROGRESS * (fits - 1)
    if rank == thresholds.MOST_DIRECTIONS:
        return thresholds.LEAST_FIRST_SHARE
    return thresholds.LEAST_FITTED_SHARE if fits else 0.0


def failed_share(run: SamplingRun, draws: Draws) -> float:
    """The share of the modes' Gaussians in which the model fails."""
    if not (failed := np.isnan(draws.log_density)).any():
        return 0.0
    expected = run.exploration.modes.log_envelope(draws.points) + draws.log_volume - draws.log_proposal
    return float(normalised(np.where(np.isneginf(draws.log_density), -np.inf, expected)) @ failed)


def _attempt(
    run: SamplingRun, mapping: AffineMap, proposal: Proposal, share: float, batch: int, earlier: Draws | None
) -> tuple[Draws, Sample | None]:
    """Draw until the sample is accepted, or until a `batch`, a power of two, shows that under `share` are effective."""
    acceptance, draws = run.acceptance, None
    least = thresholds.FIRST_DRAWS if run.exploration.search.linear else thresholds.LEAST_DRAWS
    wanted = min(batch, least)
    for uniforms, normals in sobol_normals(run.rng(), len(mapping.root), batch):
        block = proposal.draw(uniforms, normals)
        while len(block):
            more = _affordable_draws(mapping, proposal, block[:wanted])
            block, draws = block[len(more.w) :], more if draws is None else draws.joined(more)
            if not draws.ess:
                return draws, None
            sample, count, effective = _as_sample(mapping, draws), len(draws.w), _effective_share(draws, proposal)
            early = count < least
            sound = (
                not early
                and effective >= share
                and _unconverged_share(draws) <= thresholds.MOST_UNCONVERGED
                and not _heavy_tailed(sample, count, acceptance.ess)
                and not (earlier and _misses_earlier_draws(proposal, draws, earlier))
                and acceptance.reaches_tails(sample, faint=True)
            )
            sample = acceptance.with_stored(sample) if sound else sample
            if (shortfall := acceptance.review(sample, sound=sound)) <= 1:
                return draws, sample
            # Give up only at the end of a block, so that a run that asks for more draws retraces this one.
            if not (sound or len(block) or (early and effective > share / 4)):
                return draws, None
            missing = count * sample.ess / draws.ess * (1.01 * shortfall - 1)
            wanted = max(int(missing), 16) if sound else len(block) or count
    raise AssertionError("The Sobol sequence is endless.")


def _affordable_draws(mapping: AffineMap, proposal: Proposal, w: Array) -> Draws:
    """The draws at w, or at the first half of them and so on, if the budget allows no more."""
    try:
        return mapping.draws(w, proposal)
    except BudgetExhausted:
        if len(w) < 8:
            raise
        return _affordable_draws(mapping, proposal, w[: len(w) // 2])


def _as_sample(mapping: AffineMap, draws: Draws) -> Sample:
    """The draws that have a weight, in the coordinates u."""
    target, kept = mapping.target, draws.has_weight
    v = draws.points[kept]
    u = target.scores.to_u(v)
    log_proposal = None
    if not np.isnan(draws.log_density).any():
        log_proposal = (draws.log_proposal - draws.log_volume)[kept] + np.log(len(kept))
        log_proposal -= target.log_slope(v, u) if target.scores.mapped.any() else 0.0
    log_mass, error = draws.log_mass()
    weights = normalised(draws.log_weights[kept])
    return Sample(mapping.method, u, weights, draws.ess, None, log_proposal, log_mass, error)


def _effective_share(draws: Draws, proposal: Proposal) -> float:
    """The effective draws per draw, for the means or for the sds, whichever are fewer."""
    kept = draws.has_weight
    values = np.hstack([draws.points[kept], draws.w[kept] @ proposal.mixtures[0].basis])
    sample = Sample("", values, normalised(draws.log_weights[kept]), draws.ess)
    # Independent draws give a normal sd the relative error 1/√(2 ess). Allow for tails that double it.
    for_sds = 2 / max(sample.sd_error(values).max(), 1e-9) ** 2
    # A draw beyond a bound costs no call, and counts as a tenth.
    return min(draws.ess, for_sds) / (len(kept) - 0.9 * np.isneginf(draws.log_density).sum())


def _misses_earlier_draws(proposal: Proposal, draws: Draws, earlier: Draws) -> bool:
    """Whether earlier draws have found mass or variance where this proposal so seldom goes that its draws may lack it.

    Otherwise, of several proposals that all fall short, the first whose draws happened to hide it would be accepted.
    """
    weights = normalised(draws.log_weights)
    offsets = draws.points - (mean := weights @ draws.points)
    # A share of the mass counts as ten times that share of a variance.
    effects = 10 + (earlier.points - mean) ** 2 / (weights @ offsets**2)
    here = earlier._replace(log_proposal=proposal.log_density(earlier.w)).log_weights - draws.log_mass()[0]
    # The proposal seldom goes where one single draw would have a large effect.
    weight_of_one = np.exp(here)[:, None] / max(len(weights), thresholds.TYPICAL_DRAWS)
    seldom = weight_of_one * effects > thresholds.MOST_UNSEEN_VARIANCE
    return bool((normalised(earlier.log_weights) @ (effects * seldom)).max() > thresholds.MOST_UNSEEN_VARIANCE)


def _unconverged_share(draws: Draws) -> float:
    """The share of the standard normal for which the map's iteration did not converge."""
    return float(normalised(-np.vecdot(draws.w, draws.w) / 2 - draws.log_proposal) @ draws.unconverged)


def _heavy_tailed(sample: Sample, count: int, ess: int) -> bool:
    """Whether the largest weights hint at far larger ones, by the Pareto k of their tail."""
    uneven = sample.weights.max() * count > thresholds.LARGE_WEIGHT
    return sample.ess >= ess and uneven and pareto_k(sample.weights) > thresholds.PARETO_K
