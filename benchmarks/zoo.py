"""Is `infer` right?

`infer` with default settings on generated problems whose exact answers are known.
Each has a nonlinear core of one to three unknowns among linear ones, 1 to 60 in all. The linear unknowns are
integrated out in closed form and the core by quadrature. Unknowns and channels are rotated, the prior is correlated,
and units are random. In a thin sheet the core also changes the slopes of the linear unknowns.
Errors are the worst over the unknowns, on the working scale, in true sds. An answer is *right*
with means within 0.2 and sds within 20%. It is *silently wrong* if it is `reliable` and off by 0.35, or if the verdict
is `ok` while the Gaussian mean is off by 0.5 or its sd by 35%.
"""

import sys
import warnings
from dataclasses import dataclass

import numpy as np

import inversa as iv
from tests.posterior.animals import animal


@dataclass
class Outcome:
    """How `infer` did on one animal."""

    family: str
    posterior: iv.Posterior
    error: float
    silently_wrong: bool

    @property
    def right(self):
        return self.posterior.reliable and self.error < 0.2


def examine(seed, **options):
    """Run `infer` on the problem with this number, and hold it against the exact answer."""
    case = animal(seed)
    with warnings.catch_warnings(), np.errstate(over="ignore"):
        warnings.simplefilter("ignore", iv.InversaWarning)
        posterior = iv.infer(case.problem, case.y, seed=seed, progress=False, **options)

    def errors(mean, sd):
        return np.abs((mean - case.mean) / case.sd).max(), np.abs(sd / case.sd - 1).max()

    working = posterior.working
    error = max(errors(working.mean, working.sd))
    gaussian = errors(posterior.verdict.checks.gaussian_mean, posterior.verdict.checks.gaussian_sd)
    wrong = (posterior.reliable and error > 0.35) or (
        posterior.verdict.ok and (gaussian[0] > 0.5 or gaussian[1] > 0.35)
    )
    return Outcome(case.family, posterior, error, bool(wrong))


def row(name, outcomes):
    return {
        "family": name,
        "problems": len(outcomes),
        "reliable and right": sum(each.right for each in outcomes),
        "not reliable": sum(not each.posterior.reliable for each in outcomes),
        "silently wrong": sum(each.silently_wrong for each in outcomes),
        "verdict ok": sum(each.posterior.verdict.ok for each in outcomes),
        "median calls per effective draw": round(np.median([o.posterior.calls / o.posterior.ess for o in outcomes]), 2),
        "most calls": f"{max(each.posterior.calls for each in outcomes):,}",
    }


def run(count=320) -> list[dict]:
    outcomes = [examine(seed) for seed in range(count)]
    families = dict.fromkeys(each.family for each in outcomes)
    return [*(row(name, [o for o in outcomes if o.family == name]) for name in families), row("all", outcomes)]


if __name__ == "__main__":
    import pandas as pd

    print(pd.DataFrame(run(*map(int, sys.argv[1:]))).to_string(index=False))
