"""What a reader of one result sees first: the numbers to quote, and what the true posterior changes in them."""

import numpy as np

from ..display import after_number, listed, percent, plus_minus, rounded, span, times
from ..gaussian.information import Information
from ..plot.choice import Element, elements_of
from ..posterior.result import Posterior
from .parts import MOST_CARDS, SHORT, Card

_MOST_MODES = 3
_MOST_CHANGES = 3


def leading_elements(gaussian: Information) -> list[Element]:
    """The numbers to lead with: scalars before the elements of short vectors, and derived quantities before blocks."""
    short = [block.name for block in gaussian.layout if block.size <= SHORT]
    elements = elements_of(gaussian.layout, short) if short else []
    return sorted(elements, key=lambda each: (each.block.size > 1, each.position < len(gaussian.x)))[:MOST_CARDS]


def posterior_card(result: Posterior, element: Element) -> Card:
    """The mean and sd, the median and interval, or the modes."""
    marginal = result[element.block.name]
    if not np.isfinite(marginal.values[:, element.offset]).all():
        return _no_value(element)
    kind, values, remarks = marginal.quote(element.offset)
    if kind != "modes":
        what = "Mean ± sd" if kind == "mean" else "Median"
        return Card(element.name, values, element.block.units, f"{what}. 95% within {remarks[0]}")
    remark = f"{len(values)} modes{', the heaviest' * (len(values) > _MOST_MODES)} with their shares of the mass"
    return Card(element.name, values[:_MOST_MODES], element.block.units, remark, remarks)


def gaussian_card(result: Information, element: Element) -> Card:
    """The estimate and its sd, or for a lognormal block its interval."""
    found = result[element.block.name]
    x, sd, lower, upper = (np.ravel(each)[element.offset] for each in (found.x, found.sd, *found.interval()))
    if np.isnan(x):
        return _no_value(element)
    if np.isinf(sd):
        return Card(element.name, ["not determined"], None, "Neither the data nor the prior confine it")
    remark = f"95% within {span(lower, upper)}"
    if element.block.name in result.problem.state and not element.block.logarithmic:
        least, most = (end[element.offset] for end in result.problem.priors[element.block.name].bounds)
        remark += ", ignoring its bound" * bool(lower < least or upper > most)
    value = rounded(x, min(sd, x)) if element.block.logarithmic else plus_minus(x, sd)
    return Card(element.name, [value], element.block.units, remark)


def _no_value(element: Element) -> Card:
    return Card(element.name, ["no value"], None, "Its function fails, or is not finite, at some states")


def most_changed(result: Posterior) -> list[Element]:
    """The main quantity, and then the elements of other blocks in which the Gaussian answer is worst."""
    verdict, main = result.verdict, leading_elements(result.gaussian)[:1]
    severity = np.where(verdict.outcomes == "fail", np.nan_to_num(verdict.checks.severity), -1.0)
    others = []
    for block in result.layout:
        i = int(severity[block.span].argmax())
        if severity[block.start + i] >= 0 and block.start + i not in [each.position for each in main]:
            others.append(Element(block.elements[i], block, block.start + i))
    return (main + sorted(others, key=lambda each: -severity[each.position]))[:_MOST_CHANGES]


def change(result: Posterior, element: Element) -> str:
    """How the truth differs from the Gaussian answer in one element, in its units."""
    checks, i, block = result.verdict.checks, element.position, element.block
    (shift, ratio, held), centre, sd = checks.measures[:, i], checks.gaussian_mean[i], checks.gaussian_sd[i]
    name, units, outcome = element.name, after_number(block.units), result.verdict.outcomes[i]
    if not 0 < sd < np.inf:
        return f"For {name}, optimal estimation gives no usable sd."
    if block.logarithmic:
        x, lower, upper = np.exp(centre + sd * np.array([0, -1.96, 1.96]))
        local, width = f"{rounded(x, min(sd, 1) * x)}{units}, with 95% within {span(lower, upper)}", min(sd, 1) * x
        moved, average = np.ravel(result[block.name].quantile(0.5))[element.offset] - x, "median"
        spread = f"the true sd of its logarithm is {times(ratio)} as large"
    else:
        local, width, moved, average = f"{plus_minus(centre, sd)}{units}", sd, shift * sd, "mean"
        spread = f"the true sd is {rounded(ratio * sd, ratio * sd)}{units}, {times(ratio)} as large"
    if outcome == "pass":
        return f"For {name} nothing changes: optimal estimation's {local} is adequate."
    if not np.isfinite([moved, ratio, held]).all():
        return f"For {name}, optimal estimation gives {local}, which could not be checked."
    holds = f"The Gaussian's 95% interval holds {percent(held)} of the mass."
    if (quoted := result[block.name].quote(element.offset)).kind == "modes":
        modes = [f"{share} at {value}{units}" for value, share in zip(quoted.values, quoted.remarks, strict=True)]
        return f"For {name}, optimal estimation gives {local}. The truth has {listed(modes, _MOST_MODES)}. {holds}"
    offset = f"{rounded(abs(moved), width)}{units} {'higher' if moved > 0 else 'lower'}"
    return f"For {name}, optimal estimation gives {local}. The true {average} is {offset}, and {spread}. {holds}"
