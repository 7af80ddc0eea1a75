"""The command

Seconds from start to exit of `inversa run` on what `inversa new` writes: 11 soundings of 5 channels, with results and
report. Each figure is the least of three runs. The first row is what Python takes to import the libraries that the
command's own process needs.
"""

import subprocess
import sys
import tempfile
import time

LIBRARIES = "import matplotlib.figure, netCDF4, scipy.linalg, scipy.special, xarray, zarr"
RUN = ["-m", "inversa", "run", "problem.py", "data.csv", "--overwrite"]


def seconds(arguments, folder):
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def run():
    cases = {
        "importing the libraries": ["-c", LIBRARIES],
        "`inversa --help`": ["-m", "inversa", "--help"],
        "`inversa check`": ["-m", "inversa", "check", "problem.py", "data.csv"],
        "`inversa run --method oe`": [*RUN, "--method", "oe"],
        "`inversa run`": RUN,
        "`inversa demo`": ["-m", "inversa", "demo"],
    }
    with tempfile.TemporaryDirectory() as folder:
        seconds(["-m", "inversa", "new"], folder)
        return [
            {"Command": name, "Seconds": f"{min(seconds(arguments, folder) for _ in range(3)):.1f}"}
            for name, arguments in cases.items()
        ]
