"""Where both sides state units they are converted, and what cannot be converted is refused."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pint
import pytest
import xarray as xr
from astropy import units as u
from pytest import approx

import inversa as iv
from inversa.data import conversion
from tests.data.line import (
    DESIGN,
    T,
    Y,
    assert_answer,
    by_infer,
    by_retrieve,
    each_way,
    least_squares,
    line,
    one_and_many,
)

Q = pint.get_application_registry().Quantity
VOLTS = iv.GaussianNoise(sd=0.1, units="V")
NAMES = [f"c{i}" for i in range(12)]


@pytest.mark.parametrize(
    ("have", "want", "factor", "offset"),
    [
        ("mJy", "Jy", 1e-3, 0),
        ("mW/cm2/sr/um", "W m-2 sr-1 um-1", 10, 0),
        ("mW/(m2 sr cm-1)", "W.m-2.sr-1.m", 1e-5, 0),
        ("W m⁻²", "mW/m^2", 1e3, 0),
        ("erg / (Angstrom s cm2)", "W m-2 nm-1", 1e-2, 0),
        ("1e-6", "%", 1e-4, 0),
        ("ppbv", "ppm", 1e-3, 0),
        ("ppmv", "mol mol-1", 1e-6, 0),
        ("g/kg", "kg kg-1", 1e-3, 0),
        ("DU", "molec/cm2", 2.6867e16, 0),
        ("mb", "Pa", 100, 0),
        ("°C", "K", 1, 273.15),
        ("degF", "deg C", 5 / 9, -160 / 9),
        ("degC/km", "K m-1", 1e-3, 0),
        ("rad", "°", 180 / np.pi, 0),
        ("DN/s", "DN/min", 60, 0),
        ("jupiterMass", "earthMass", 317.828, 0),
        ("anything at all", "anything at all", 1, 0),
    ],
)
def test_units_as_instruments_write_them(have, want, factor, offset):
    assert conversion(have, want, "y") == approx((factor, offset), rel=1e-5)


@pytest.mark.parametrize(
    ("have", "want"),
    [
        ("K", "V"),
        ("DN", "K"),
        ("W/m2/sr", "W/m2"),
        ("Hz", "rad/s"),
        ("g/kg", "ppmv"),
        ("deg", "%"),
        ("dBm", "mW"),
        ("(", "m"),
    ],
)
def test_units_that_do_not_convert(have, want):
    with pytest.raises(iv.InputError, match="cannot be converted"):
        conversion(have, want, "y")


def test_pint_is_loaded_only_when_units_differ():
    code = """if True:
        import sys, inversa as iv, xarray as xr
        problem = iv.Problem(lambda x: x, iv.Gaussian(0, sd=1, units="DU"), iv.GaussianNoise(sd=1, units="ppm"))
        sys.modules["pint"] = None
        iv.retrieve(problem, xr.DataArray([1.0], attrs={"units": "ppm"}))"""
    subprocess.run([sys.executable, "-c", code], check=True)


CASES = {
    "sd in other units": (line(noise=iv.GaussianNoise(sd=100 * u.mJy)), Y * u.Jy),
    "the same in pint": (line(noise=iv.GaussianNoise(sd=Q(100, "mV"))), Q(Y, "V")),
    "a covariance": (line(noise=iv.GaussianNoise(cov=1e4 * np.eye(12) * u.mV**2, units="V")), Y),
    "a covariance alone": (line(noise=iv.GaussianNoise(cov=1e4 * np.eye(12) * u.mV**2)), Y * u.V),
    "a band": (line(noise=iv.GaussianNoise(cov=iv.covariance.Banded.stationary([100] * 12 * u.mV, [0]))), Y * u.V),
    "blocks": (
        line(noise=iv.GaussianNoise(cov=iv.covariance.block_diagonal([1e4] * 6 * u.mV**2, [0.01] * 6 * u.V**2))),
        Y * u.V,
    ),
    "a matrix as the model": (line(DESIGN * u.V, iv.GaussianNoise(sd=100)), 1e3 * Y * u.mV),
    "quantities as objects": (line(noise=VOLTS), pd.Series(list(1e3 * Y * u.mV), dtype=object)),
    "a prior in the units of sd": (
        line(noise=iv.GaussianNoise(sd=0.1 * u.V), prior=iv.Flat([1, 1] * u.V)),
        1e3 * Y * u.mV,
    ),
    "a model in other units": (line(lambda x: DESIGN @ x * u.Jy, iv.GaussianNoise(sd=100)), 1e3 * Y * u.mJy),
    "all three differ": (line(lambda x: Q(DESIGN @ x, "V"), iv.GaussianNoise(sd=1e5 * u.uV)), Q(1e3 * Y, "mV")),
    "an attribute": (line(noise=VOLTS), xr.DataArray(1e3 * Y, attrs={"units": "mV"})),
    "a quantity within xarray": (line(noise=VOLTS), xr.DataArray(Q(1e3 * Y, "mV"))),
    "a list of quantities": (line(noise=VOLTS), [y * u.V if i % 2 else 1e3 * y * u.mV for i, y in enumerate(Y)]),
    "a list with some quantities": (line(noise=VOLTS), [y if i % 2 else 1e3 * y * u.mV for i, y in enumerate(Y)]),
    "a name": (line(noise=VOLTS), pd.Series(1e3 * Y, name="signal [mV]")),
    "headings": (
        line(noise=iv.GaussianNoise(sd=0.1, units=u.V, channels=NAMES)),
        pd.Series(Y * np.tile([1, 1e3], 6), [f"{name} ({'Vm'[i % 2]}{'V' * (i % 2)})" for i, name in enumerate(NAMES)])[
            ::-1
        ],
    ),
    "brackets of the labels": (
        line(noise=iv.GaussianNoise(sd=0.1, units="K", channels=[f"{name} (V)" for name in NAMES])),
        pd.Series(Y, [f"{name} (V)" for name in NAMES]),
    ),
    "an offset": (line(noise=iv.GaussianNoise(sd=Q(0.1, "delta_degC"), units="K")), Q(Y - 273.15, "degC")),
    "groups": (
        line(noise=iv.GroupedNoise({"a": VOLTS, "b": iv.GaussianNoise(sd=100 * u.mV)}, groups="ab" * 6, units="V")),
        1e3 * Y * u.mV,
    ),
    "durations": (line(noise=iv.GaussianNoise(sd=0.1, units="min")), pd.to_timedelta(Y, "min").to_numpy()),
    "units on one side": (line(), xr.DataArray(Y, attrs={"units": "mV"})),
    "a model that inherits an attribute": (
        line(lambda x: x[0] + x[1] * xr.DataArray(T, attrs={"units": "s"}), VOLTS),
        Y,
    ),
}


@one_and_many
@pytest.mark.parametrize("case", CASES)
def test_one_answer_in_any_units(solve, case):
    assert_answer(solve(*CASES[case]), least_squares())


def test_infer_converts_too():
    assert_answer(by_infer(*CASES["all three differ"]), least_squares())


@one_and_many
@pytest.mark.parametrize(
    ("problem", "y", "message"),
    [
        (line(noise=VOLTS), Y * u.K, "'K', which cannot be converted to 'V'"),
        (line(noise=VOLTS), xr.DataArray(Y, attrs={"units": "counts"}), "cannot be converted"),
        (line(noise=iv.GaussianNoise(sd=0.1 * u.K)), Y * u.V, "cannot be converted"),
        (line(lambda x: DESIGN @ x * u.K), Y * u.V, "returned by.*cannot be converted"),
        (line(noise=VOLTS), [Y[:6], Y[6:] * u.mV], "some of its parts state units"),
        (line(), pd.to_timedelta(Y, "s").to_numpy(), "durations"),
        (line(noise=VOLTS), pd.to_timedelta(Y, "s").to_numpy(), "cannot be converted"),
        (line(), pd.date_range("2025", periods=12).to_numpy(), "dates"),
    ],
)
def test_what_cannot_be_converted_is_refused(solve, problem, y, message):
    with pytest.raises(iv.InputError, match=message):
        solve(problem, y)


@each_way
@pytest.mark.parametrize("minutes", [T / 60 * u.min, Q(T / 60, "min")], ids=["astropy", "pint"])
def test_an_input_stays_a_quantity_or_is_converted(solve, minutes):
    def seconds(t):
        return t.m_as("s") if hasattr(t, "m_as") else t.to_value("s")

    assert_answer(solve(line(lambda x, t: x[0] + x[1] * seconds(t)), Y, inputs={"t": minutes}), least_squares())
    stated = line(lambda x, t: x[0] + x[1] * t, input_units={"t": "s"})
    assert_answer(solve(stated, Y, inputs={"t": minutes}), least_squares())


def test_other_inputs_with_units():
    problem = line(lambda x, t: x[0] + x[1] * t, input_units={"t": u.s})
    for t in (pd.to_timedelta(T, "s").to_numpy(), xr.DataArray(1e3 * T, attrs={"units": "ms"}), T):
        assert_answer(by_retrieve(problem, Y, inputs={"t": t}), least_squares())
    assert problem.replace(noise=VOLTS).input_units == {"t": "s"} and not problem.replace(forward=np.sum).input_units
    with pytest.raises(iv.InputError, match="Input 't' is in 'm'"):
        iv.retrieve(problem, Y, inputs={"t": T * u.m})
    with pytest.raises(iv.InputError, match="'time', which is no input"):
        problem.replace(input_units={"time": "s"})
    quantities = line(lambda x, t: x[0] + x[1] * t.to_value("s"))
    assert iv.information(quantities, inputs={"t": T / 60 * u.min}).sd == approx(least_squares()[1], rel=1e-4)


@pytest.mark.parametrize(
    "spread", [{"sd": 500 * u.m}, {"cov": 25e4 * u.m**2}, {"precision": 4e-6 / u.m**2}, {"sd": 0.5}]
)
def test_a_prior_in_several_units(spread):
    prior = iv.Gaussian(2 * u.km, **spread, upper=Q(2400, "m"))
    result = iv.retrieve(iv.Problem(lambda x: x, prior, iv.GaussianNoise(sd=0.5)), 1, start=1500 * u.m)
    assert (result.x[0], result.sd[0], prior.upper[0]) == approx((1.5, 0.125**0.5, 2.4), rel=1e-4)
    assert prior.units == "km"
    assert result.history.iloc[0]["x"] == approx(1.5)


def test_a_covariance_builder_keeps_units():
    cov = iv.covariance.exponential([0, 1] * u.km, sd=500 * u.mK, length=500 * u.m)
    result = iv.information(iv.Problem(lambda x: 0 * x, iv.Gaussian([0, 0] * u.K, cov=cov), VOLTS))
    assert result.cov == approx(0.25 * np.exp(-2 * (1 - np.eye(2))))


def test_a_covariance_along_dates():
    days = pd.date_range("2025-01-01", periods=2)
    assert iv.covariance.exponential(days, 1, pd.Timedelta("12h"))[0, 1] == approx(np.exp(-2))
    with pytest.raises(iv.InputError, match="length must be a duration"):
        iv.covariance.exponential(days, 1, 3)


def test_a_batchs_own_arguments_are_converted():
    problem = iv.Problem(lambda x: x, iv.Gaussian(0, sd=1, units="V"), VOLTS)
    means = xr.DataArray([[2000.0], [4000.0]], attrs={"units": "mV"})
    batch = iv.retrieve_many(problem, [0, 0], prior_mean=means, noise_sd=1000 * u.mV, workers=0)
    assert batch.x.values.ravel() == approx([1, 2])


def test_a_noise_level_that_is_a_function_may_be_a_quantity():
    noise = iv.GaussianNoise(sd=lambda prediction: 100 * u.mV, units="V")
    assert_answer(by_retrieve(line(noise=noise), Y), least_squares())


def test_a_structured_covariance_keeps_units():
    field = iv.covariance.Stationary([0, 1] * u.km, sd=500 * u.mK, length=500 * u.m)
    for cov in (field, iv.covariance.Kronecker(np.eye(1), field.toarray() / 500**2, sd=500 * u.mK)):
        result = iv.information(iv.Problem(lambda x: 0 * x, iv.Gaussian([0, 0] * u.K, cov=cov), VOLTS))
        assert result.cov == approx(0.25 * np.exp(-2 * (1 - np.eye(2))))


def test_a_derived_quantity_is_converted_or_keeps_its_units():
    result = iv.retrieve(
        line(derived={"far": iv.Derived(lambda x: x[0] * u.km, units="m"), "own": lambda x: x[0] * u.km}), Y
    )
    assert result["far"].x == approx(1e3 * result.x[0]) and result.to_xarray().own.units == "km"


def test_a_table_of_one_row_or_one_column():
    for table in (
        pd.DataFrame({"signal [mV]": 1e3 * Y}),
        pd.DataFrame([1e3 * Y], columns=[f"{n} [mV]" for n in NAMES]),
    ):
        assert_answer(by_retrieve(line(noise=VOLTS), table), least_squares())


@one_and_many
def test_headings_under_a_noise_without_labels(solve):
    in_millivolts = pd.Series(1e3 * Y, [f"{name} [mV]" for name in NAMES])
    assert_answer(solve(line(noise=VOLTS), in_millivolts), least_squares())
    polarised = pd.Series(Y, [f"{frequency} ({side})" for frequency in range(1, 7) for side in "VH"])
    assert_answer(solve(line(noise=iv.GaussianNoise(sd=0.1, units="K")), polarised), least_squares())


def test_the_steps_of_a_random_walk_are_converted():
    problem = iv.Problem(lambda a: a, {"a": iv.Flat(0.0, units="V")}, iv.GaussianNoise(sd=1))
    batch = iv.retrieve_many(problem, [0, 3], linked={"a": iv.RandomWalk([0, 1], sd=1000 * u.mV)}, workers=0)
    # a² + (b − 3)² + (b − a)² is least at (1, 2).
    assert batch.a.values == approx([1, 2], abs=1e-3)


def test_the_units_that_a_plain_model_is_taken_to_have_are_told():
    result = iv.retrieve(line(noise=iv.GaussianNoise(sd=0.1 * u.V)), 1e3 * Y * u.mV)
    assert "taken to be in mV" in result.fit and "units='V'" in result.fit
    stated = iv.retrieve(line(noise=iv.GaussianNoise(sd=0.1 * u.V, units="V")), 1e3 * Y * u.mV)
    assert "taken to be" not in stated.fit
