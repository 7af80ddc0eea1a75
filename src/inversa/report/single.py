"""The account of one result."""

from functools import partial
from typing import Any

import numpy as np

from .. import plot
from ..display import Table, plus_minus, rounded
from ..errors import InputError, UndefinedError
from ..local.information import Information
from ..local.retrieval import POOR_FIT, Retrieval
from ..plot.choice import Element, elements_of
from ..plot.posteriors import notable
from ..plot.search import CALLS, SECONDS
from ..plot.slices import affordable_calls
from ..plot.style import is_ordered
from ..posterior.result import Posterior
from .parts import MOST_CARDS, Account, Card, Picture, Section, Tone
from .studies import error_pictures

_MOST_MARGINALS = 6
_MOST_IN_CORNER = 4
_MOST_PROFILES = 4
# A vector up to this long counts as so many separate numbers.
_SHORT = 4


def single_account(result: Any) -> Account:
    """The account of an `Information`, a `Retrieval` or a `Posterior`."""
    if not isinstance(result, Information | Posterior):
        raise InputError(
            f"A report needs a result of `information`, `retrieve` or `infer`, but got a {type(result).__name__}."
        )
    gaussian = result.gaussian if isinstance(result, Posterior) else result
    tone, headline, reasons = _judgement(result)
    summary, linearised = result.summary(), bool(np.isfinite(gaussian.estimate.axes.vectors).all())
    told = {headline, *reasons}
    parts = [part for part in summary.parts if isinstance(part, Table) or part not in told]
    sections = [Section("The numbers", [*parts, f"{summary.title}."])]
    if isinstance(result, Posterior) and len(result.weights):
        sections.append(Section("The true posterior against the Gaussian answer", (), _posterior_pictures(result)))
    if linearised:
        sections.append(Section("Profiles", (), _profile_pictures(result, gaussian)))
    if isinstance(gaussian, Retrieval) and np.isfinite(gaussian.cost):
        sections.append(
            Section("The fit", [gaussian.fit] if result is not gaussian else [], _fit_pictures(result, gaussian))
        )
    if linearised and tone != "bad":
        caveat = (
            ["These describe the Gaussian answer."] if isinstance(result, Posterior) and not result.verdict.ok else []
        )
        sections.append(
            Section(
                "What the data tell",
                caveat,
                _content_pictures(gaussian) + error_pictures(gaussian, _headliners(gaussian)),
            )
        )
    return Account(tone, headline, reasons, [] if tone == "bad" else _cards(result, gaussian), sections)


def _judgement(result: Information | Posterior) -> tuple[Tone, str, list[str]]:
    if isinstance(result, Posterior):
        verdict = result.verdict
        reasons = [*verdict.reasons, *([verdict.poor_fit] if verdict.poor_fit else [])]
        if not result.reliable:
            return (
                "bad",
                "The posterior is NOT reliable, so there is no answer yet.",
                list(dict.fromkeys([*result.doubts, *reasons])),
            )
        if not verdict.ok:
            return (
                "caution",
                verdict.headline,
                ["Quote the true posterior, given here, in place of optimal estimation's answer.", *reasons],
            )
        if verdict.poor_fit:
            return "caution", f"{verdict.headline} But the fit is poor.", reasons
        return "good", verdict.headline, reasons
    if not isinstance(result, Retrieval):
        return (
            "plain",
            "What the measurement would tell",
            ["These are the errors to expect near the state shown. No data were used."],
        )
    if not result.converged:
        return "bad", "The retrieval did NOT converge, so there is no answer yet.", [result.reason]
    if result.p_value < POOR_FIT:
        return "caution", "The retrieval converged, but the fit is poor.", [result.fit]
    return "plain", "The retrieval converged. Its Gaussian answer has not been checked.", [result.fit]


def _headliners(gaussian: Information) -> list[Element]:
    """The numbers to lead with: derived quantities before blocks, and scalars before the elements of short vectors."""
    short = [element for element in elements_of(gaussian.layout) if element.block.size <= _SHORT]
    return sorted(short, key=lambda e: (e.block.size > 1, e.position < len(gaussian.x)))[:MOST_CARDS]


def _cards(result: Information | Posterior, gaussian: Information) -> list[Card]:
    cards = []
    for name, block, position in _headliners(gaussian):
        i = position - block.start
        if isinstance(result, Posterior):
            _, value, within = result[block.name].described()[i]
        else:
            try:
                quantity = result[block.name]
            except UndefinedError:
                return []
            x, sd, low, high = (np.ravel(each)[i] for each in (quantity.x, quantity.sd, *quantity.interval()))
            value = rounded(x, sd) if block.logarithmic else plus_minus(x, sd)
            within = f"{rounded(low, sd)} to {rounded(high, sd)}"
            if np.isinf(sd):
                cards.append(Card(name, "not determined", None, "neither the data nor the prior confine it"))
                continue
        cards.append(Card(name, value, block.units, f"95% within {within}"))
    return cards


def _posterior_pictures(result: Posterior) -> list[Picture]:
    words = {
        "pass": "The Gaussian answer is adequate here.",
        "fail": "The Gaussian answer is NOT adequate here.",
        "undecided": "The Gaussian answer could not be checked here.",
    }
    pictures = [
        Picture(each.name, words[result.verdict.outcomes[each.position]], partial(plot.marginal, result, each.name))
        for each in notable(result, _MOST_MARGINALS)
    ]
    if len(names := [each.name for each in notable(result, _MOST_IN_CORNER)]) > 1:
        caption = "Dots are draws from the posterior. The dashed ellipses hold 95% of the Gaussian answer."
        pictures.append(Picture("Pairs", caption, partial(plot.corner, result, names), wide=True, grid=len(names)))
    return pictures


def _profile_pictures(result: Information | Posterior, gaussian: Information) -> list[Picture]:
    pictures = []
    for block in [block for block in gaussian.layout if block.size > _SHORT or is_ordered(block)][:_MOST_PROFILES]:
        pictures.append(Picture(block.name, "Each band holds 95%.", partial(plot.profile, result, block.name)))
        if block.start < len(gaussian.x) and _bands_are_thin(gaussian, block.span):
            caption = "The same, measured from the prior's centre."
            pictures.append(
                Picture(
                    f"{block.name} against its prior", caption, partial(plot.profile, result, block.name, relative=True)
                )
            )
    return pictures


def _bands_are_thin(gaussian: Information, span: slice) -> bool:
    """Whether the prior's centre varies along a block by far more than its sd."""
    return bool(np.ptp(gaussian.prior_mean[span]) > 8 * np.median(gaussian.prior_sd[span]))


def _fit_pictures(result: Information | Posterior, gaussian: Retrieval) -> list[Picture]:
    pictures, wide = [], gaussian.channels.size > 100
    if gaussian.channels.size > 1:
        pictures += [
            Picture("Fit", "The measurement, and the model at the retrieved state.", partial(plot.fit, result), wide),
            Picture(
                "Residuals", "About 95% should lie in the band, with no pattern.", partial(plot.residuals, result), wide
            ),
        ]
    calls, (fewest, most) = affordable_calls(gaussian, SECONDS), CALLS[2 if len(gaussian.x) == 2 else 1]
    if calls >= fewest and gaussian.estimate.problem.state_coordinates:
        caption = "The posterior is high where the cost is low. The solver's steps lead down to a mode."
        if len(gaussian.x) > 2:
            caption += " They are projected onto this line, so they need not lie on the curve."
        pictures.append(Picture("Cost", caption, partial(plot.cost, result, calls=min(calls, most))))
    elif gaussian.converged:
        pictures.append(Picture("Convergence", "The cost at each iteration.", partial(plot.convergence, result)))
    if not gaussian.converged:
        pictures.append(Picture("Convergence", "The cost at each iteration.", partial(plot.convergence, result)))
    return pictures


def _content_pictures(gaussian: Information) -> list[Picture]:
    if len(gaussian.x) == 1:
        return []
    caption = "The state has independent directions. Each is determined by the data, the prior, or both."
    pictures = [Picture("Data against prior", caption, partial(plot.directions, gaussian))]
    caption = (
        "How each estimate responds to the true state. A perfect measurement gives 1 on the diagonal and 0 elsewhere."
    )
    pictures.append(Picture("Averaging kernel", caption, partial(plot.kernel_matrix, gaussian)))
    caption = "Narrow peaks mean fine resolution. A row sum near 1 means that the estimate comes from the data."
    profiles = [block for block in gaussian.estimate.problem.state if block.size > _SHORT and is_ordered(block)]
    for block in profiles[:_MOST_PROFILES]:
        pictures.append(Picture(f"Kernels of {block.name}", caption, partial(plot.kernels, gaussian, block.name)))
    return pictures
