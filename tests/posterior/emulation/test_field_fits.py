"""Fits of the second zoo in which mass lies beyond what an emulator shows at first. The truth is by quadrature."""

import pytest

import inversa as iv
from benchmarks.field_zoo import judge
from tests.emulator.problems import expensive
from tests.posterior.field_zoo import field_fit

CASES = {
    "a tail that a cubic cuts short": (80303, 200),
    "a curved tail among many unknowns": (80121, 200),
    "more nonlinear channels than a profile has": (80471, 200),
    "a mode of 5% with the amplitude negated": (80328, 250),
    "a mode of 0.05% that decides an sd": (92515, 250),
    "a faint lognormal tail that decides an sd": (70092, 400),
    "a log-uniform prior over three decades": (80556, 100),
}


@pytest.mark.parametrize(("seed", "most_calls"), CASES.values(), ids=CASES)
def test_the_emulator_is_accepted_and_right(seed, most_calls):
    fit = field_fit(seed)
    result = iv.infer(expensive(fit.problem), fit.y, start=fit.start, seed=seed, progress=False)
    assert result.emulator.outcome == "accepted" and judge(seed, fit, result).right
    assert result.calls - result.gaussian.calls <= most_calls
