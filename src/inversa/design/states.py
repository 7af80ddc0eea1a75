"""The states that a design is averaged over."""

from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from ..arrays import Array
from ..display import counted
from ..errors import InputError, UndefinedError, whole_number
from ..limits import require_memory
from ..problem.problem import Problem

State = dict[str, Array]
Value = TypeVar("Value")

# What is kept for each state besides its elements, in float64 numbers.
_KEPT_PER_STATE = 500


def state_of(problem: Problem, at: Any, what: str) -> State:
    """A state by block. Of a dict of blocks, only what it gives."""
    blocks = problem.unknowns.split(problem.flatten(at, what))
    given = at if isinstance(at, Mapping) and at.keys() <= blocks.keys() else problem.state.blocks
    return {name: blocks[name] for name in given}


def part_of(state: State | None, problem: Problem) -> State | None:
    """The blocks and parameters of a state that a problem has, with the others at its prior's centre."""
    if state is None:
        return None
    centre = problem.unknowns.split(problem.space.state(problem.space.centre[None])[0])
    return {name: state.get(name, values) for name, values in centre.items()}


def draw_states(problem: Problem, draws: Any, seed: int) -> list[State]:
    """That many states from the prior, or the states that are given."""
    seed = whole_number(seed, "seed")
    if isinstance(draws, Integral) and int(draws) >= 0:
        if not draws:
            return []
        if not problem.space.proper:
            raise UndefinedError("An improper prior cannot be averaged over. Give `draws` a list of plausible states.")
        size = int(draws) * (_KEPT_PER_STATE + 3 * problem.unknowns.size)
        require_memory(size, f"An average over {int(draws):,} states", "Use fewer `draws`.")
        states = problem.space.state(problem.space.draw(np.random.default_rng(seed), int(draws)))
        return [problem.unknowns.split(x) for x in states]
    if np.isscalar(draws) or isinstance(draws, Mapping) or not hasattr(draws, "__len__"):
        raise InputError(f"`draws` must be a whole number from 0 up or a list of states, but it is {draws!r}.")
    rows = [row for _, row in draws.iterrows()] if hasattr(draws, "iterrows") else draws
    return [state_of(problem, row, f"`draws`[{i}]") for i, row in enumerate(rows)]


def at_each(states: list[State], evaluate: Callable[[State], Value]) -> tuple[list[Value], list[str]]:
    """The values at the states where the model works, and a note on the others. It must work at half of them."""
    values, errors = [], []
    for state in states:
        try:
            values.append(evaluate(state))
        except Exception as error:  # The user's model may raise anything, far out in the prior.
            errors.append(error)
    if not errors:
        return values, []
    failed = f"There is no linearisation at {len(errors)} of {counted(len(states), 'state')}"
    if len(errors) > len(values):
        raise UndefinedError(f"{failed}, so the average would mislead. Bound the prior. ({errors[0]})") from errors[0]
    return values, [f"{failed}, which the average leaves out. The first gave: {errors[0]}"]
