"""Carbon dioxide from spectra at 1.6 µm, with a line-by-line model that runs on NumPy and JAX.

`ground_based` and `satellite` are simulations that need no files. `measured` states the problem for a real spectrum
of the sun, and `python -m inversa.examples.co2` solves it from your files.
"""

from .absorption import cross_section
from .atmosphere import Atmosphere
from .files import read_atmosphere, read_solar_lines, read_spectrum
from .ground import ground_based, measured
from .hitran import Lines, read_par
from .orbit import Reflection, satellite
from .transmission import SolarLines, Spectrometer, Transmission

__all__ = [
    "Atmosphere",
    "Lines",
    "Reflection",
    "SolarLines",
    "Spectrometer",
    "Transmission",
    "cross_section",
    "ground_based",
    "measured",
    "read_atmosphere",
    "read_par",
    "read_solar_lines",
    "read_spectrum",
    "satellite",
]
