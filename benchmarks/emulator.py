"""Calls of an expensive model

`infer` and `infer_many` with `expensive=True` and default settings. Calls include the retrieval, except in rows that
say *further*; those of a batch are for each sounding, after its shared ones. The error is the worst over the runs and
the unknowns, of a mean in true sds or of the log of an sd. The truth is exact, or from direct sampling for the
satellite, the sounder and the batches. In the zoos and the published problems a run is *silently wrong* by the rule
of that set's own benchmark. Those of the second zoo and the published problems end at a budget of 5,000 calls,
which most runs that refuse the emulator use up; beyond it they are the direct sampling of the tables above.
No threshold of the emulator was chosen on these second-zoo fits.
"""

import dataclasses
import sys
import warnings
from functools import partial

import numpy as np

import inversa as iv
from benchmarks import field, field_zoo
from benchmarks.workloads import absorption, show
from inversa.examples import co2
from tests.emulator.problems import error_of, expensive, radiometer, simulated, small, sounder
from tests.posterior.animals import animal
from tests.posterior.field_zoo import field_fit
from tests.shared import shared_problem

SEEDS, MORE_SEEDS, BUDGET = 3, 10, 5000
infer = partial(iv.infer, progress=False)


def row(name, calls, accepted, wrong, errors=None):
    return {
        "problem": name,
        "runs": len(calls),
        "emulator accepted": sum(accepted),
        "silently wrong": sum(wrong),
        "median calls": f"{np.median(calls):,.0f}",
        "most": f"{max(calls):,}",
        "worst error": "" if errors is None else f"{max(errors):.2f}",
    }


def is_accepted(result):
    return result.reliable and result.emulator is not None and result.emulator.outcome == "accepted"


def against_truth(name, cases, *, further=False, limit=0.2):
    """Each case is a problem, its measurement, and the true means and sds on the working scale."""
    outcomes = []
    for seed, (problem, y, mean, sd) in enumerate(cases):
        result = infer(expensive(problem), y, seed=seed)
        error = error_of(result.working.mean, result.working.sd, mean, sd) if result.reliable else 0.0
        outcomes.append((result.calls - further * result.gaussian.calls, is_accepted(result), error > limit, error))
    return row(name, *zip(*outcomes, strict=True))


def directly(problem, y):
    result = infer(problem, y, ess=3000)
    assert result.reliable
    return problem, y, result.working.mean, result.working.sd


def batch(name, problem, ys):
    cheap = problem.replace(forward=dataclasses.replace(problem.forward, expensive=False))
    found, truth = (iv.infer_many(each, ys, progress=False) for each in (expensive(problem), cheap))
    calls = found.calls.values - [iv.retrieve(problem, y).calls for y in ys]
    values = zip(found.x.values, found.x_sd.values, truth.x.values, truth.x_sd.values, strict=True)
    errors = np.nan_to_num([error_of(*each) for each in values])
    name = f"{name}, further; {found.shared_calls} shared, mean {calls.mean():.1f}"
    return row(name, calls, found.emulator_error.notnull().values, errors > 0.2, errors)


def first_zoo(count=96):
    cases = ((case.problem, case.y, case.mean, case.sd) for case in map(animal, range(count)))
    return against_truth("first zoo, further", cases, further=True, limit=0.35)


def second_zoo(stop=100_210, start=100_000):
    outcomes = []
    for seed in range(start, stop):
        fit = field_fit(seed)
        result = infer(expensive(fit.problem), fit.y, start=fit.start, seed=seed, max_calls=BUDGET)
        wrong = result.reliable and field_zoo.judge(seed, fit, result).silently_wrong
        outcomes.append((result.calls - result.gaussian.calls, is_accepted(result), wrong))
    return row("second zoo, further", *zip(*outcomes, strict=True))


def published():
    outcomes = []
    for case in shared_problem("field").CASES.values():
        problem, y, mean, sd = case()
        result = infer(expensive(problem), y, max_calls=BUDGET)
        wrong = result.reliable and not field.judge(problem, result, mean, sd).accurate
        outcomes.append((result.calls - result.gaussian.calls, is_accepted(result), wrong))
    return row("published problems, further", *zip(*outcomes, strict=True))


def table():
    for name in ("square", "banana", "ring"):
        yield against_truth(name, [small(name)] * SEEDS)
    yield against_truth("satellite CO2", [directly(*co2.satellite())] * MORE_SEEDS)
    yield against_truth("radiometer", [radiometer()] * MORE_SEEDS)
    yield against_truth("radiometer, `jacobian=True`", [radiometer(jacobian=True)] * SEEDS)
    yield against_truth("infrared sounder, 32 unknowns", [directly(sounder(), y) for y in simulated(sounder(), 2)])
    work, ground = absorption(4, 64), radiometer()[0].replace(derived={})
    yield batch("4 × 64 batch", work.problem(vectorized=True), work.measurements(200))
    yield batch("radiometer batch", ground, simulated(ground, 40))
    yield from (first_zoo(), second_zoo(), published())


def run():
    with warnings.catch_warnings(action="ignore"):
        return list(table())


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        show([globals()[sys.argv[1]](*map(int, sys.argv[2:]))] if sys.argv[1:] else run())
