"""The prior of the linked unknowns: a Gauss-Markov chain with a node for each distinct time."""

from collections.abc import Mapping

import numpy as np
import scipy.linalg

from ..arrays import Array
from ..display import listed
from ..errors import InputError
from ..problem.layout import Block
from .links import Link, elapsed
from .partition import Group


class Chain:
    """Several series, such as those of different stations, lie end to end with no link between them.

    The first node of a series has the block's own prior, which is not counted here.

    Args:
        group: The linked unknowns.
        links: By block.
        times: By block, the time of each sounding.
        series: The number of each sounding's series.

    Attributes:
        node: The node of each sounding.
        sounding: The first sounding of each node.
        first: Which nodes begin a series.
        span_precision: (c, c) the prior's precision for the change over a whole series.
    """

    def __init__(self, group: Group, links: Mapping[str, Link], times: Mapping[str, Array], series: Array) -> None:
        clocks = {name: elapsed(values, f"`times` of the link of {name!r}") for name, values in times.items()}
        leading = next(iter(clocks.values()))[0]
        order = np.lexsort((leading, series))
        self._order = order if (np.diff(order) < 0).any() else None
        begins = np.r_[True, np.diff(series[order]) != 0]
        distinct = begins | np.r_[True, np.diff(leading[order]) > 0]
        self._starts = np.flatnonzero(distinct)
        self.node, self.sounding, self.first = np.empty_like(order), order[distinct], begins[distinct]
        self.node[order] = np.cumsum(distinct) - 1
        self.count, joined = len(self.sounding), ~self.first[1:]

        decay, weight, precisions, spans, walks = [], [], [], [], []
        for blocks, whitening, _, _ in group.factors:
            name = blocks[0].name
            link, (clock, dated) = links[name], clocks[name]
            if any(links[block.name] is not link for block in blocks):
                names = listed([repr(block.name) for block in blocks])
                raise InputError(f"{names} have one Joint prior, so give them all the same link object.")
            intervals = np.where(joined, np.diff(clock[self.sounding]), 1.0)
            if not ((intervals > 0).all() and np.array_equal(clock, clock[self.sounding][self.node])):
                raise InputError("The `times` of all links must put the soundings in one order.")
            whole = blocks[0] if len(blocks) == 1 else Block(name, (len(whitening.offset),))
            steps, size = link.steps(intervals, dated, whitening, whole), len(whitening.centre)
            decay += [steps.decay] * size
            weight += [steps.weight * joined] * size
            precisions.append(steps.precision)
            span = 1.0 if link.stationary else (1 / steps.weight[joined]).sum() / self.first.sum()
            spans.append(steps.precision / (span or np.inf))
            walks += [not link.stationary] * size
        self._decay, self._weight = np.stack(decay, axis=1), np.stack(weight, axis=1)
        self._precision, self.span_precision = scipy.linalg.block_diag(*precisions), scipy.linalg.block_diag(*spans)
        #: Which coordinates take their steps in the state itself, and not in its departure from the prior's mean.
        self.walks = np.array(walks)
        #: The links in words by block, and all the numbers that they come to.
        self.description = {name: type(link).__name__ for name, link in links.items()}
        self.numbers = self.node, self._decay, self._weight, self._precision

    def total(self, values: Array) -> Array:
        """The sum over each node's soundings."""
        ordered = values if self._order is None else values.take(self._order, axis=0)
        return ordered if self.count == len(values) else np.add.reduceat(ordered, self._starts)

    def stretches(self, seeds: Array, through: Array) -> Array:
        """Which soundings are joined to one of the `seeds` by an unbroken run of nodes with a sounding in `through`."""
        inside = self.total((seeds | through).astype(int)) > 0
        run = np.cumsum(self.first | ~inside | np.r_[True, ~inside[:-1]])
        return np.isin(run, run[self.node[seeds]])[self.node]

    def cost(self, u: Array, drift: Array | float) -> tuple[float, Array]:
        """The steps' part of J and the gradient of half of it, at u (nodes, c). `drift` is added to each step."""
        steps = np.diff(u, axis=0) + self._decay * u[:-1] + drift
        pull, gradient = (steps @ self._precision) * self._weight, np.zeros_like(u)
        gradient[1:] = pull
        gradient[:-1] -= (1 - self._decay) * pull
        return float(np.vdot(steps, pull)), gradient

    def precision(self) -> tuple[Array, Array]:
        """The steps' precision as its row sums and couplings, as `BlockTridiagonal` takes them."""
        kept, sums = 1 - self._decay, np.zeros((self.count, len(self._precision)))
        sums[1:] = self._weight * self._decay
        sums[:-1] -= kept * sums[1:].copy()
        return sums[..., None] * self._precision, (kept * self._weight)[..., None] * self._precision

    def log_constant(self) -> float:
        """c in: log density of the steps = c − cost / 2."""
        weights = self._weight[~self.first[1:]]
        return float(np.log(weights / (2 * np.pi)).sum() + len(weights) * np.linalg.slogdet(self._precision)[1]) / 2
