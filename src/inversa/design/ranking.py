"""The result of comparing scenarios, and their ranking."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from ..display import Printable, Summary, Table, after_number, counted, listed, times
from ..gaussian.dataset import build_dataset

# Efficiencies this close are a tie: differenced Jacobians are no more accurate.
TIE = 1e-5

_COLUMNS = {
    "dofs": "the degrees of freedom for signal",
    "bits": "the information content",
    "D": "the log determinant of the precision (more is better)",
    "A": "the sum of the scaled variances (less is better)",
    "c": "the variance of the target",
}


@dataclass(frozen=True, repr=False, eq=False)
class DesignComparison(Printable):
    """Scenarios side by side. Each table has a row per scenario.

    Attributes:
        table: `channels`, `dofs`, `bits`, and the criteria `D`, `A` and `c` with `D_efficiency` and so on.
        sd: The posterior sd of each element of the blocks and derived quantities, in the user's units.
        shrinkage: Their posterior over their prior variance, on the working scale. At 1 the data tell nothing.
        units: The units of each of those elements.
        criterion: The criterion that ranks the scenarios.
        reference: The scenario whose efficiencies are 1.
        average: `table` averaged over the states, with `best`, the share of them at which each scenario wins. None if
            there were no `draws`.
        by_state: The criterion at each of those states, a column each.
        judged: The elements that the criterion is about.
        target: The scalar that the c criterion is about, or None.
    """

    table: pd.DataFrame
    sd: pd.DataFrame
    shrinkage: pd.DataFrame
    units: dict[str, str | None]
    criterion: str
    reference: str
    average: pd.DataFrame | None
    by_state: pd.DataFrame | None
    judged: list[str]
    target: str | None
    meaning: str
    notes: list[str]

    @property
    def sd_shrinkage(self) -> pd.DataFrame:
        """1 − √(1 − shrinkage): how much less the estimates scatter than the truths do."""
        return 1 - (1 - self.shrinkage).clip(lower=0) ** 0.5

    @property
    def ranking(self) -> list[str]:
        """The scenarios from the best to the worst, at the one state."""
        return self._ranked(self.table)

    @property
    def average_ranking(self) -> list[str] | None:
        """The same on average over the states."""
        return None if self.average is None else self._ranked(self.average)

    def _ranked(self, table: pd.DataFrame) -> list[str]:
        return list(merit_of(table[self.criterion], self.criterion).sort_values(ascending=False, kind="stable").index)

    @property
    def reversals(self) -> list[tuple[str, str]]:
        """The pairs (a, b) where a ranks above b at the one state, and b above a on average."""
        if self.average is None:
            return []
        local, mean = (merit_of(table[self.criterion], self.criterion) for table in (self.table, self.average))
        return [
            (a, b) for a, b in combinations(self.ranking, 2) if local[a] > local[b] + TIE and mean[b] > mean[a] + TIE
        ]

    @property
    def ranking_changes(self) -> bool:
        """Whether the average over the states ranks the scenarios differently."""
        return bool(self.reversals)

    @property
    def deciding(self) -> list[str]:
        """The `judged` elements, from the one in which the best scenario leads the others most."""
        return self._by_lead_over(self.ranking[1:])

    def _by_lead_over(self, others: list[str]) -> list[str]:
        sd = self.sd[self.judged]
        lead = (sd.loc[others].min() / sd.loc[self.ranking[0]]).fillna(1.0)
        return list(lead.sort_values(ascending=False, kind="stable").index)

    @property
    def conclusion(self) -> list[str]:
        """Which scenario is best and by how much, in sentences."""
        best, *others = self.ranking
        if not others:
            return [f"“{best}” is the only scenario."]
        second, element = others[0], self._by_lead_over(others[:1])[0]
        merit = merit_of(self.table[self.criterion], self.criterion)
        if not merit[best] > merit[second] + TIE:
            return [f"No scenario is best: “{best}” and “{second}” tie."]
        units = after_number(self.units[element])
        ours, theirs = (self.sd.loc[name, element] for name in (best, second))
        sds = f"the sd of {element} is {ours:.3g}{units}, against "
        sds += f"{theirs:.3g}{units}" if np.isfinite(theirs) else "no constraint at all"
        if self.criterion == "c":
            return [f"“{best}” is best: {sds} for the next, “{second}”."]
        with np.errstate(all="ignore"):
            margin = np.divide(*self.table.loc[[best, second], f"{self.criterion}_efficiency"])
        lead = (
            f", {times(margin)} as efficient as the next, “{second}”" if 0 < margin < np.inf else f", before “{second}”"
        )
        return [f"“{best}” is best{lead}.", f"Where it gains most, {sds}."]

    def summary(self) -> Summary:
        rows = [
            [name, self.units[name] or "", *map(_sd_and_shrinkage, self.sd[name], self.shrinkage[name])]
            for name in self.sd
        ]
        parts: list[str | Table] = [
            *self.conclusion,
            f"By {self.meaning}, the ranking is {listed(self.ranking, 20)}.",
            _shown(self.table),
            f"{explained(self.table)} An efficiency is the precision relative to {self.reference}: above 1 is better.",
            Table(["sd (shrinkage)", "units", *map(str, self.sd.index)], rows),
            "The shrinkage is the share of the prior's variance that is left.",
        ]
        if self.average is None or self.by_state is None:
            parts.append("This holds at one state. Give `draws` to average over the prior.")
        else:
            states = counted(self.by_state.shape[1], "state")
            parts += [f"On average over {states}, where `best` is the share that each wins:", _shown(self.average)]
            changes = [self._reversal(self.by_state, a, b) for a, b in self.reversals]
            parts.append(f"The ranking CHANGES: {listed(changes)}." if changes else "The ranking stays the same.")
        return Summary(f"Comparison of {counted(len(self.table), 'scenario')}", [*parts, *self.notes])

    def _reversal(self, by_state: pd.DataFrame, a: str, b: str) -> str:
        lead = by_state.loc[a] - by_state.loc[b]
        close = np.isfinite(lead).all() and not abs(lead.mean()) > 2 * lead.sem()
        return f"{b} overtakes {a}{' (within Monte Carlo error)' if close else ''}"

    def to_xarray(self) -> Any:
        """A `Dataset` along `scenario` and `element`. Averages are named `average_<column>`."""
        columns = self.table if self.average is None else self.table.join(self.average.add_prefix("average_"))
        variables: dict[str, Any] = {name: ("scenario", values.to_numpy()) for name, values in columns.items()}
        variables |= {name: (("scenario", "element"), getattr(self, name).to_numpy()) for name in ("sd", "shrinkage")}
        units = [self.units[name] or "" for name in self.sd]
        coords = {"scenario": list(self.table.index), "element": list(self.sd), "units": ("element", units)}
        return build_dataset([], {}, variables, coords, {"criterion": self.criterion, "reference": self.reference})


def merit_of(values: Any, criterion: str) -> Any:
    """A criterion on a logarithmic scale where more is better."""
    with np.errstate(all="ignore"):
        return values if criterion == "D" else -np.log(values)


def explained(table: pd.DataFrame) -> str:
    """What the columns of a table of criteria mean."""
    return " ".join(f"`{name}` is {meaning}." for name, meaning in _COLUMNS.items() if name in table)


def _shown(table: pd.DataFrame) -> Table:
    header = [name.replace("_efficiency", " eff.") for name in table]
    return Table(["", *header], [[str(name), *(f"{value:z.4g}" for value in row)] for name, row in table.iterrows()])


def _sd_and_shrinkage(sd: float, shrinkage: float) -> str:
    return "" if np.isnan(sd) else f"{sd:.3g} ({shrinkage:.3f})"
