"""The account of a batch. Its size does not grow with the number of soundings."""

from functools import partial

import numpy as np
import xarray as xr
from scipy.special import bdtrc

from .. import plot
from ..display import Table, counted, rounded
from ..local.quantity import described
from ..local.retrieval import POOR_FIT
from ..local.status import Status
from ..plot.batches import SINGLY
from ..plot.soundings import NOT_GAUSSIAN, POOR, Batch
from ..posterior.causes import percent
from .parts import MOST_CARDS, Account, Card, Picture, Section, Tone

_MOST_PICTURES = 8
_MOST_LISTED = 100
# With fewer soundings than this, shares and histograms say little.
_MANY = 30


def batch_account(soundings: xr.Dataset) -> Account:
    """The account of a Dataset from `retrieve_many` or `infer_many`."""
    batch = Batch(soundings)
    good, total = int(batch.answered.sum()), batch.size
    if good == total:
        headline = f"All {total:,} soundings have an answer." if total > 1 else "The one sounding has an answer."
    else:
        headline = f"{good:,} of {counted(total, 'sounding')} {'has' if good == 1 else 'have'} an answer."
    tone, reasons = _judgement(batch)
    cards, table = _statistics(batch) if good else ([], None)
    sections = [Section("The numbers", [table] if table else [])]
    if good < total:
        sections.append(Section("Soundings without an answer", [_failures(batch)]))
    if good and total > 1:
        sections.append(Section(f"Along {batch.dims[0]}", (), _course_pictures(batch)))
    if total >= _MANY:
        sections.append(Section("Quality", (), _quality_pictures(batch)))
    if total <= _MOST_LISTED:
        sections.append(Section("Each sounding", [_listing(batch)]))
    return Account(tone, headline, reasons, cards, sections)


def _judgement(batch: Batch) -> tuple[Tone, list[str]]:
    good = int(batch.answered.sum())
    counts = {name: int(chosen.sum()) for name, chosen in batch.troubles.items()}
    if not good:
        return "bad", ["The table below says why."]
    reasons, troubled = [], good < batch.size
    if troubled:
        share = percent(1 - good / batch.size)
        reasons.append(
            f"The other {batch.size - good:,} ({share}) are left out of the numbers and plots. The reasons are below."
        )
    if batch.sampled:
        inadequate = counts[NOT_GAUSSIAN]
        troubled |= inadequate > 0
        reasons.append(
            f"The Gaussian answer was not shown to be adequate for {inadequate:,} of those with an answer "
            f"({percent(inadequate / good)}). The numbers here are those of the true posterior."
            if inadequate
            else "The Gaussian answer is adequate for every sounding that has an answer."
        )
    else:
        reasons.append("These are local Gaussian answers, which have not been checked against the true posterior.")
    if tested := int(np.isfinite(batch.flat("p_value")[batch.answered]).sum()):
        poor = counts[POOR]
        # Some fits are poor by chance. This is the chance of at least so many.
        excess = poor > 0 and bdtrc(poor - 1, tested, POOR_FIT) < 0.01 and poor > 1.5 * POOR_FIT * tested
        troubled |= bool(excess)
        meaning = (
            "That is too many: check the model, the noise and the prior." if excess else "That is no cause for concern."
        )
        reasons.append(
            f"The fit is poor for {poor:,} of {tested:,}, where chance alone gives {POOR_FIT:.0%}. {meaning}"
            if poor
            else "No fit is poor."
        )
    return "caution" if troubled else "good" if batch.sampled else "plain", reasons


def _statistics(batch: Batch) -> tuple[list[Card], Table]:
    """How each element's estimates are spread over the soundings that have an answer."""
    cards, rows = [], []
    for block in batch.quantities:
        x, sd = (batch.values(name)[batch.answered] for name in (block.name, f"{block.name}_sd"))
        for name, column, errors in zip(block.elements, x.T, sd.T, strict=True):
            if not (known := ~np.isnan(column)).any():
                continue
            low, middle, high = np.quantile(column[known], [0.05, 0.5, 0.95])
            error = float(np.quantile(errors[known], 0.5, method="lower"))
            value, spread = rounded(middle, error), f"{rounded(low, error)} to {rounded(high, error)}"
            rows.append([name, value, spread, rounded(error, error), block.units or ""])
            if block.size == 1:
                cards.append(
                    Card(
                        f"{name}, median",
                        value,
                        block.units,
                        f"90% of soundings within {spread}; typical sd {rounded(error, error)}",
                    )
                )
    return cards[-MOST_CARDS:], Table(["", "median", "90% of soundings within", "typical sd", "units"], rows)


def _failures(batch: Batch) -> Table:
    status, rows = batch.flat("status"), []
    for code in np.unique(status[~batch.answered]):
        members = np.flatnonzero(~batch.answered & (status == code))
        kind = Status(int(code))
        name, why = kind.name.lower().replace("_", " "), kind.explanation
        if kind is Status.CONVERGED:
            name, why = "not reliable", "The sampled posterior did not pass its own checks."
        first = [batch.name_of(i) for i in members[:3]]
        rows.append(
            [
                name,
                f"{len(members):,}",
                batch.reason_of(members[0]) or why,
                ", ".join(first) + ", …" * (len(members) > 3),
            ]
        )
    return Table(["status", "count", "reason for the first", "which"], rows)


def _listing(batch: Batch) -> Table:
    scalars = [block for block in batch.quantities if block.size == 1][-MOST_CARDS:]
    columns = [
        np.where(batch.answered, described(block, batch.flat(block.name), batch.flat(f"{block.name}_sd")), "")
        for block in scalars
    ]
    remarks = [", ".join(name for name, chosen in batch.troubles.items() if chosen[i]) for i in range(batch.size)]
    names = [batch.name_of(i) for i in range(batch.size)]
    header = [", ".join(batch.dims), *(f"{b.name} ({b.units})" if b.units else b.name for b in scalars), "remark"]
    return Table(header, list(zip(names, *columns, remarks, strict=True)))


def _course_pictures(batch: Batch) -> list[Picture]:
    pictures = []
    for block in sorted(batch.quantities[::-1], key=lambda block: block.size > 1)[:_MOST_PICTURES]:
        if block.size > 1:
            caption = "The estimate of each element, averaged where soundings share a column of the picture."
        else:
            caption = (
                "Each sounding's estimate."
                if batch.size <= SINGLY
                else "How the estimates of neighbouring soundings are spread."
            )
        pictures.append(Picture(block.name, caption, partial(plot.batch, batch.data, block.name), wide=True))
    return pictures


def _quality_pictures(batch: Batch) -> list[Picture]:
    pictures = [
        Picture("Trouble", "Where the soundings with each kind of trouble lie.", partial(plot.outcomes, batch.data))
    ]
    if np.isfinite(batch.flat("p_value")[batch.answered]).any():
        caption = "Level if all is well. A pile on the left means misfit, and one on the right overstated errors."
        pictures.append(Picture("Fit tests", caption, partial(plot.fit_tests, batch.data)))
    return pictures
