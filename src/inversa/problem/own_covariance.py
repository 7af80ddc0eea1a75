"""A problem with other prior covariances, for the soundings of a batch that each have their own."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ..arrays import Array
from ..data import Axis, Labelled, labelled
from ..errors import InputError
from ..linalg.cholesky import inverse_root
from ..linalg.roots import Root, root_of
from .arguments import Placing
from .chunk import span_of
from .priors import Gaussian, LogNormal
from .problem import Problem
from .roots import prior_covariance_root
from .space import WhitenedSpace
from .whitening import gaussian_whitening

# With more unknowns, solving soundings together saves little.
_MOST_STACKED = 100
# Soundings that are solved together share a scale for steps and rounding: the stated sd times a power of this.
_SCALE_STEP = 1000.0
# Their correlations are symmetric to rounding, and far from singular. The others go through all the checks of a prior.
_ROUNDING, _LEAST_PIVOT = 1e-7, 1e-4


def conformed_covariances(problem: Problem, given: Any, place: Placing) -> dict[str, Labelled]:
    """The argument `prior_cov` in the order and units of the blocks: by block, or under "" for the whole state."""
    state = problem.state
    if not isinstance(given, Mapping):
        if getattr(given, "name", None) == "cov" and state.logarithmic.any():
            raise InputError(
                "For a LogNormal block `prior_cov` is the covariance of log x, and a batch's `cov` is that of x. "
                "Divide its rows and columns by x, and rename it."
            )
        given = {next(iter(state.blocks)) if len(state.blocks) == 1 else "": given}
    found = {}
    for name, value in given.items():
        what = f"`prior_cov`[{name!r}]" if len(state.blocks) > 1 and name else "`prior_cov`"
        blocks = [state[name]] if name else list(state)
        for block in blocks:
            if not isinstance(problem.priors[block.name], Gaussian | LogNormal):
                raise InputError(f"{what} is for a Gaussian or LogNormal prior, and that of {block.name!r} is neither.")
        if name and not any(rows == state[name].span for _, rows, _ in problem.space.parts()):
            raise InputError(f"{name!r} is part of a Joint prior. Give `prior_cov` as one matrix for the whole state.")
        size, values = sum(block.size for block in blocks), labelled(value, what)
        shared = size > 1 and values.shape == (size, size)
        values = values if shared else place(values, 1)
        if size == 1 and values.own_shape in ((), (1,)):
            values = values.transposed([*range(len(values.axes)), *[Axis(1)] * (2 - len(values.own_shape))])
        if values.own_shape != (size, size):
            raise InputError(
                f"{what} has the shape {values.own_shape} for each sounding, where {size, size} is needed."
            )
        values = _ordered(values, [e for block in blocks for e in block.elements], blocks[0].coords if name else None)
        units = f"({blocks[0].units})**2" if name and blocks[0].units and not blocks[0].logarithmic else None
        if values.units is not None and (values.quantity or values.units != blocks[0].units):
            values = values.in_units(units or "1", difference=True) if units or values.quantity else values
        found[name] = values.floats()
    return found


def _ordered(values: Labelled, elements: list[str], coords: Array | None) -> Labelled:
    labels = values.own_axes[0].labels
    by_element = coords is None or (labels is not None and set(labels.tolist()) == set(elements))
    if by_element and labels is not None and labels.dtype.kind not in "OU":
        return values
    return values.square(Axis(len(elements), labels=np.array(elements) if by_element else coords))


def stacked_priors(problem: Problem, covariances: Mapping[str, Array]) -> Iterator[tuple[Problem, Array, Array]]:
    """Groups of soundings that can be solved together although their covariances (k, n, n) differ.

    Each is the problem to solve them with, their places, and their `Measurements.roots`. Some soundings may be in none.
    """
    stated, count = (problem.stated or problem).space.scale, len(next(iter(covariances.values())))
    if not problem.space.size == len(stated) <= _MOST_STACKED:
        return
    roots, powers = np.tile(problem.space.root.matrix, (count, 1, 1)), np.zeros((count, len(stated)))
    spans, regular = {name: span_of(problem, name) for name in covariances}, np.ones(count, bool)
    for name, span in spans.items():
        with np.errstate(all="ignore"):
            sd = np.sqrt(covariances[name].diagonal(0, 1, 2))
            correlation = covariances[name] / sd[:, None] / sd[..., None]
            cholesky = correlation @ inverse_root(np.nan_to_num(correlation)).mT
            regular &= (np.abs(correlation - correlation.mT) < _ROUNDING).all(axis=(1, 2))
            regular &= (cholesky.diagonal(0, 1, 2) > _LEAST_PIVOT).all(axis=1)
            roots[:, span, span] = sd[..., None] * cholesky
            powers[:, span] = np.round(np.log(sd / stated[span]) / np.log(_SCALE_STEP))
    for power in np.unique(powers[regular], axis=0):
        scale, places = stated * _SCALE_STEP**power, np.flatnonzero(regular & (powers == power).all(axis=1))
        diagonals = {name: np.diag(scale[span] ** 2) for name, span in spans.items()}
        yield with_covariances(problem, diagonals), places, roots[places]


def with_covariances(problem: Problem, covariances: Mapping[str, Array], *, own: bool = True) -> Problem:
    """A copy for solving, with these covariances in its space. It shares all else, and its `prior` is as stated.

    With `own`, they belong to some soundings of a batch, so nothing that holds them is worth compiling.
    """
    roots = {}
    for name, cov in covariances.items():
        what = f"`prior_cov`[{name!r}]" if name and len(problem.state.blocks) > 1 else "`prior_cov`"
        roots[name] = prior_covariance_root(cov, what, None, len(cov))
    return _with_roots(problem, roots, own)


def unstacked(problem: Problem, names: Iterable[str], root: Array) -> Problem:
    """The problem of one sounding with this of `Measurements.roots`, which came from covariances with these names."""
    roots = {}
    for name in names:
        own = root[(span := span_of(problem, name)), span]
        roots[name] = root_of(own if np.tril(own, -1).any() else own.diagonal())
    return _with_roots(problem, roots, True)


def _with_roots(problem: Problem, roots: Mapping[str, Root], own: bool) -> Problem:
    space, n = problem.space, problem.state.size
    whitenings = {rows.start: whitening for whitening, rows, _ in space.parts()}
    for name, root in roots.items():
        span = span_of(problem, name)
        whitenings = {start: each for start, each in whitenings.items() if not span.start <= start < span.stop}
        whitenings[span.start] = gaussian_whitening(space.offset[span], root, space.lower[span], space.upper[span])
    coordinates = sum(len(whitening.centre) for start, whitening in whitenings.items() if start < n)
    if not coordinates:
        raise InputError("`prior_cov` holds every unknown fixed, so there is nothing to retrieve.")
    other = copy.copy(problem)
    vars(other).update(
        space=WhitenedSpace([whitenings[start] for start in sorted(whitenings)], problem.unknowns.logarithmic),
        state_coordinates=coordinates,
        stated=(problem.stated or problem) if own else None,
        _likelihoods=problem._likelihoods,
    )
    return other
