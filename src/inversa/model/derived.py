"""Evaluates derived quantities, and their derivatives."""

import threading
from collections.abc import Callable

import numpy as np

from ..arrays import Array
from ..data import axis_of, numbers, quantity_units, text_of_units, units_of
from ..errors import InputError, UndefinedError
from ..limits import SMALL_STATE, require_memory
from ..linalg.linear_map import batches
from ..problem.binding import Binding, row_of, rows_of
from ..problem.layout import Block, Layout
from ..problem.problem import Problem
from ..progress import Progress
from .differences import inward, three_point

# A batch runs a compiled model in threads, but a derived quantity may be a plain function that reuses its arrays.
_IN_TURN = threading.RLock()
# Differencing a function of more unknowns than this would take many minutes.
_MOST_DIFFERENCED = 200_000


def derived_layout(problem: Problem, x: Array, inputs: dict[str, Array]) -> Layout:
    """The state's blocks followed by the derived quantities, whose shapes are learnt at one state x (N,)."""
    blocks = list(problem.state)
    with problem.float64(), np.errstate(all="ignore"):
        for name, binding in problem.derive.items():
            try:
                value = binding(x.copy(), row_of(inputs, 0))
            except Exception as error:
                raise UndefinedError(f"{binding.what} raised {type(error).__name__}: {error}") from error
            units = text_of_units(problem.derived[name].units) or quantity_units(value)
            shape = numbers(value, binding.what, units if quantity_units(value) else None).shape
            coords, dimension = axis_of(problem.derived[name].coords, f"`coords` of {name!r}")
            if len(shape) > 1 or (coords is not None and coords.shape != shape):
                raise InputError(
                    f"{binding.what} must be a scalar, or a vector as long as its coords, but has shape {shape}."
                )
            blocks.append(
                Block(name, shape, units, coords, dimension, coord_units=units_of(problem.derived[name].coords))
            )
    return Layout(blocks)


def derived_values(problem: Problem, layout: Layout, x: Array, inputs: dict[str, Array]) -> Array:
    """The derived quantities (k, d) at states x (k, N), side by side as in `layout`. NaN where one raises."""
    n = problem.state.size
    values = np.empty((len(x), layout.size - n))
    with problem.float64(), np.errstate(all="ignore"):
        for name, binding in problem.derive.items():
            span = slice(layout[name].start - n, layout[name].span.stop - n)
            if name in problem.sums:
                values[:, span] = binding(x, {}).reshape(len(x), -1)
                continue
            if problem.forward.backend == "jax":
                from .compiled import compiled_derived

                if (together := compiled_derived(problem, name, x, inputs)) is not None:
                    values[:, span] = together
                    continue
            with _IN_TURN:
                values[:, span] = _one_by_one(binding, layout[name], x.copy(), inputs)
    return values


def _one_by_one(binding: Binding, block: Block, x: Array, inputs: dict[str, Array]) -> Array:
    """A function at each state. It runs millions of times in a batch, so the loop does as little as it can."""
    values = np.empty((len(x), *block.shape))
    direct = binding.function if binding.plain and not inputs else None
    for i, state in enumerate(x):
        try:
            value = direct(state) if direct else binding(state, row_of(inputs, i) if inputs else inputs)
            is_quantity = not isinstance(value, float) and quantity_units(value)
            values[i] = numbers(value, block.name, block.units) if is_quantity else value
        except Exception:
            values[i] = np.nan
    return values.reshape(len(x), block.size)


def derived_slopes(
    problem: Problem, layout: Layout, z: Array, inputs: dict[str, Array], sd: Callable[[], Array]
) -> tuple[Array, Array]:
    """The derived quantities (k, d) at z (k, N), and their derivatives by x (k, N, d).

    `sd` gives the sds (k, N) of z, which only differences need.
    """
    x, n = problem.space.natural(z), problem.state.size
    centre = derived_values(problem, layout, x, inputs)
    require_memory(3 * z.size * centre.shape[1], f"{centre.shape[1]:,} derived quantities", "Ask for fewer at once.")
    exact = {name: _exact_slopes(problem, name, x, inputs) for name in problem.derive}
    if any(known is None for known in exact.values()):
        slopes = _differences(problem, layout, z, inputs, sd, centre)
    else:
        slopes = np.zeros((*z.shape, centre.shape[1]))
    for name, known in exact.items():
        if known is not None:
            slopes[:, : len(known), layout[name].start - n : layout[name].span.stop - n] = known
    return centre, slopes


def _exact_slopes(problem: Problem, name: str, x: Array, inputs: dict[str, Array]) -> Array | None:
    """The weights of a sum, or JAX's gradients at one large state. None for any other quantity."""
    if name in problem.sums:
        return problem.sums[name].jacobian.toarray().T
    if problem.forward.backend == "jax" and len(x) == 1 and x.size > SMALL_STATE:
        from .compiled_products import compiled_gradients

        return compiled_gradients(problem.derive[name], x[0], row_of(inputs, 0))
    return None


def _differences(
    problem: Problem, layout: Layout, z: Array, inputs: dict[str, Array], sd: Callable[[], Array], centre: Array
) -> Array:
    """Three-point differences over a small share of each sd.

    They follow the tangent of the map from z to x, so that fractions keep their sum and an angle does not jump.
    """
    space, (k, size), x = problem.space, z.shape, problem.space.natural(z)
    if size > _MOST_DIFFERENCED:
        raise UndefinedError(
            f"A derived function of {size:,} unknowns takes too long to difference. Give a weighted sum by its "
            'weights, as in derived={"total": weights}, or use backend="jax".'
        )
    spread = sd()
    steps = 3e-3 * np.fmin(np.where(spread > 0, spread, np.inf), np.maximum(space.scale, np.abs(z)))
    steps = np.where(space.logarithmic, steps.clip(1e-9, 0.1), steps + 1e-9 * np.abs(z))
    central = (z - steps >= space.lower) & (z + steps <= space.upper)
    far = np.where(central, steps, inward(z, 2 * steps, space.lower, space.upper))
    steps = (z + np.array([np.where(central, -far, far / 2), far])) - z

    slopes = np.empty((k, size, centre.shape[1]))
    with Progress("derived quantities", "unknowns", size, show=size > SMALL_STATE) as progress:
        for columns in batches(size, 16 * k * max(size, centre.shape[1])):
            count = columns.stop - columns.start
            tangents = space.change_in_state(z, np.tile(np.eye(count, size, columns.start), (k, 1, 1)))
            lengths = steps[:, :, columns, None]
            moved = (x[:, None] + lengths * tangents).reshape(-1, size)
            own = rows_of(inputs, np.tile(np.arange(k).repeat(count), 2)) if inputs else inputs
            values = derived_values(problem, layout, moved, own).reshape(2, k, count, -1)
            (a, b), (at_a, at_b) = lengths, (values - centre[:, None]) / lengths
            both = three_point(at_a, at_b, a, b)
            slopes[:, columns] = np.where(np.isnan(at_a), at_b, np.where(np.isnan(at_b), at_a, both))
            progress.update(columns.stop)
    return space.by_state(z, slopes)
