"""The thresholds that decide what `infer` searches, which sampler it uses, when it stops and what it trusts.

Costs are J, twice a negative log density. The step control of a numerical method stays beside that method.
"""

import numpy as np

# The search for modes

#: Starts are screened this many at a time. They miss a basin that holds a tenth of the prior once in 30 times.
SCREENED = 32
#: The model counts as linear if one chord step takes every screened point to within this many sds of the mode.
LINEAR_WITHIN = 3.0
#: Screened points that need a descent get one each, up to `LEAST_JACOBIANS` over the calls of a Jacobian. That number
#: is kept within `LEAST_STARTS`.
LEAST_JACOBIANS, LEAST_STARTS = 256, (12, 64)
#: With K minima from N starts, the expected share of the prior in unseen basins is K (K + 1) / (N (N − 1)) (Boender and
#: Rinnooy Kan), or the share of the points whose minimum was found once (Good-Turing). One must fall below this.
UNSEEN_PRIOR = 0.002
#: Light minima may never end, so that rule is waived after this many starts, or this many evaluations.
MANY_STARTS, MANY_EVALUATIONS = 1024, 100_000
#: It is waived after `EASY_EVALUATIONS` if the minima are few, and `EASY_SHARE` of the prior leads to the heavy ones.
EASY_EVALUATIONS, EASY_SHARE = 4_000, 1 / 8
#: A basin as large as one that was found h times is missed with a chance of about 2⁻ʰ (Snyman and Fatti). Weighted by
#: the modes' masses, that must fall below this, which takes ten finds of a sole mode. It is never waived.
UNSEEN_POSTERIOR = 1e-3
#: The search gives up here, so that a cost with very narrow basins ends in minutes.
MOST_STARTS = 16_384
#: From this many minima, or this many starts, on the cost counts as rugged.
RUGGED_MINIMA, RUGGED_STARTS = 4, 128
#: Each start is then the best of this many points, since a point costs far less than a descent.
SCANNED_PER_START = 8
#: An amplitude is in a funnel where its variance, given the other unknowns, is `FUNNEL_VARIANCE` times that of the
#: posterior. Such a point is drawn from if it adds `FUNNEL_SHARE` to the posterior's variance.
FUNNEL_VARIANCE, FUNNEL_SHARE = 9.0, 0.01
#: Where a draw's log density is this much above what the known modes explain, there may be another mode.
SURPRISE = 1.5
#: A mode that turns up after the search makes sampling begin again if it holds this share of the mass, or a hundred
#: times as much of a variance.
NOTABLE_SHARE = 1e-4
#: The search is renewed at most this often, from at most this many points of the profiles each time.
MOST_SEARCHES, MOST_RESTARTS = 3, 16
#: The share of the budget that the search leaves for draws.
KEPT_FOR_DRAWS = 0.25
#: A minimum is left out if it has less than this share both of the mass and of every variance. It is so small because
#: Laplace's method can underrate a minimum's mass many times, and because light minima come in hundreds.
NEGLIGIBLE_SHARE = 1e-7
#: A minimum fits badly if its cost is this much above the lowest.
POOR_MINIMUM = 20.0
#: The most modes that get a retrieval of their own, and the least weight of one that is reported.
MOST_MODES, LIGHTEST_MODE = 64, 1e-6
#: From this many unknowns on, Broyden's update saves more Jacobians than it costs in steps.
COSTLY_JACOBIAN = 6

# The check of the tails

#: Up to this many unknowns each is profiled.
MOST_PROFILES = 12
#: With more, this many of the most nonlinear directions are, and this many of the unknowns with heavy tails.
PROFILED_DIRECTIONS, PROFILED_UNKNOWNS = 2, 4
#: A tail is heavy if the cost, four sds out, has risen by less than this share of the Gaussian's rise.
HEAVY_RISE = 0.7
#: Profiles start from this many modes at most, of those that hold this share of the mass.
PROFILED_MODES, PROFILED_SHARE = 3, 0.03
#: A profile ends where its part in the variance has fallen by this in the log, to a thousandth.
PROFILE_FALL = 7.0
#: An unknown is also held at this normal score of its prior, if it is `FAR_FACTOR` times its size and sd there.
FAR_SCORE, FAR_FACTOR = 3.0, 5.0
#: Laplace's method can overrate a tail several times. A sample that has less than this share of one has missed it,
#: unless it has this many effective draws there.
TAIL_SHARE, TAIL_ESS = 0.05, 10
#: A missed tail of this mass moves a 2.5% quantile visibly, and the sample is refused. A fainter one flags the sd.
MOST_UNSEEN_MASS = 0.005
#: A proposal is refitted if it misses this share of the variance of a normal score, which has no heavy tail to blame.
MOST_UNSEEN_VARIANCE = 0.15
#: A small sample lacks rare tails by chance. So those two limits are at least these numbers over its effective draws.
RARE_MASS, RARE_VARIANCE = 16, 60

# Importance sampling

#: The draws before the first look at a proposal, which are enough for a linear model.
FIRST_DRAWS = 128
#: The fewest draws that are accepted of a nonlinear model, and the most that one fit of a proposal takes.
LEAST_DRAWS, MOST_DRAWS = 512, 4096
#: A proposal is not blamed for what a sample of this size would lack.
TYPICAL_DRAWS = 1500
#: The share of its draws that each proposal in turn must make effective. It falls with the hope of a better one, but
#: not far: among very uneven weights, the few that tell of a missed region go unnoticed.
EFFECTIVE_SHARES = (0.5, 0.4, 0.3, 0.25, 0.2, 0.15, 0.12, 0.12, 0.12)
#: A map that takes several calls for each draw never needs more than this share.
COSTLY_SHARE = 0.2
#: Adaptation is given up unless its best share has grown by this much with each fit after the first.
LEAST_PROGRESS = 0.02
#: In over `MANY_UNKNOWNS` directions chains soon do better. There a fitted proposal must reach `LEAST_FITTED_SHARE`,
#: and if the directions are too many to fit, even the first must reach `LEAST_FIRST_SHARE`.
LEAST_FITTED_SHARE, LEAST_FIRST_SHARE = 0.08, 0.2
#: If the first proposal has less than this share, up to this many amplitudes with normal priors are solved for instead.
#: A mixture that grows far from the modes' Gaussians can miss a whole branch, as in a sum of exponentials.
POOR_FIRST, CHEAP_AMPLITUDES = 0.25, 4
#: Above this Pareto k the weights' mean cannot be estimated in practice (Vehtari and others). It raises false alarms
#: on nearly equal weights, so it counts only if the largest is `LARGE_WEIGHT` times the mean.
PARETO_K, LARGE_WEIGHT = 0.7, 20
#: The shares of the draws for the mixture that is fitted, and before any fit for the tails and for the whole prior.
FITTED_SHARE, TAILS_SHARE, PRIOR_SHARE = 0.8, 0.12, 0.08
#: A mixture is fitted in at most this many directions. One component then already takes 250 effective draws.
MOST_DIRECTIONS = 14
#: A direction is measured if the data shrink it below this share of the prior's sd.
MEASURED = 0.4
#: If chord steps reach the mode from `NEARLY_LINEAR` of the prior, the bounded map is tried on many unknowns. From
#: `SIMPLE_RIDGE` of it, they show that the ridge neither folds nor twists much, and the chord map is tried.
NEARLY_LINEAR, SIMPLE_RIDGE = 0.5, 0.7
#: A transport map whose iteration fails for more than this share of its draws may be blind to as much of the mass.
MOST_UNCONVERGED = 0.01

# Markov chains

#: With more unknowns than this, chains get a trial before the maps that take Jacobians.
MANY_UNKNOWNS = 8
#: They pass it if a move changes each coordinate by this share of its variance, where independent draws would by 2.
LEAST_JUMP = 0.9
#: The chains of `method="auto"`, many so that a vectorised model gets large batches, and of the other methods.
AUTO_CHAINS, CHAINS = 64, 16
#: With more unknowns than these, a full covariance, and then the surrogate, have too many numbers to learn.
MOST_FITTED, MOST_REGRESSED = 100, 400
#: The limit of R-hat for 16 chains (Vehtari and others). R-hat less one goes as the chains over the effective size, so
#: the limit grows in proportion for more chains.
RHAT = 1.01
#: More divergent trajectories than this share are a sign of a region that the chains cannot enter.
MOST_DIVERGED = 0.002
#: Plain chains refine the weight of each mode of this mass, within this many evaluations for each draw asked for.
REFINED_MODE, REFINING_EVALUATIONS = 0.01, 200

# States too large for dense algebra

#: The effective draws that are sought by default, and at most while a derived quantity is undecided.
LARGE_ESS, LARGE_MOST_ESS = 200, 1000
#: Fewer effective draws than this, when the budget ends, are not reliable. They give a mean to 0.18 sd.
LARGE_LEAST_ESS = 30
#: The cost is quadratic if the log of the true over the Gaussian density has a smaller rms, at this many draws. No mean
#: is then off by more than that many sds.
QUADRATIC, QUADRATIC_DRAWS = 0.03, 8
#: These chains are short and their step is rough, so the limits on R-hat and on divergences catch only gross faults.
LARGE_RHAT, LARGE_MOST_DIVERGED = 1.15, 0.05

# Every result

#: The effective draws that are sought, and the most calls of the model, unless the user says otherwise.
DEFAULT_ESS, DEFAULT_BUDGET = 1000, 1_000_000
#: While a verdict is open or an sd is imprecise, the sample grows by `GROWTH` at a time. It ends at `MOST_GROWTH` times
#: `ess`, or times `DECISIVE_ESS` if that is more, since fewer draws seldom decide a verdict.
GROWTH, MOST_GROWTH, DECISIVE_ESS = 1.25, 2.0, 400
#: An sd is imprecise if its relative error is this over √`ess`, which is twice that of as many normal draws.
IMPRECISE_SD = 1.5
#: An sd is flagged if its error is `FLAGGED_EXCESS` times that of as many normal draws, kept within `FLAGGED_SD_ERROR`.
FLAGGED_EXCESS, FLAGGED_SD_ERROR = 3.0, (0.05, 0.15)
#: A result is not reliable if the model fails in more than this share of the posterior's region.
MOST_FAILED = 0.05
#: How far the Gaussian answer may be off: its mean in its sds, the ratio of the sds, and the mass of its 95% interval.
LIMITS = np.array([0.25, 0.15, 0.03])[:, None]
