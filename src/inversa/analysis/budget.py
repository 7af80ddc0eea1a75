"""The posterior covariance of a quantity, split by the source of the error."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array, signed_root
from ..display import Printable, Summary, Table, with_units
from ..gaussian.dataset import variable_of
from ..gaussian.estimate import Estimate
from ..gaussian.information import Information
from ..problem.layout import Block, Layout
from .target import TargetQuantity, caveats, dataset_of, require_convex_prior

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class ErrorBudget(Printable):
    """Covariances (j, j) in the user's units, which add up to `total`. They are matrices for a scalar too.

    Attributes:
        block: The name, units and coordinates of the quantity.
        elements: A name for each of its elements.
        total: Its posterior covariance.
        parts: Every part by its label: `noise`, `smoothing`, `interference: NAME`, `parameter: NAME` and
            `correlation`. A quantity that reads several independent blocks has a `smoothing: NAME` for each.
    """

    block: Block
    elements: list[str]
    total: Array
    parts: dict[str, Array]
    notes: list[str]

    @property
    def noise(self) -> Array:
        """G Sₑ Gᵀ."""
        return self.parts["noise"]

    @property
    def smoothing(self) -> Array:
        """(A − 1) Sₐ (A − 1)ᵀ, from the blocks that the quantity itself is made of."""
        return sum(self._of_kind("smoothing").values(), np.zeros_like(self.total))

    @property
    def interference(self) -> dict[str, Array]:
        """A Sₐ Aᵀ from each other block, by name."""
        return self._of_kind("interference")

    @property
    def parameters(self) -> dict[str, Array]:
        """G K_b S_b K_bᵀ Gᵀ from each parameter, by name. Eq. 3.18 of Rodgers (2000)."""
        return self._of_kind("parameter")

    @property
    def correlation(self) -> Array:
        """What prior correlations between those sources add. It can be negative."""
        return self.parts.get("correlation", np.zeros_like(self.total))

    def _of_kind(self, kind: str) -> dict[str, Array]:
        return {label.partition(": ")[2]: part for label, part in self.parts.items() if label.startswith(kind)}

    @property
    def variance(self) -> "pd.DataFrame":
        """A row per element, and a column per part and for the `total`."""
        import pandas as pd

        columns = {label: part.diagonal() for label, part in (self.parts | {"total": self.total}).items()}
        return pd.DataFrame(columns, index=self.elements).rename_axis(columns="source")

    @property
    def sd(self) -> "pd.DataFrame":
        """The roots of `variance`, which add in quadrature. A negative `correlation` keeps its sign."""
        return signed_root(self.variance)

    @property
    def share(self) -> "pd.DataFrame":
        """Each part's share of the total variance."""
        variance = self.variance
        return variance.div(variance["total"], axis=0)

    def summary(self) -> Summary:
        sd, heading = self.sd, with_units("sd", self.block.units)
        if len(sd) == 1:
            shares = self.share.iloc[0]
            rows = [[label, f"{value:z.3g}", f"{shares[label]:z.1%}"] for label, value in sd.iloc[0].items()]
            table = Table(["source", heading, "share of variance"], rows)
        else:
            table = Table([heading, *sd], [[name, *(f"{v:z.3g}" for v in row)] for name, row in sd.iterrows()])
        notes = ["The parts add in quadrature."]
        if "correlation" in self.parts:
            notes.append("`correlation` comes from prior correlations between sources, and subtracts where negative.")
        return Summary(f"Error budget of {self.block.name}", [table, " ".join(notes), *self.notes])

    def to_xarray(self) -> Any:
        """A `Dataset` of `sd` and `share` along `source`."""
        sd = self.sd
        variables = {
            "sd": variable_of(self.block, sd.to_numpy().T, self.block.units, ("source",)),
            "share": variable_of(self.block, self.share.to_numpy().T, "1", ("source",)),
        }
        return dataset_of(self.block, variables, source=list(sd))


def error_budget(result: Information, name: str | None = None) -> ErrorBudget:
    """Where the error of a quantity comes from: noise, smoothing, each other block and each parameter.

    Args:
        result: From `retrieve` or `information`.
        name: A block or derived quantity. By default, the whole state.
    """
    target = TargetQuantity(result, name).require_determined("error budget")
    require_convex_prior(result, "smoothing error")
    own = [block.name for block in result.problem.state if target.slopes[:, block.span].any()]
    parts = budget_parts(result.estimate, target.slopes.T[None], own, lambda root: root[0] @ root[0].T)

    kinds = ["noise", "smoothing", "interference", "parameter", "correlation"]
    labels = sorted(parts, key=lambda label: kinds.index(label.partition(":")[0]))
    single = sum(label.startswith("smoothing") for label in labels) == 1
    parts = {"smoothing" if single and label.startswith("smoothing") else label: parts[label] for label in labels}
    total = sum(parts.values(), np.zeros_like(parts["noise"]))
    return ErrorBudget(target.block, target.elements, total, parts, caveats(result))


def budget_parts(
    estimate: Estimate, slopes: Array, own: Collection[Any], square: Callable[[Array], Array]
) -> dict[str, Array]:
    """The parts of the posterior covariance of j quantities by their labels, for each of k members.

    Args:
        estimate: The members.
        slopes: (k, N, j) the derivatives of the quantities by x.
        own: The blocks that the quantities are made of.
        square: Takes the root (k, j, any) of a part to its covariance, or to as much of that as is wanted.
    """
    problem, (with_coordinates, by_noise) = estimate.problem, estimate.responses(slopes)
    # The prior is independent in each coordinate u, and each leaves the error Ŝ Λ₀^(1/2).
    by_prior = with_coordinates * np.sqrt(estimate.prior_curvature[:, None])
    parts = {"noise": square(by_noise)}
    for _, rows, span in estimate.space.parts():
        blocks = problem.unknowns.within(rows)
        sources, joint = _sources(blocks, own, problem.state), square(by_prior[..., span])
        if len(sources) == 1:
            parts |= dict.fromkeys(sources, joint)
            continue
        error = estimate.kernel_rows(slopes).mT - slopes
        for label, members in sources.items():
            alone = np.zeros_like(error)
            for block in members:
                alone[:, block.span] = error[:, block.span]
            parts[label] = square(estimate.space.apply_root_transpose(estimate.by_working(alone)).mT)
        parts["correlation"] = parts.get("correlation", 0.0) + joint - sum(parts[label] for label in sources)
    return parts


def _sources(blocks: list[Block], own: Collection[Any], state: Layout) -> dict[str, list[Block]]:
    """The blocks of one prior by the label of their part. The quantity's own blocks make one part together."""
    smoothed = [block for block in blocks if block.name in own and block.name in state]
    sources = {f"smoothing: {', '.join(block.name for block in smoothed)}": smoothed} if smoothed else {}
    for block in blocks:
        if block.name not in own or block.name not in state:
            sources[f"{'interference' if block.name in state else 'parameter'}: {block.name}"] = [block]
    return sources
