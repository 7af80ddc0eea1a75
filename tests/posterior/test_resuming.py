"""Going on from a saved result, also one of format 1, and from a checkpoint."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import inversa as iv
from tests.posterior.exact import assert_moments

FORMAT_1 = Path(__file__).parents[1] / "store" / "format_1" / "posterior.nc"


def square(calls, function=np.square, **options):
    """It is measured as 9.5. Each call of its model is added to a list."""
    model = iv.Model(lambda x: calls.append(1) or function(x), expensive=False, **options)
    prior, derived = iv.Gaussian(2.0, sd=2.0, units="m"), {"double": lambda x: 2 * x}
    return iv.Problem(model, prior, iv.GaussianNoise(sd=0.5), derived=derived)


def test_a_finished_posterior_of_format_1_is_checked_and_keeps_its_draws():
    stored = iv.load(FORMAT_1)
    result = iv.infer(square([]), 9.5, resume=stored, ess=400)
    assert result.reliable and np.isin(stored.values, result.values).all()
    # The search and the check of the tails are made anew, since that release could miss a mode.
    assert result.calls > stored.calls + 64 and result.searched != stored.searched


def test_the_draws_of_format_1_count_towards_a_larger_ess():
    stored, calls, anew = iv.load(FORMAT_1), [], []
    result = iv.infer(square(calls), 9.5, resume=stored, ess=1000)
    assert np.isin(stored.values, result.values).all() and 1000 <= result.ess < 1100
    assert_moments(result, 2.805499, 1.266184)
    assert result.log_evidence == approx(-3.530745, abs=4 * result.log_evidence_error)
    iv.infer(square(anew), 9.5, ess=1000)
    assert len(calls) < len(anew) - stored.ess and result.calls == stored.calls + len(calls)


def test_a_saved_result_is_retraced_with_its_jacobians(tmp_path):
    calls, options = [], {"jacobian": lambda x: 2 * x}
    iv.save(first := iv.infer(square([], **options), 9.5), tmp_path / "result.nc")
    again = iv.infer(square(calls, **options), 9.5, resume=iv.load(tmp_path / "result.nc"))
    assert np.array_equal(again.values, first.values) and len(calls) == 1 and again.calls == first.calls + 1


KILLED = """
import os, signal, sys, numpy as np
from tests.posterior.test_resuming import iv, square
calls = []
dying = lambda x: os.kill(os.getpid(), signal.SIGKILL) if len(calls) == 1200 else np.square(x)
iv.infer(square(calls, dying), 9.5, checkpoint=sys.argv[1])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGKILL")
def test_a_killed_run_goes_on_from_its_checkpoint(tmp_path):
    path, calls, whole = tmp_path / "calls", [], []
    assert subprocess.run([sys.executable, "-c", KILLED, path], cwd=Path(__file__).parents[2]).returncode == -9
    with path.open("ab") as file:
        file.write(b"\x93NUMPY\x01\x00 a batch that was cut off")
    result = iv.infer(square(calls), 9.5, checkpoint=path)
    assert np.array_equal(result.values, iv.infer(square(whole), 9.5).values)
    # It loses the batch in flight, and tests the model at three states.
    assert len(calls) <= len(whole) - 1200 + 64 + 3
    calls.clear()
    assert np.array_equal(iv.infer(square(calls), 9.5, checkpoint=path).values, result.values) and len(calls) == 3


def test_a_checkpoint_of_something_else_is_refused_and_kept(tmp_path):
    path = tmp_path / "calls"
    iv.infer(square([]), 9.5, checkpoint=path, ess=100)
    before = path.read_bytes()
    for problem, y in [(square([]), 9.0), (square([], lambda x: 1.01 * x**2), 9.5)]:
        with pytest.raises(iv.StoreMismatchError, match="Delete it"):
            iv.infer(problem, y, checkpoint=path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("content", [b"", b"notes of mine", FORMAT_1.read_bytes()], ids=["empty", "text", "result"])
def test_a_file_that_is_no_checkpoint_is_left_alone(tmp_path, content):
    (path := tmp_path / "file").write_bytes(content)
    with pytest.raises(iv.InputError, match="not a checkpoint"):
        iv.infer(square([]), 9.5, checkpoint=path)
    assert path.read_bytes() == content
