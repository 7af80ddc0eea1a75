"""The account of a batch. Its size does not grow with the number of soundings."""

import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import bdtrc

from .. import plot
from ..arrays import Array
from ..display import Table, counted, listed, plus_minus, rounded, span, with_units
from ..gaussian.retrieval import POOR_FIT
from ..linked.errors import bias_finding
from ..plot.batches import SINGLY
from ..plot.places import is_time
from ..plot.soundings import FILLED, NOT_GAUSSIAN, POOR, Batch, about_circular_mean
from ..posterior.quoting import moments_suffice
from ..solver.status import Status
from .parts import MOST_CARDS, SHORT, Account, Card, Picture, Section, Tone

_MOST_IMAGES = 4
_MOST_LISTED = 100
_MOST_NAMED, _MOST_POOR = 3, 10
# With fewer soundings than this, shares and histograms say little, and a series needs no wide picture.
_MANY = 30


class Spread(NamedTuple):
    """How one element's estimates are spread over the soundings, as text."""

    name: str
    median: str
    central: str
    sd: str
    units: str


def batch_account(soundings: xr.Dataset) -> Account:
    """The account of a Dataset from `retrieve_many` or `infer_many`."""
    batch = Batch(soundings)
    good, total = int(batch.answered.sum()), batch.size
    if not good:
        return Account("bad", "No sounding has an answer.", [], [], [Section("Why", [_failures(batch)])])

    spreads, leading = _spreads(batch), _leading_names(batch)
    sections = [Section("Across the batch", (), _pictures(batch, leading) if total > 1 else ())]
    if good < total:
        sections.append(Section("Soundings without an answer", [_failures(batch)]))
    if batch.troubles[POOR].any():
        sections.append(Section("Poor fits", _poor_fits(batch)))
    header = ["", "median", "90% of soundings within", "typical sd", "units"]
    shared = [Table(["shared by all", "estimate", "units"], batch.shared_values())] if batch.shared else []
    sections.append(Section("The numbers", [*shared, Table(header, [*spreads.values()])]))
    if total >= _MANY:
        sections.append(Section("Quality", (), _quality_pictures(batch)))
    if total <= _MOST_LISTED:
        sections.append(Section("Each sounding", [_listing(batch, leading)]))
    bias = bias_finding(batch.data).replace("`", "")
    remark = "Shared by all soundings" + ". Do not quote it: the joint mode is biased" * bool(bias)
    cards = [Card(name, [value], units, remark) for name, value, units in batch.shared_values(SHORT)][:MOST_CARDS]
    cards += [
        Card(f"median of {name}", [median], units, f"90% of soundings within {central}. Typical sd {sd}")
        for name, median, central, sd, units in (spreads[name] for name in leading if name in spreads)
    ]
    headline = f"{good:,} of {counted(total, 'sounding')} {'has' if good == 1 else 'have'} an answer."
    tone, reasons = _judgement(batch)
    if bias:
        return Account(
            "bad", "The shared or linked values are biased: do not quote them.", [bias, *reasons], cards, sections
        )
    return Account(tone, headline, reasons, cards, sections)


def _judgement(batch: Batch) -> tuple[Tone, list[str]]:
    good, troubles, reasons = int(batch.answered.sum()), batch.troubles, []
    if good < batch.size:
        reasons.append(f"The numbers and plots leave out {_named(batch, np.flatnonzero(~batch.answered))}.")
    reasons += _links(batch)
    if troubles[POOR].any():
        reasons.append(f"The fit is poor for {_named(batch, _worst_first(batch))}.")
    p = batch.series("p_value").x
    tested, low = int(np.isfinite(p).sum()), int((p < POOR_FIT).sum())
    # Too many is more than chance explains, and by a margin, since p is approximate for a nonlinear model.
    if excess := low > max(troubles[POOR].sum(), 1.5 * POOR_FIT * tested) and bdtrc(low - 1, tested, POOR_FIT) < 0.01:
        reasons.append(
            f"{low:,} of {tested:,} fits have p < {POOR_FIT}, where chance alone gives {POOR_FIT:.0%}. "
            "That is too many: check the model, the noise and the prior."
        )
    elif tested and not troubles[POOR].any():
        reasons.append("No fit is poor.")
    if not batch.sampled:
        reasons.append("These are local Gaussian answers, which have not been checked against the true posterior.")
    elif troubles[NOT_GAUSSIAN].any():
        which = _named(batch, np.flatnonzero(troubles[NOT_GAUSSIAN]))
        reasons.append(f"The Gaussian answer is NOT shown to be adequate for {which}. These are the true posteriors.")
        if doubted := [block.name for block in batch.shared if not batch.data[f"{block.name}_gaussian_ok"]]:
            reasons.append(f"Of what they share, that holds for {listed(doubted)}.")
    else:
        reasons.append("The Gaussian answer is adequate for every sounding that has an answer.")
    troubled = excess or any(chosen.any() for chosen in troubles.values())
    return "caution" if troubled else "good" if batch.sampled else "plain", reasons


def _links(batch: Batch) -> list[str]:
    """What the soundings have to do with each other."""
    said = []
    if batch.shared:
        names = listed([block.name for block in batch.shared])
        said.append(f"The soundings share {names}, whose uncertainty is in every sd and does not average down.")
    if batch.linked:
        said.append(f"They are linked in time by {listed(batch.linked)}, so neighbours' errors are alike.")
    if (filled := np.flatnonzero(batch.remarks[FILLED])).size:
        said.append(f"Values come from the neighbours alone for {_named(batch, filled)}.")
    return said


def _named(batch: Batch, rows: Array) -> str:
    """`2 soundings: depth 7 and 9`, with the first few of many."""
    names = [batch.name_of(i) for i in rows[:_MOST_NAMED].tolist()]
    tells_itself = len(batch.axes) == 1 and (batch.axes[0].dtype.kind in "MOU" or batch.axes[0].name == "sounding")
    where = "" if tells_itself else f"{_axis_names(batch)} "
    return f"{counted(len(rows), 'sounding')}: {where}{listed(names, total=len(rows))}"


def _axis_names(batch: Batch) -> str:
    names = ", ".join(str(axis.name) for axis in batch.axes)
    return names if len(batch.axes) == 1 else f"({names})"


def _worst_first(batch: Batch) -> Array:
    rows = np.flatnonzero(batch.troubles[POOR])
    return rows[batch.values("p_value")[rows].argsort(kind="stable")]


def _poor_fits(batch: Batch) -> list[str | Table]:
    rows, p = _worst_first(batch), batch.values("p_value")
    which = f"These are the {_MOST_POOR} worst of {len(rows):,}. " * (len(rows) > _MOST_POOR)
    advice = "They are marked in the plots and count in the numbers. Check their data, the model and the noise."
    cells = [[batch.name_of(i), f"{p[i]:.1g}" if p[i] else "under 1e-300"] for i in rows[:_MOST_POOR].tolist()]
    return [which + advice, Table([_axis_names(batch), "chance of so poor a fit"], cells)]


def _leading_names(batch: Batch) -> list[str]:
    """The numbers to lead with. Of too many scalars the last are kept, which are the derived ones."""
    scalars = [block.elements[0] for block in batch.quantities if block.size == 1][-MOST_CARDS:]
    short = [name for block in batch.quantities if 1 < block.size <= SHORT for name in block.elements]
    return (scalars + short)[:MOST_CARDS]


def _spreads(batch: Batch) -> dict[str, Spread]:
    spreads = {}
    for block in batch.quantities:
        sd, band = batch.series(block.name).sd, batch.band(block.name)
        assert sd is not None and band is not None
        with warnings.catch_warnings(action="ignore"):  # An element may have no value at all.
            quantiles = block.wrapped(
                np.nanquantile(about_circular_mean(block, band.median), [0.05, 0.5, 0.95], axis=0)
            )
            # The lower of two middle values, since an infinite sd cannot be interpolated.
            errors = np.nanquantile(sd, 0.5, axis=0, method="lower")
        for name, figures, error in zip(block.elements, quantiles.T, errors, strict=True):
            if not np.isnan(figures).any():
                low, median, high = (rounded(each, error) for each in figures)
                spreads[name] = Spread(name, median, f"{low} to {high}", rounded(error, error), block.units or "")
    return spreads


def _failures(batch: Batch) -> Table:
    status, rows = batch.values("status"), []
    for kind in map(Status, np.unique(status[~batch.answered])):
        members = np.flatnonzero(~batch.answered & (status == kind)).tolist()
        name, why = kind.name.lower().replace("_", " "), kind.explanation
        if kind is Status.CONVERGED:
            name, why = "not reliable", "The sampled posterior did not pass its own checks."
        which = "; ".join(map(batch.name_of, members[:3])) + "; …" * (len(members) > 3)
        rows.append([name, f"{len(members):,}", batch.reason_of(members[0]) or why, which])
    return Table(["status", "count", "reason for the first", "which"], rows)


def _listing(batch: Batch, names: list[str]) -> Table:
    remarks = [", ".join(name for name, chosen in batch.remarks.items() if chosen[i]) for i in range(batch.size)]
    header, columns = [_axis_names(batch)], [[batch.name_of(i) for i in range(batch.size)]]
    for name in names:
        (block, x, sd), band = batch.series(name), batch.band(name)
        assert sd is not None and band is not None
        header.append(with_units(name, block.units))
        figures = zip(~np.isnan(x[:, 0]), x[:, 0], sd[:, 0], *(each[:, 0] for each in band), strict=True)
        columns.append([_quoted(*each) if answered else "" for answered, *each in figures])
    return Table([*header, "remark"], list(zip(*columns, remarks, strict=True)))


def _quoted(x: float, sd: float, median: float, lower: float, upper: float) -> str:
    if not np.isfinite(sd) or moments_suffice(x, sd, np.array([lower, median, upper])):
        return plus_minus(x, sd)
    return f"{rounded(median, min(median - lower, upper - median) / 2)} (95%: {span(lower, upper)})"


def _pictures(batch: Batch, names: list[str]) -> list[Picture]:
    """Maps if there are two coordinates, and series if there is just one or a time besides."""
    pictures, axis = [], batch.axes[0]
    if batch.plane:
        beside = [
            dim for dim in batch.dims if batch.data.sizes[dim] > 1 and not any(dim in c.dims for c in batch.plane)
        ]
        caption = f"The median over {listed(beside)}." if beside else "Each sounding's estimate."
        pictures += [Picture(f"Map of {name}", caption, partial(plot.batch, batch, name)) for name in names]
    series = {}
    if not batch.plane or (is_time(axis) and all(axis.name != each.name for each in batch.plane)):
        caption = "Each sounding's estimate." if batch.size <= SINGLY else "The spread of neighbouring soundings."
        series = dict.fromkeys(names, caption)
    for block in [block for block in batch.quantities if block.size > SHORT][:_MOST_IMAGES]:
        series[block.name] = "Each element's estimate, averaged over the soundings in a column of the picture."
    draw = partial(plot.batch, batch, along=str(axis.name))
    for block in [block for block in batch.shared if block.size > SHORT][:_MOST_IMAGES]:
        series[block.name] = "One value of each element for the whole batch."
    wide = batch.size >= _MANY
    return pictures + [Picture(name, words, partial(draw, name), wide) for name, words in series.items()]


def _quality_pictures(batch: Batch) -> list[Picture]:
    level = "Level if all is well. A pile on the left means misfit, and one on the right overstated errors."
    return [
        Picture("Trouble", "Where the soundings with each kind of trouble lie.", partial(plot.troubles, batch)),
        Picture("Fit tests", level, partial(plot.fit_tests, batch)),
    ]
