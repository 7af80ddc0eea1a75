"""Choosing channels

Seconds to choose 100 of 8,461 channels (an IASI spectrum) for 100 unknowns, from the problem to the chosen set, with
the Jacobian given. The Jacobian is that of a simulated sounder whose channels peak at different heights. The baseline
is the same greedy search, well tuned: it factors the precision again at each step and scores all candidates with one
matrix product. Its choice is checked to equal the greedy one. Efficiency is that of the exchanged set over the greedy
set.
"""

from functools import partial

import numpy as np
import scipy.linalg

import inversa as iv
from benchmarks.workloads import fastest, show

CHANNELS, LEVELS, CHOSEN = 8461, 100, 100
HEIGHT = np.linspace(0, 1, LEVELS)
PRIOR = iv.covariance.exponential(HEIGHT, 2.0, 0.1)
COLUMN = np.exp(-3 * HEIGHT)


def sounder():
    """Weighting functions with random peaks, widths and strengths."""
    peak, width, strength = np.random.default_rng(0).uniform([0, 0.02, 0.2], [1, 0.15, 1], (CHANNELS, 3)).T[..., None]
    shapes = np.exp(-(((HEIGHT - peak) / width) ** 2))
    return strength * shapes / shapes.sum(axis=1, keepdims=True)


def by_refactoring(jacobian, sd, correlations, target):
    """The greedy choice, with the posterior and the channels' unexplained noise computed afresh at each step."""
    root = np.linalg.cholesky(PRIOR)
    signals, column, chosen = jacobian / sd @ root, COLUMN @ root, []
    lags = np.pad([1, *correlations], (0, CHANNELS))
    for _ in range(CHOSEN):
        rows, measured, variance = signals, signals[chosen], 1.0
        if correlations and chosen:
            between = lags[np.abs(np.arange(CHANNELS) - np.array(chosen)[:, None])]
            unmix = np.linalg.inv(np.linalg.cholesky(between[:, chosen]))
            shared, measured = unmix @ between, unmix @ measured
            rows, variance = signals - shared.T @ measured, (1 - np.vecdot(shared, shared, axis=0)).clip(1e-14)
        inverse = scipy.linalg.lapack.dtrtri(scipy.linalg.cholesky(np.eye(LEVELS) + measured.T @ measured))[0]
        white = rows @ inverse
        power = np.vecdot(white, white)
        gains = (white @ (column @ inverse)) ** 2 / (variance + power) if target else power / variance
        gains[chosen] = -np.inf
        chosen.append(int(gains.argmax()))
    return chosen


def row(jacobian, correlations, target, sd=0.2):
    problem = iv.Problem(
        iv.Model(lambda x: jacobian @ x, jacobian=lambda x: jacobian),
        iv.Gaussian(np.zeros(LEVELS), cov=PRIOR),
        iv.GaussianNoise(cov=iv.covariance.Banded.stationary(np.full(CHANNELS, sd), correlations))
        if correlations
        else iv.GaussianNoise(sd=sd),
        derived={"column": lambda x: COLUMN @ x},
    )
    select = partial(iv.select_channels, problem, CHOSEN, target=target)
    contenders = {
        "greedy": partial(select, exchange=False),
        "with exchanges": select,
        "greedy by refactoring": partial(by_refactoring, jacobian, sd, correlations, target),
    }
    greedy, best, plain = (contender() for contender in contenders.values())
    assert greedy.index.tolist() == plain
    both = {name: iv.Scenario(problem, channels=found.index) for name, found in (("greedy", greedy), ("best", best))}
    gain = iv.compare_designs(both, target=target).table[f"{best.criterion}_efficiency"]["best"]
    seconds = fastest(contenders)
    return {
        "criterion": best.criterion,
        "noise": "banded" if correlations else "independent",
        **{name: round(value, 2) for name, value in seconds.items()},
        "greedy speed-up": round(seconds["greedy by refactoring"] / seconds["greedy"], 1),
        "efficiency": round(gain, 3),
    }


def run():
    jacobian = sounder()
    return [row(jacobian, lags, target) for lags in ([], [0.7, 0.25, 0.04]) for target in (None, "column")]


if __name__ == "__main__":
    show(run())
