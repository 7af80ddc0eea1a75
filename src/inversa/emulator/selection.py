"""The emulator of a model: whichever regression best predicted the latest calls before it saw them."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from ..linalg.threads import one_thread
from .gaussian_process import FEW_DIRECTIONS, MOST_DIRECTIONS, GaussianProcess, fit_gaussian_process
from .profile_model import ProfileModel, fit_profile_model
from .training_set import TrainingSet
from .warp import fit_warp, no_warp

# A kind of regression is given up when its errors have been this many times the other's, multiplied over the rounds.
# Each round leaves the second number of the earlier ones' say.
_HOPELESS, _MEMORY = 8.0, 0.6
# Errors below this, in noise sds, are as good as none.
_NO_ERROR = 0.02
# What a Gaussian process may take for noise, in noise sds, without a direction being suspected missing.
_UNEXPLAINED = 0.1
# Or the most length scales that it may have in a prior sd.
_RIPPLE = 8.0
# A call with this much slack fits poorly. It was foreseen if the error is less than this share of that.
_FAR, _FORESEEN = 5.0, 0.45
# An error is a surprise beyond this many times the expected one, plus so many noise sds.
_SURPRISE, _SLIP = 4.0, 0.7
# A feature is isolated if a usual call departs from linearity by less than this share as much.
_RARE = 0.05


@dataclass(frozen=True, eq=False)
class Emulator:
    """The model that is linear in the warped unknowns, plus a regression for what that leaves.

    Attributes:
        origin: (n, m) the transposed Jacobian at the origin.
        regression: For the residual.
    """

    origin: Array
    regression: GaussianProcess | ProfileModel

    @property
    def name(self) -> str:
        """The kind of regression, in words."""
        return "a Gaussian process" if isinstance(self.regression, GaussianProcess) else "a regression for profiles"

    @property
    def knows_its_errors(self) -> bool:
        """Whether its uncertainty shows where calls are lacking. A polynomial is merely least sure furthest out."""
        return isinstance(self.regression, GaussianProcess)

    def has_skill(self, known: TrainingSet, first: slice) -> bool:
        """Whether it would have foreseen the poor fit of most of the `first` calls from the others."""
        return _mostly_foreseen(self.regression.left_out[: first.stop], known.slack[: first.stop])

    def foresees(self, points: Array, values: Array, slack: Array) -> bool:
        """The same for fresh values."""
        return _mostly_foreseen(np.linalg.norm(self.predict(points) - values, axis=1), slack)

    def bends(self, known: TrainingSet) -> Array:
        """(k,) how far each value departs from the linear model at the origin."""
        return np.linalg.norm(known.values - known.points @ self.origin, axis=1)

    def isolated_features(self, known: TrainingSet, first: slice) -> Array:
        """At most one point (j, n): a departure from linearity that it cannot foresee, if most calls show none.

        That may be the skirt of a narrow feature, of any height. The `first` calls stand for the prior.
        """
        bends = self.bends(known)
        worst, usual = bends.argmax(), np.median(np.append(bends[first], 0))
        unforeseen = self.regression.left_out[worst] > max(_FORESEEN * bends[worst], _SLIP)
        return known.points[[worst] * bool(unforeseen and usual < min(_SLIP, _RARE * bends[worst]))]

    def is_surprised(self, points: Array, values: Array) -> bool:
        """Whether it misses any of these fresh values by far more than it expected to."""
        expected = self.regression.uncertainty(points) * np.linalg.norm(self.regression.error_root)
        return bool((np.linalg.norm(self.predict(points) - values, axis=1) > _SURPRISE * expected + _SLIP).any())

    def predict(self, points: Array) -> Array:
        """The values (k, m)."""
        return self.regression.warp(points) @ self.origin + self.regression.predict(points)

    def differentiate(self, points: Array) -> Array:
        """The transposed Jacobians (k, n, m)."""
        return self.regression.warp.slope(points)[..., None] * self.origin + self.regression.differentiate(points)


class Candidates:
    """Fits the kinds of regression to a growing set of calls, and keeps score."""

    def __init__(self, size: int) -> None:
        #: By how much the log of the profile model's errors exceeds that of the Gaussian process.
        self._score = 0.0 if size > FEW_DIRECTIONS else np.inf
        self._plain: GaussianProcess | None = None
        self._warped: GaussianProcess | None = None
        self._profile: ProfileModel | None = None
        self._rivals: list[Emulator] = []
        self._seen = 0

    def fit(self, known: TrainingSet) -> Emulator:
        """The best emulator for the calls, which begin with those of the last fit."""
        with one_thread(), np.errstate(all="ignore"):
            if len(self._rivals) == 2 and len(known.points) > self._seen:
                points, values, slack = (each[self._seen :] for each in known[:3])
                misses = (np.linalg.norm(rival.predict(points) - values, axis=1) for rival in self._rivals)
                process, profile = (_log_error(each, slack) for each in misses)
                self._score = _MEMORY * self._score + profile - process
            regressions: list[GaussianProcess | ProfileModel] = []
            if self._score > -np.log(_HOPELESS):
                regressions.append(self._fit_process(known))
            if self._score < np.log(_HOPELESS):
                # Its features presuppose the warp, however little that gains alone.
                self._profile = fit_profile_model(known, fit_warp(known, 0.0), self._profile)
                regressions.append(self._profile)
        self._rivals, self._seen = [Emulator(known.slopes[0], each) for each in regressions], len(known.points)
        return self._rivals[0 if self._score >= 0 else -1]

    def drop_profile_model(self) -> None:
        """Fit only the Gaussian process from now on."""
        self._score, self._rivals = np.inf, self._rivals[:1]

    def incomplete(self, known: TrainingSet, *, insist: bool) -> GaussianProcess | None:
        """The Gaussian process, if another Jacobian might show a direction that it lacks.

        The sign of that is a residual that it takes for noise or for ripples, cannot foresee, or has no direction for.
        With `insist`, no sign is needed.
        """
        emulator = self._rivals[0]
        process, size = emulator.regression, len(emulator.origin)
        if not isinstance(process, GaussianProcess) or size <= FEW_DIRECTIONS:
            return None
        # While its rival does better, it is worth that only if it seems to need few.
        most = min(size, MOST_DIRECTIONS if self._score >= 0 else FEW_DIRECTIONS // 2 + 1)
        bends = emulator.bends(known)
        unforeseen = (process.left_out > _FORESEEN * bends)[bends > _SLIP]
        ripples = np.linalg.norm(known.prior_root @ process.directions, 2) > _RIPPLE
        rough = process.unexplained > _UNEXPLAINED or (ripples and len(unforeseen))
        blind = len(unforeseen) and (not process.rank or unforeseen.mean() > 2 / 3)
        return process if process.basis.shape[1] < most and (insist or blind or rough) else None

    def _fit_process(self, known: TrainingSet) -> GaussianProcess:
        """With the warp or without, by the errors of leaving out one call at a time."""
        warp = fit_warp(known)
        self._plain = fit_gaussian_process(known, no_warp(len(warp.rates)), self._plain)
        if not warp.rates.any():
            return self._plain
        self._warped = fit_gaussian_process(known, warp, self._warped)
        return min(self._plain, self._warped, key=lambda process: _log_error(process.left_out, known.slack))


def _mostly_foreseen(misses: Array, slack: Array) -> bool:
    far = slack > _FAR
    return bool((misses > _FORESEEN * slack)[far].sum() <= far.sum() / 2)


def _log_error(misses: Array, slack: Array) -> float:
    """The mean log of some errors, in which the calls that fit the measurement count most."""
    return float(
        np.average(np.log(np.nan_to_num(misses, nan=1e100) + _NO_ERROR), weights=1 / (3 + slack.clip(max=1e6)))
    )
