import subprocess
import sys

import numpy as np
import pytest

import inversa as iv
from inversa.examples import co2


def test_the_ground_based_column_is_recovered():
    retrieval = iv.retrieve(*co2.ground_based())
    assert retrieval.converged
    assert retrieval.p_value > 0.01
    assert abs(retrieval["xco2"].x - 422.0) < 3 * retrieval["xco2"].sd < 1.5
    assert abs(retrieval["shift"].x - 0.003) < 3 * retrieval["shift"].sd < 0.001


def test_the_simulations_need_no_jax():
    code = (
        "import sys, inversa as iv; from inversa.examples import co2;"
        "iv.retrieve(*co2.ground_based()); iv.retrieve(*co2.satellite()); assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_both_back_ends_retrieve_the_same_sounding():
    pytest.importorskip("jax")
    plain, compiled = (iv.retrieve(*co2.satellite(backend)) for backend in ("numpy", "jax"))
    np.testing.assert_array_less(abs(plain.x - compiled.x), 0.02 * plain.sd)
    np.testing.assert_allclose(plain.sd, compiled.sd, rtol=0.01)
