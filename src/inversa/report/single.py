"""The account of one result."""

from typing import Any

import numpy as np

from ..display import Table
from ..errors import InputError
from ..gaussian.information import Information
from ..gaussian.retrieval import POOR_FIT, Retrieval
from ..plot.choice import best_fit_of
from ..posterior.result import Posterior
from .lead import change, gaussian_card, leading_elements, most_changed, posterior_card
from .parts import Account, Section, Tone
from .pictures import content_pictures, fit_pictures, posterior_pictures, profile_pictures

Judgement = tuple[Tone, str, list[str]]


def single_account(result: Any, *, brief: bool = False, checked: bool = False) -> Account:
    """The account of an `Information`, a `Retrieval` or a `Posterior`.

    `brief` leaves out the pictures of a posterior that is Gaussian, which take over half the time and show nothing new.
    `checked` says that the page already has the verdict on a retrieval, from its batch.
    """
    if not isinstance(result, Information | Posterior):
        raise InputError(
            f"A report needs a result of `information`, `retrieve` or `infer`, but got a {type(result).__name__}. "
            "A study goes in `design`."
        )
    sampled = isinstance(result, Posterior)
    gaussian = result.gaussian if isinstance(result, Posterior) else result
    judgement = _judge_posterior(result) if isinstance(result, Posterior) else _judge_gaussian(result, checked)
    tone, headline, reasons = judgement
    summary, has_covariance = result.summary(), bool(gaussian.estimate.covariance.finite.all())
    sections, cards, told = [], [], {headline, *reasons}
    if isinstance(result, Posterior) and result.reliable:
        cards = [posterior_card(result, element) for element in leading_elements(gaussian)]
        verdict = result.verdict
        told.add(verdict.headline)
        if not verdict.ok:
            elements, causes = most_changed(result), [*verdict.obstacles, *verdict.causes]
            findings = [verdict[each.block.name] for each in elements if each.block.size == 1]
            told |= {*causes, *(reason for each in findings if each.failed for reason in each.reasons)}
            sections.append(Section("What it changes", [change(result, element) for element in elements]))
            sections.append(Section("Why", causes))
    elif tone != "bad" and has_covariance:
        cards = [gaussian_card(gaussian, element) for element in leading_elements(gaussian)]
    parts = [part for part in summary.parts if isinstance(part, Table) or part not in told]
    sections.append(Section("The numbers", [*parts, f"{summary.title}."]))
    if isinstance(result, Posterior) and len(result.weights) and not (brief and result.verdict.ok):
        sections.append(Section("The true posterior against the Gaussian answer", (), posterior_pictures(result)))
    if has_covariance:
        heading = "Maps" if any(block.axes for block in gaussian.layout) else "Profiles"
        sections.append(Section(heading, (), profile_pictures(result, gaussian)))
    if isinstance(gaussian, Retrieval) and np.isfinite(gaussian.cost):
        sections.append(Section("The fit", [best_fit_of(result).fit] * sampled, fit_pictures(result, gaussian)))
    if has_covariance and tone != "bad":
        pictures = content_pictures(gaussian)
        caveat = ["These describe the Gaussian answer."] if pictures and sampled and tone != "good" else []
        sections.append(Section("What the data tell", caveat, pictures))
    source = "The true posterior" if sampled else "The Gaussian answer" if isinstance(result, Retrieval) else ""
    return Account(tone, headline, reasons, cards, sections, source)


def _judge_posterior(result: Posterior) -> Judgement:
    verdict = result.verdict
    poor = [verdict.poor_fit] if verdict.poor_fit else []
    if not result.reliable:
        reasons = list(dict.fromkeys([*result.doubts, *poor, *verdict.reasons]))
        return "bad", "The posterior is NOT reliable, so there is no answer yet.", reasons
    reasons = verdict.reasons if verdict.ok else ["Quote the true posterior below, not optimal estimation's answer."]
    reasons = reasons + ([result.emulator.describe()] if result.emulator else [])
    if poor:
        return "caution", f"The fit is poor. {verdict.headline}", poor + reasons
    return "good" if verdict.ok else "caution", verdict.headline, reasons


def _judge_gaussian(result: Information, checked: bool) -> Judgement:
    if not isinstance(result, Retrieval):
        return "plain", "What the measurement would tell", ["These are the errors to expect. No data were used."]
    if not result.converged:
        return "bad", "The retrieval did NOT converge, so there is no answer yet.", [result.reason]
    if result.p_value < POOR_FIT:
        return "caution", "The retrieval converged, but the fit is poor.", [result.fit]
    caveat = "" if checked else " Its Gaussian answer has not been checked."
    return "plain", f"The retrieval converged.{caveat}", [result.fit]
