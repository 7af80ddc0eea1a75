"""Retrieve a CO2 profile and its column from a measured spectrum of the sun."""

import argparse
import importlib.util
import sys
from collections.abc import Sequence

import inversa as iv

from . import Spectrometer, measured, read_atmosphere, read_par, read_solar_lines, read_spectrum

_NO_FIT_TEST = "The noise was estimated from the residuals, so the fit cannot be tested against it."


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m inversa.examples.co2", description=__doc__)
    add = parser.add_argument
    add("spectrum", help="CSV file with the columns wavenumber (cm⁻¹) and signal")
    add("--lines", required=True, nargs="+", metavar="PAR", help="HITRAN files with the lines of CO2 and H2O")
    add(
        "--atmosphere",
        required=True,
        metavar="CSV",
        help="levels: altitude_km, pressure_atm, temperature_K, air_density_cm3, co2_vmr, h2o_vmr, slant_path_km",
    )
    add("--solar-lines", metavar="CSV", help="the sun's lines: wavenumber, optical_depth, wing_width, doppler_width")
    add("--surface-pressure", required=True, type=float, metavar="HPA", help="at the spectrometer")
    add("--max-path-difference", required=True, type=float, metavar="CM", help="of the spectrometer")
    add("--field-of-view", required=True, type=float, metavar="RAD", help="its full angle")
    add(
        "--window",
        nargs=2,
        type=float,
        default=(6180.0, 6260.0),
        metavar=("FROM", "TO"),
        help="the wavenumbers to fit (default: 6180 6260)",
    )
    add(
        "--line-strength-sd",
        type=float,
        default=0.01,
        metavar="SD",
        help="the relative error common to CO2's lines (default: 0.01)",
    )
    add(
        "--backend",
        choices=["jax", "numpy"],
        default="jax" if importlib.util.find_spec("jax") else "numpy",
        help="(default: jax if it is installed)",
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the script. The exit code is 1 if the retrieval did not converge, and 2 for bad input."""
    parser = _parser()
    options = parser.parse_args(argv)
    try:
        wavenumber, signal = read_spectrum(options.spectrum, options.window)
        problem = measured(
            wavenumber,
            signal,
            read_par(*options.lines),
            read_atmosphere(options.atmosphere, options.surface_pressure),
            Spectrometer(options.max_path_difference, options.field_of_view),
            read_solar_lines(options.solar_lines) if options.solar_lines else None,
            line_strength_sd=options.line_strength_sd,
            backend=options.backend,
        )
        retrieval = iv.retrieve(problem, signal)
    except iv.InputError as error:
        print(f"{parser.prog}: error: {error}", file=sys.stderr)
        return 2
    summary = retrieval.summary()
    print(summary._replace(parts=[_NO_FIT_TEST if part == retrieval.fit else part for part in summary.parts]).text())
    return 0 if retrieval.converged else 1


if __name__ == "__main__":
    sys.exit(main())
