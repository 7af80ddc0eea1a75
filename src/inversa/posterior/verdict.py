"""Whether the Gaussian answer is true, for the whole problem and for each quantity."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..arrays import Array
from ..display import Printable, Summary, Table, listed
from ..gaussian.retrieval import POOR_FIT, Retrieval
from ..problem.layout import Block, Layout
from .checks import Checks


@dataclass(frozen=True, eq=False, repr=False)
class BlockVerdict(Printable):
    """The verdict on one block or derived quantity. Its arrays have an entry for each element.

    Attributes:
        outcomes: `"pass"`, `"fail"`, `"borderline"` (within Monte Carlo error of a limit) or `"undecided"`.
        shift: The true mean less the Gaussian's, in Gaussian sds. The limit is 0.25.
        sd_ratio: The true sd over the Gaussian's. The limits are 0.85 and 1.15.
        coverage: The true mass in the Gaussian's 95% interval. The limits are 0.92 and 0.98.
        reasons: What is wrong, in sentences.
    """

    block: Block
    outcomes: Array
    shift: Array
    sd_ratio: Array
    coverage: Array
    reasons: list[str]

    @property
    def ok(self) -> bool:
        """Whether every element passed."""
        return bool((self.outcomes == "pass").all())

    @property
    def failed(self) -> bool:
        """Whether some element was shown to be wrong."""
        return bool((self.outcomes == "fail").any())

    def summary(self) -> Summary:
        columns = zip(self.block.elements, self.outcomes, self.shift, self.sd_ratio, self.coverage, strict=True)
        rows = [
            [name, str(word), f"{shift:+z.2f}", f"{ratio:.3g}", f"{mass:.1%}"]
            for name, word, shift, ratio, mass in columns
        ]
        table = Table(["", "verdict", "mean off by (sd)", "sd ratio", "95% interval holds"], rows)
        return Summary(f"{self.block.name}: {_headline(self.outcomes)}", [table, *self.reasons])


@dataclass(frozen=True, eq=False, repr=False)
class Verdict(Printable):
    """Whether the Gaussian answer of `retrieve` is adequate. `verdict[name]` is that for a block or derived quantity.

    It is adequate for an element if, on its working scale, the true mean is within 0.25 of its sd, the true sd is
    within 15% of its own, and its 95% interval holds 92% to 98% of the mass.

    Attributes:
        layout: The blocks and derived quantities.
        checks: The numbers, for all their elements.
        obstacles: Why nothing can pass: the sample is not reliable, or the retrieval did not converge.
        causes: What makes the posterior differ from the Gaussian, such as a second mode or a bound.
        trusted: Whether the sample is good enough to fail an element by.
        poor_fit: A sentence if even the best mode fits poorly, and otherwise None. It does not change `ok`.
    """

    layout: Layout
    checks: Checks
    obstacles: Sequence[str]
    causes: Sequence[str]
    trusted: bool
    poor_fit: str | None

    @cached_property
    def outcomes(self) -> Array:
        """The outcome for each element of the state, then of the derived quantities. See `BlockVerdict`."""
        checks, clear = self.checks, not self.obstacles
        cases = [checks.failed & self.trusted, checks.passed & clear, checks.borderline & clear]
        return np.select(cases, ["fail", "pass", "borderline"], "undecided")

    @property
    def ok(self) -> bool:
        """Whether the Gaussian answer was shown to be adequate for every element."""
        return bool((self.outcomes == "pass").all())

    @property
    def headline(self) -> str:
        """The verdict in one sentence."""
        return _headline(self.outcomes)

    @cached_property
    def reasons(self) -> list[str]:
        """Why, in sentences."""
        if self.ok:
            return ["For every quantity the mean, the sd and the 95% interval agree with the sampled posterior."]
        passing = [block.name for block in self.layout if self[block.name].ok]
        findings = [reason for block in self.layout for reason in self._findings(block)]
        adequate = [f"The Gaussian answer is adequate for {listed(passing)}."] if passing else []
        return [*self.obstacles, *self.causes, *findings, *adequate]

    def __getitem__(self, name: str) -> BlockVerdict:
        block = self.layout[name]
        reasons = [*self.obstacles, *self._findings(block)]
        return BlockVerdict(block, self.outcomes[block.span], *self.checks.measures[:, block.span], reasons)  # type: ignore[call-arg]

    def __bool__(self) -> bool:
        return self.ok

    def summary(self) -> Summary:
        return Summary(self.headline, [*self.reasons, *([self.poor_fit] if self.poor_fit else [])])

    def _findings(self, block: Block) -> list[str]:
        """A sentence on the worst of a block's failed elements, or else borderline ones, and one on the undecided."""
        outcomes, findings = self.outcomes[block.span], []
        failed = (outcomes == "fail").any()
        if (off := outcomes == ("fail" if failed else "borderline")).any():
            worst = int(np.where(off, self.checks.severity[block.span], -1).argmax())
            name = block.element(worst)
            lead = name if off.sum() == 1 else f"{off.sum():,} elements of {block.name}, at worst {name}"
            fault = self._fault(block.start + worst, self.checks.beyond if failed else self.checks.near)
            remark = "" if failed else ", which is within Monte Carlo error of the limit"
            findings.append(f"For {lead}{' (in its logarithm)' * block.logarithmic}, {fault}{remark}.")
        if (undecided := outcomes == "undecided").any() and not self.obstacles:
            known = np.isfinite(self.checks.measures[:, block.span][:, undecided]).all()
            cause = "the Monte Carlo error is too large. Raise `ess`" if known else "it has no value at some draws"
            findings.append(f"Undecided for {Layout([block]).listed(undecided)}: {cause}.")
        return findings

    def _fault(self, element: int, which: Array) -> str:
        checks = self.checks
        if np.isnan(checks.gaussian_sd[element]):
            return "there is no Gaussian answer, because the mode has no curvature to give an sd"
        if not 0 < checks.gaussian_sd[element] < np.inf:
            return f"the Gaussian answer has an sd of {checks.gaussian_sd[element]:g}"
        shift, ratio, mass = checks.measures[:, element]
        faults = [
            f"the true mean is {abs(shift):.3g} Gaussian sd {'higher' if shift > 0 else 'lower'}",
            f"the true sd is {ratio:.3g} times the Gaussian's",
            f"the Gaussian's 95% interval holds {mass:.1%} of the mass",
        ]
        return listed([fault for fault, named in zip(faults, which[:, element], strict=True) if named])


def poor_fit(best: Retrieval) -> str | None:
    """`Verdict.poor_fit`, from the retrieval at the best mode."""
    return best.fit if best.converged and best.p_value < POOR_FIT else None


def _headline(outcomes: Array) -> str:
    headlines = {"fail": "is NOT adequate", "undecided": "could not be checked", "borderline": "is borderline"}
    worst = next((words for name, words in headlines.items() if name in outcomes), "is adequate")
    return f"The Gaussian answer {worst}."
