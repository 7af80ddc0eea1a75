"""From a retrieval to a `Posterior`: search for modes, choose a sampler, sample, and judge the Gaussian answer."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..arrays import Array
from ..display import counted, listed, percent
from ..errors import InputError, whole_number
from ..gaussian.from_solver import retrieval_of
from ..gaussian.retrieval import Retrieval
from ..model.protocol import BudgetExhausted
from ..problem.layout import Block
from ..problem.problem import Problem
from ..sampling.sample import Sample
from ..solver.objective import Objective
from ..solver.solve import Solution
from . import thresholds
from .acceptance import Acceptance
from .adaptive import importance_sample
from .causes import other_modes, shape_of_mode
from .chains import sample_by_chains, try_chains
from .checks import Checker
from .maps import MAPS, AmplitudeMap
from .marginal import Marginal
from .modes import retrieve_modes, weigh_modes
from .result import Posterior
from .run import SamplingRun
from .search.exploration import Exploration
from .target import Target
from .verdict import Verdict, poor_fit

METHODS = ("auto", "mcmc", "nuts")


def require_options(method: str, ess: float, max_calls: float | None, seed: int, problem: Problem) -> None:
    """Raise `InputError` unless these options of `infer` can be used."""
    if not (isinstance(method, str) and method in METHODS):
        raise InputError(f"`method` must be one of {listed([repr(name) for name in METHODS])}, but it is {method!r}.")
    has_gradients = problem.forward.backend == "jax" or problem.differentiate or problem.linear or problem.products
    if method == "nuts" and not has_gradients:
        raise InputError(
            'method="nuts" needs gradients. Give the Model a `jacobian` or backend="jax", or use method="mcmc".'
        )
    whole_number(ess, "ess", 1)
    whole_number(1 if max_calls is None else max_calls, "max_calls", 1)
    whole_number(seed, "seed")


def whole_seed(seed: int | np.random.Generator | None) -> int:
    """The seed itself, or one that is drawn from a generator or, for None, afresh."""
    if seed is None or isinstance(seed, np.random.Generator):
        return int(np.random.default_rng(seed).integers(2**63))
    return seed


def examine(
    objective: Objective,
    solution: Solution,
    *,
    method: str = "auto",
    ess: int = thresholds.DEFAULT_ESS,
    seed: int = 0,
    quick: bool = True,
) -> Posterior:
    """The posterior of one sounding, given its retrieval, with no warning and no progress bar. See `Examination`."""
    gaussian = retrieval_of(objective, solution)
    examination = Examination(objective, gaussian, ess=ess, seed=seed, quick=quick)
    return examination.conclude(examination.sample(method))


class Examination:
    """The steps of `examine`, apart, so that a run can be concluded wherever it was stopped.

    Args:
        objective: Of one sounding. If its evaluator is a `CallBudget`, the run plans within that.
        gaussian: Its retrieval.
        ess: The effective draws to reach.
        seed: Of all random numbers.
        quick: Whether to stop as soon as the Gaussian answer is shown to be adequate.
        thorough: Whether to search far harder than the evidence calls for, as suits a model that costs nothing.
        stored: The sample of an earlier run whose calls cannot be retraced. If it is sound, new draws are added to it.
        announce: Is told what the run is doing, in words.

    Attributes:
        stage: Those words.
    """

    def __init__(
        self,
        objective: Objective,
        gaussian: Retrieval,
        *,
        ess: int,
        seed: int,
        quick: bool,
        thorough: bool = False,
        stored: Sample | None = None,
        announce: Callable[[str], None] | None = None,
    ) -> None:
        self.objective, self.gaussian, self.stage, self._announce = objective, gaussian, "retrieving", announce
        self._max_calls = getattr(objective.evaluator, "max_calls", math.inf)
        seeds = np.random.SeedSequence(int(seed))
        with np.errstate(all="ignore"):
            self._checker, target = Checker(objective, gaussian.estimate), Target(objective, gaussian.estimate)
        rng = np.random.default_rng(seeds.spawn(1)[0])
        self.exploration = Exploration(target, rng, gaussian.estimate, self._max_calls, thorough)
        acceptance = Acceptance(
            self.exploration, self._checker, ess=int(ess), quick=quick, max_calls=self._max_calls, stored=stored
        )
        self._run = SamplingRun(self.exploration, acceptance, seeds, self._begin)
        self._modes = self.exploration.modes
        self._retrievals: list[Retrieval] = []

    @np.errstate(all="ignore")
    def sample(self, method: str, starts: Array | None = None) -> Sample:
        """Search for modes, also from `starts` in u, and sample. If that fails, the sample holds the reason."""
        exploration = self.exploration
        try:
            self._begin("searching for modes")
            target = exploration.target
            exploration.run(np.empty((0, target.size)) if starts is None else target.scores.to_v(starts))
            if exploration.improper:
                return self.cut_short(
                    "The posterior is improper: in some direction neither the data nor the prior confine it. "
                    "Give a prior or bounds."
                )
            if len(exploration.modes.costs):
                return self._sample_from_modes(method)
            if not exploration.doubts:
                return self.cut_short(f"The model failed at every start. {self.gaussian.reason}")
        except BudgetExhausted:
            pass
        return self.cut_short(
            f"The budget of {counted(int(self._max_calls), 'call')} ran out while {self.stage}. "
            "To go on, pass this result as `resume`, with a larger `max_calls`."
        )

    def cut_short(self, reason: str) -> Sample:
        """The best sample so far, marked as doubtful."""
        return replace(self._run.acceptance.best, doubts=(reason,))

    @np.errstate(all="ignore")
    def conclude(self, sample: Sample) -> Posterior:
        """Weigh the modes, judge the Gaussian answer, and put all together."""
        gaussian, exploration = self.gaussian, self.exploration
        table, checks = self._checker.values(sample), self._checker.check(sample)
        unseen = np.zeros_like(checks.sd_error)
        unseen[: len(gaussian.x)] = self._run.acceptance.unseen_sd(sample)[: len(gaussian.x)]
        checks = replace(checks, sd_error=np.hypot(checks.sd_error, unseen))
        sample = replace(sample, doubts=(*sample.doubts, *self._doubts()))
        modes, basins = weigh_modes(exploration.target, self._modes, self._retrievals, sample)
        causes = other_modes(gaussian, modes)
        own = [i for i, mode in enumerate(modes) if mode.retrieval is gaussian]
        if own and checks.failed.any() and not sample.doubts:
            working = Marginal(Block("all", table.shape[1:]), sample, table, basins)
            causes += shape_of_mode(self.objective, gaussian, working, checks, own[0])
        best = min((mode.retrieval for mode in modes), key=lambda each: each.cost, default=gaussian)
        unconverged = [] if gaussian.converged else [f"The retrieval did not converge. {gaussian.reason}"]
        obstacles = [*sample.doubts, *unconverged]
        return Posterior(
            sample,
            table,
            basins,
            gaussian=gaussian,
            verdict=Verdict(gaussian.layout, checks, obstacles, causes, not sample.doubts, poor_fit(best)),
            modes=modes,
            searched=exploration.search.describe(),
            calls=self.objective.calls,
            failed_share=self._run.failed_share,
        )

    def _sample_from_modes(self, method: str) -> Sample:
        """Try the transport maps in turn, and then Markov chains. A new mode begins that again."""
        exploration, modes = self.exploration, self.exploration.modes
        self._modes, self._retrievals = modes, retrieve_modes(exploration.target, self.gaussian, modes)
        if method != "auto":
            return sample_by_chains(self._run, method)
        # In many dimensions, chains that a surrogate can guide cost less than a map that takes Jacobians.
        on_trial = exploration.target.size > thresholds.MANY_UNKNOWNS
        # In a funnel the amplitudes' width changes too fast for any mixture, so the map that solves for them leads.
        for kind in sorted(MAPS, key=lambda kind: not (kind is AmplitudeMap and exploration.amplitudes_in_funnel)):
            if kind.takes_jacobians and on_trial and (sample := try_chains(self._run)) is not None:
                return sample
            on_trial &= not kind.takes_jacobians
            self._begin("sampling")
            mapping = kind.suited_to(exploration)
            if mapping is not None and (sample := importance_sample(self._run, mapping)) is not None:
                return sample
            if exploration.modes is not modes:
                return self._sample_from_modes(method)
        return sample_by_chains(self._run, method)

    def _begin(self, stage: str) -> None:
        self.stage = stage
        if self._announce:
            self._announce(stage)

    def _doubts(self) -> list[str]:
        """What speaks against any sample of this run."""
        doubts, share = list(self.exploration.doubts), self._run.failed_share
        if share > thresholds.MOST_FAILED:
            error = next(iter(self.objective.errors.values()), None)
            doubts.append(
                f"The model fails in about {percent(share)} of the posterior's region"
                f"{f' ({type(error).__name__}: {error})' if error else ''}. Those states count as impossible. "
                "If they are, say so with bounds on the prior; otherwise mend the model."
            )
        return doubts
