"""Chooses the pictures that explain one result."""

from functools import partial

import numpy as np

from .. import plot
from ..gaussian.information import Information
from ..gaussian.retrieval import Retrieval
from ..plot.costs import CALLS, SECONDS
from ..plot.fields import Shown
from ..plot.posteriors import VERDICTS, notable
from ..plot.slices import affordable_calls
from ..plot.ticks import is_ordered
from ..posterior.result import Posterior
from ..problem.layout import Block
from .parts import SHORT, Picture

BUDGET = "The sd from each source. The parts add in quadrature."
KERNELS = "Narrow peaks mean fine resolution. A row sum near 1 means that the estimate comes from the data."
COLUMN_KERNEL = "At 1, a change at that level is seen in full. At 0, it is not seen."

_MOST_MARGINALS = 6
_MOST_IN_CORNER = 4
_MOST_OF_A_KIND = 4
# The analyses behind some pictures take time as the cube of this.
_MOST_UNKNOWNS = 2000


def posterior_pictures(result: Posterior) -> list[Picture]:
    """Marginals, those of derived quantities first, and a corner plot."""
    pictures = []
    for each in sorted(notable(result, _MOST_MARGINALS), key=lambda each: each.position < len(result.gaussian.x)):
        caption = f"The Gaussian answer is {VERDICTS[result.verdict.outcomes[each.position]]} here."
        pictures.append(Picture(each.name, caption, partial(plot.marginal, result, each.name)))
    if len(names := [each.name for each in notable(result, _MOST_IN_CORNER)]) > 1:
        caption = "Dots are draws from the posterior. The dashed ellipses hold 95% of the Gaussian answer."
        pictures.append(Picture("Pairs", caption, partial(plot.corner, result, names), grid=len(names)))
    return pictures


def profile_pictures(result: Information | Posterior, gaussian: Information) -> list[Picture]:
    """Fields as maps, and long vectors with their bands: also from the prior if the bands are too thin to see."""
    pictures = []
    for block in [block for block in gaussian.layout if block.size > SHORT][:_MOST_OF_A_KIND]:
        if block.axes:
            pictures += _field_pictures(result, block, retrieved=block.name in gaussian.problem.state)
            continue
        draw = partial(plot.profile, result, block.name)
        pictures.append(Picture(block.name, "Each band holds 95%.", draw))
        centre, sd = gaussian.prior_mean[block.span], gaussian.prior_sd[block.span]
        if block.name in gaussian.problem.state and np.ptp(centre) > 8 * np.median(sd):
            caption = "The same, measured from the prior's centre."
            pictures.append(Picture(f"{block.name} against its prior", caption, partial(draw, relative=True)))
    return pictures


def _field_pictures(result: Information | Posterior, block: Block, retrieved: bool) -> list[Picture]:
    averaged = " Other dimensions are averaged." * (len(block.axes) > 2)
    shown: list[tuple[Shown, str, str]] = [
        ("estimate", block.name, "The estimate."),
        ("sd", f"The sd of {block.name}", "That of single cells."),
        ("change", f"{block.name} against its prior", "What the data changed."),
        ("kernel", f"Kernel of {block.name}", "The diagonal of the averaging kernel: at 1 a cell comes from the data."),
    ]
    return [
        Picture(title, caption + averaged, partial(plot.field, result, block.name, show=show))
        for show, title, caption in shown[: 4 if retrieved else 2]
    ]


def fit_pictures(result: Information | Posterior, gaussian: Retrieval) -> list[Picture]:
    """The fit and its residuals, and the cost if the model is quick enough to map it."""
    pictures, wide, n = [], gaussian.channels.size > 100, len(gaussian.x)
    if gaussian.channels.size > 1:
        caption = (
            f"The measurement, and the model at the {'retrieved state' if result is gaussian else 'heaviest mode'}."
        )
        pictures.append(Picture("Fit", caption, partial(plot.fit, result), wide))
        caption = "Most should lie in the band, with no pattern."
        pictures.append(Picture("Residuals", caption, partial(plot.residuals, result), wide))
    calls = affordable_calls(gaussian, SECONDS) if n <= _MOST_UNKNOWNS and gaussian.route == "dense" else 0
    fewest, most = CALLS[2 if n == 2 else 1]
    if mapped := calls >= fewest and gaussian.problem.state_coordinates > 0:
        caption = "The posterior is high where the cost is low."
        caption += " The iterations are projected onto this line, so they need not lie on the curve." * (n > 2)
        pictures.append(Picture("Cost", caption, partial(plot.cost, result, calls=min(calls, most))))
    if not (mapped and gaussian.converged):
        pictures.append(Picture("Convergence", "The cost at each iteration.", partial(plot.convergence, result)))
    return pictures


def content_pictures(gaussian: Information) -> list[Picture]:
    """Error budgets, data against prior, and averaging kernels. There are none for a very large state."""
    state = gaussian.problem.state
    if state.size > _MOST_UNKNOWNS:
        return []
    determined = [block for block in gaussian.layout if np.isfinite(gaussian[block.name].sd).all()]
    derived = [block for block in determined if block.name not in state and block.size == 1]
    profiles = [block for block in determined if block.name in state and _is_profile(block)]
    scalars = [block for block in determined if block.name in state and block.size == 1]
    pictures = [
        Picture(f"Errors of {block.name}", BUDGET, partial(plot.error_budget, gaussian, block.name))
        for block in (derived[:2] + profiles or scalars)[:_MOST_OF_A_KIND]
    ]
    if state.size > 1:
        caption = "Each independent direction of the state is determined by the data, the prior, or both."
        pictures.append(Picture("Data against prior", caption, partial(plot.directions, gaussian)))
        caption = "How each estimate responds to the true state. Ideally it is 1 on the diagonal and 0 elsewhere."
        pictures.append(Picture("Averaging kernel", caption, partial(plot.kernel_matrix, gaussian)))
    for block in profiles[:_MOST_OF_A_KIND]:
        pictures.append(Picture(f"Kernels of {block.name}", KERNELS, partial(plot.kernels, gaussian, block.name)))
    for column in derived[:1]:
        slopes = gaussian.estimate.slopes_of(column)[0, :, 0]
        if any(np.count_nonzero(slopes[block.span]) > SHORT for block in profiles):
            draw = partial(plot.column_kernel, gaussian, column.name)
            pictures.append(Picture(f"Kernel of {column.name}", COLUMN_KERNEL, draw))
    return pictures


def _is_profile(block: Block) -> bool:
    return block.size > SHORT and is_ordered(block)
