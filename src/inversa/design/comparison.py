"""Compares ways to measure in one table."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from ..display import Printable, Summary, Table, counted, listed
from ..errors import InputError
from ..local.api import information
from ..local.information import Information
from ..problem.problem import Problem
from .channels import as_columns, positions, whitened
from .criteria import Criteria, Interest, efficiency
from .scenario import Scenario, combined, union
from .states import State, at_each, draw_states, part_of, state_of

# Efficiencies this close are a tie: differenced Jacobians are no more accurate.
_TIE = 1e-5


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
        reversals: The pairs (a, b) where a ranks above b locally, and b above a on average.
    """

    table: pd.DataFrame
    sd: pd.DataFrame
    shrinkage: pd.DataFrame
    units: dict[str, str | None]
    criterion: str
    reference: str
    average: pd.DataFrame | None
    by_state: pd.DataFrame | None
    meaning: str
    notes: list[str]

    @property
    def sd_shrinkage(self) -> pd.DataFrame:
        """1 − √(1 − shrinkage): how much less the estimates scatter than the truths do."""
        return 1 - (1 - self.shrinkage).clip(lower=0) ** 0.5

    @property
    def ranking(self) -> list[str]:
        """The scenarios from the best to the worst, at the one state."""
        return list(
            _merit(self.table[self.criterion], self.criterion).sort_values(ascending=False, kind="stable").index
        )

    @property
    def average_ranking(self) -> list[str] | None:
        """The same on average over the states."""
        if self.average is None:
            return None
        merit = _merit(self.average[self.criterion], self.criterion)
        return list(merit.sort_values(ascending=False, kind="stable").index)

    @property
    def reversals(self) -> list[tuple[str, str]]:
        if self.average is None:
            return []
        local, mean = (_merit(table[self.criterion], self.criterion) for table in (self.table, self.average))
        return [
            (a, b)
            for a, b in combinations(self.ranking, 2)
            if local[a] > local[b] + _TIE < np.inf and mean[b] > mean[a] + _TIE
        ]

    @property
    def ranking_changes(self) -> bool:
        """Whether the average over the states ranks the scenarios differently."""
        return bool(self.reversals)

    def summary(self) -> Summary:
        rows = [
            [name, self.units[name] or "", *map(_sd_and_shrinkage, self.sd[name], self.shrinkage[name])]
            for name in self.sd
        ]
        parts: list[str | Table] = [
            _shown(self.table),
            Table(["sd (shrinkage)", "units", *map(str, self.sd.index)], rows),
            f"By {self.meaning}, the ranking is {listed(self.ranking, 20)}.",
            f"Efficiencies are relative to {self.reference}.",
        ]
        if self.average is None or self.by_state is None:
            parts.append("This holds at one state. Give `draws` to average over the prior.")
        else:
            parts += [f"On average over {counted(self.by_state.shape[1], 'state')}:", _shown(self.average)]
            changes = [self._reversal(self.by_state, a, b) for a, b in self.reversals]
            parts.append(f"The ranking CHANGES: {listed(changes)}." if changes else "The ranking stays the same.")
        return Summary(f"Comparison of {counted(len(self.table), 'scenario')}", [*parts, *self.notes])

    def _reversal(self, by_state: pd.DataFrame, a: str, b: str) -> str:
        lead = by_state.loc[a] - by_state.loc[b]
        close = np.isfinite(lead).all() and not abs(lead.mean()) > 2 * lead.sem()
        return f"{b} overtakes {a}{' (within Monte Carlo error)' if close else ''}"

    def to_xarray(self) -> Any:
        """A `Dataset` along `scenario` and `element`. Averages are named `average_<column>`."""
        import xarray as xr

        columns = self.table if self.average is None else self.table.join(self.average.add_prefix("average_"))
        dataset = xr.Dataset({name: ("scenario", values.to_numpy()) for name, values in columns.items()})
        by_element = {name: (("scenario", "element"), getattr(self, name).to_numpy()) for name in ("sd", "shrinkage")}
        units = [self.units[name] or "" for name in self.sd]
        return (
            dataset.assign(by_element)
            .assign_coords(scenario=list(self.table.index), element=list(self.sd), units=("element", units))
            .assign_attrs(criterion=self.criterion, reference=self.reference)
        )


def compare_designs(
    scenarios: Mapping[str, Any],
    *,
    target: str | None = None,
    criterion: str | None = None,
    reference: str | None = None,
    scale: Any = None,
    at: Any = None,
    draws: Any = 0,
    seed: int = 0,
) -> DesignComparison:
    """What each way to measure would tell, in one table. It needs no data.

    Args:
        scenarios: By name, each a `Problem`, a `Scenario`, or a list of those for instruments that are used together.
            Such instruments have independent noise, and share the blocks and parameters whose names they share.
        target: The block or derived quantity that matters. A scalar gets the c criterion, its variance. D and A are
            about a vector target, and otherwise about the blocks that all scenarios have.
        criterion: The one to rank by, "D", "A" or "c". By default it is c for a scalar target, and otherwise D.
        reference: The scenario that efficiencies are relative to, and whose prior is drawn from. By default, the first.
        scale: What A divides each sd by. By default it is the reference's prior sd, or |x| where that is infinite,
            so that units drop out. With 1, A is the plain trace of the covariance.
        at: The state to linearise at. By default, the centre of each scenario's prior.
        draws: A number of states from the prior to average over as well, or a list of states.
        seed: For those draws.
    """
    if not (isinstance(scenarios, Mapping) and scenarios):
        raise InputError('`scenarios` must be a dict by name, such as {"now": problem, "less noise": other}.')
    instruments = {name: _instruments(name, scenario) for name, scenario in scenarios.items()}
    reference = next(iter(scenarios)) if reference is None else reference
    if reference not in scenarios:
        raise InputError(f"`reference` is {reference!r}, but the scenarios are {listed(list(scenarios), 20)}.")
    problems = {name: union([part.problem for part in parts]) for name, parts in instruments.items()}

    def evaluate(states: Mapping[str, State | None]) -> dict[str, tuple[Information, int]]:
        known: dict[Any, Information] = {}
        return {name: _evaluated(problems[name], instruments[name], states[name], known) for name in scenarios}

    shared = None if at is None else state_of(problems[reference], at, "`at`")
    local = evaluate({name: _own_state(parts, shared) for name, parts in instruments.items()})
    results = {name: result for name, (result, _) in local.items()}
    criteria = Criteria(results[reference], _common_blocks(results, reference, target), target, criterion, scale)
    values = _frame({name: criteria.of(result) for name, result in results.items()})
    table = _with_efficiencies(values, reference)
    table.insert(0, "channels", [count for _, count in local.values()])

    frames, notes = at_each(
        draw_states(problems[reference], draws, seed),
        lambda state: _frame({n: criteria.of(r) for n, (r, _) in evaluate(dict.fromkeys(scenarios, state)).items()}),
    )
    average = by_state = None
    if frames:
        by_state = pd.concat([frame[criteria.criterion] for frame in frames], axis=1, ignore_index=True)
        merit = _merit(by_state, criteria.criterion)
        wins = merit >= merit.max() - _TIE
        average = _with_efficiencies(sum(frames) / len(frames), reference).assign(best=(wins / wins.sum()).mean(axis=1))
    if values["rank"].nunique() > 1:
        notes.append("The priors leave different numbers of directions free, so D cannot be compared. Rank by A or c.")

    sd, shrinkage = (
        _frame(dict(zip(results, rows, strict=True))) for rows in zip(*map(_by_element, results.values()), strict=True)
    )
    units = {
        element: block.units for result in results.values() for block in result.layout for element in block.elements
    }
    return DesignComparison(
        table, sd, shrinkage, units, criteria.criterion, reference, average, by_state, criteria.meaning, notes
    )


def _instruments(name: str, scenario: Any) -> list[Scenario]:
    parts = list(scenario) if isinstance(scenario, list | tuple) else [scenario]
    if not (parts and all(isinstance(part, Problem | Scenario) for part in parts)):
        raise InputError(f"Scenario {name!r} must be a Problem, a Scenario or a list of those.")
    return [part if isinstance(part, Scenario) else Scenario(part) for part in parts]


def _own_state(parts: list[Scenario], shared: State | None) -> State | None:
    """The state that the instruments of one scenario share."""
    own = [state_of(part.problem, part.at, "`at` of a Scenario") for part in parts if part.at is not None]
    return {name: value for state in (shared or {}, *own) for name, value in state.items()} or None


def _evaluated(
    problem: Problem, parts: list[Scenario], state: State | None, known: dict[Any, Information]
) -> tuple[Information, int]:
    """The information in a scenario, and its number of channels. `known` keeps linearisations for other scenarios."""
    linearisations, count = [], 0
    for part in parts:
        key = (part.problem, id(part.inputs), state and tuple((name, x.tobytes()) for name, x in state.items()))
        if key not in known:
            known[key] = information(part.problem, part_of(state, part.problem), inputs=part.inputs)
        result = known[key]
        if part.channels is None:
            columns, count = result.estimate.whitened[0], count + result.channels.size
        else:
            index = positions(result, part.channels, "`channels` of a Scenario")
            columns, count = as_columns(whitened(result, index)), count + len(index)
        linearisations.append((result, columns))
    whole = len(parts) == 1 and parts[0].channels is None
    return result if whole else combined(problem, linearisations), count


def _common_blocks(results: dict[str, Information], reference: str, target: str | None) -> list[str]:
    """The blocks that all scenarios have, with the same elements and on the same scale."""

    def shared(name: str) -> bool:
        blocks = [result.layout[name] for result in results.values() if name in result.layout]
        alike = {(tuple(block.elements), block.logarithmic) for block in blocks}
        return len(blocks) == len(results) and len(alike) == 1

    if target is not None and not shared(results[reference].layout[target].name):
        raise InputError(f"Every scenario must have the target {target!r}, with the same elements and on one scale.")
    blocks = [name for name in results[reference].estimate.problem.state.blocks if shared(name)]
    if not blocks and target is None:
        raise InputError(
            "The scenarios share no block on the same grid and scale. Give a derived `target` that all have."
        )
    return blocks or [str(target)]


def _by_element(result: Information) -> tuple[dict[str, float], dict[str, float]]:
    """The sd and the shrinkage of each element of the blocks and derived quantities."""
    interest = Interest(result, list(result.layout.blocks))
    with np.errstate(all="ignore"):
        shrinkage = (interest.sd / interest.prior_sd) ** 2
    sd = np.append(result.sd, interest.sd[len(result.x) :])
    return dict(zip(interest.elements, sd, strict=True)), dict(zip(interest.elements, shrinkage, strict=True))


def _frame(rows: Mapping[str, Mapping[str, float]]) -> pd.DataFrame:
    return pd.DataFrame(list(rows.values()), index=pd.Index(list(rows), name="scenario"))


def _with_efficiencies(values: pd.DataFrame, reference: str) -> pd.DataFrame:
    table, rank = values.drop(columns="rank"), values["rank"]
    table["D"] = table["D"].where(rank == rank[reference])
    for name in table.columns.intersection(["D", "A", "c"]):
        table[f"{name}_efficiency"] = efficiency(name, table[name], table[name][reference], rank)
    return table


def _merit(values: Any, criterion: str) -> Any:
    """A criterion on a logarithmic scale where more is better."""
    with np.errstate(all="ignore"):
        return values if criterion == "D" else -np.log(values)


def _shown(table: pd.DataFrame) -> Table:
    header = [name.replace("_efficiency", " eff.") for name in table]
    return Table(["", *header], [[str(name), *(f"{value:z.4g}" for value in row)] for name, row in table.iterrows()])


def _sd_and_shrinkage(sd: float, shrinkage: float) -> str:
    return "" if np.isnan(sd) else f"{sd:.3g} ({shrinkage:.3f})"
