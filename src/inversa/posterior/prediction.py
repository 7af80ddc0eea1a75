"""The posterior of the model's prediction."""

from dataclasses import replace

import numpy as np

from ..arrays import Array
from ..errors import UndefinedError
from ..gaussian.model_calls import outputs_at
from ..gaussian.retrieval import Retrieval
from ..model.cache import Evaluations
from ..sampling.sample import Sample, resample
from .checkpoint import RESULT_CAPACITY, Calls
from .marginal import Marginal

# Recorded predictions will do if their points have this many effective draws, or half of the sample's.
_ENOUGH = 200


def predicted(gaussian: Retrieval, sample: Sample, basins: Array, recorded: Calls, max_calls: int) -> Marginal:
    """From the recorded predictions if they cover enough of the sample, and else from new calls at some draws."""
    estimate, channels = gaussian.estimate, gaussian.channels
    x, table = estimate.space.state(sample.u, estimate.data.offset), Evaluations(16 * RESULT_CAPACITY)
    if len(recorded.states):
        table.add(recorded.states, {}, recorded.values)
    rows = np.flatnonzero(table.known(x, {}))
    if len(rows) and sample.part(rows).ess > min(_ENOUGH, sample.ess / 2):
        values = table.recall(x[rows], {}, lambda *_: (np.empty(0), {}))[0]
        return Marginal(channels, sample.part(rows), values, basins[rows])
    if not (len(x) and max_calls):
        raise UndefinedError("The run recorded too few predictions at its draws. Allow some calls with `max_calls`.")
    # In the order of the chains, evenly spaced picks could all fall on the same few of them.
    rng = np.random.default_rng(0)
    order = rng.permutation(len(x))
    rows, repeats = np.unique(order[resample(rng, sample.weights[order], max_calls)], return_counts=True)
    drawn = replace(sample.part(rows), weights=repeats / max_calls, ess=min(sample.ess, len(rows)))
    return Marginal(channels, drawn, outputs_at(estimate, drawn.u)[:, : channels.size], basins[rows])
