"""`inversa new`, `check`, `design` and `demo`."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from inversa.cli.arguments import DEMOS
from inversa.cli.forecast import duration


def test_what_new_writes_works_with_every_command(inversa, no_report, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert inversa("new").code == 0
    assert inversa("check problem.py").code == inversa("check problem.py data.csv").code == 0
    done = inversa("run problem.py data.csv --json")
    assert done.code == 0
    water, sd = np.transpose([(row["water"], row["water_sd"]) for row in done.rows])
    assert np.all(np.abs(water - np.linspace(1.6, 2.6, 11)) < 4 * sd)

    study = inversa("design problem.py --target water --select 2 -o out")
    assert study.code == 0 and "the ranking is half the noise" in study.out and "nm940" in study.out
    assert "half the noise" in Path("out/design.html").read_text(encoding="utf-8")
    assert inversa("design problem.py -o out").code == 2


def test_new_replaces_nothing(inversa, linear):
    Path("problem.py").unlink()
    assert inversa("new").code == 2
    assert Path("data.csv").read_text() == linear.clean and not Path("problem.py").exists()


@pytest.mark.parametrize(
    ("old", "new", "code", "finding"),
    [
        ("", "", 0, r"ok +shapes +2 unknowns in x \(2\); 3 channels"),
        ("gain * K @ x", "np.float32(gain * K @ x)", 0, "note +precision +The output is in single precision"),
        ("gain * K @ x", "np.round(gain * K @ x, 4)", 0, "note +precision +The output is rounded"),
        (
            "gain * K @ x",
            "gain * K @ x + np.random.default_rng(next(SEEDS)).normal(0, 1e-4, 3)",
            0,
            "note +precision +Two calls",
        ),
        ("gain * K @ x", "np.log(gain * K @ x + [1, 0, 1])", 1, "FAIL +model +.* not finite in channel b"),
        ("gain * K @ x", "K[:, 0] * x[0]", 0, r"note +information .*No channel responds to x\[high\]"),
        ("sd=1.0", "cov=[[1, 1], [1, 1]]", 0, "note +covariances +The prior is singular"),
        ("    forward,", "    iv.Model(forward, jacobian=lambda x, gain: gain * K),", 0, "ok +Jacobian +.*agrees"),
        (
            "    forward,",
            "    iv.Model(forward, jacobian=lambda x, gain: K + [0, x[0]]),",
            1,
            r"FAIL +Jacobian +.*x\[high\]",
        ),
    ],
)
def test_check_finds_each_kind_of_trouble(inversa, linear, old, new, code, finding):
    Path("problem.py").write_text("SEEDS = iter(range(10**6))\n" + linear.source.replace(old, new))
    checked = inversa("check problem.py data.csv")
    assert checked.code == code and re.search(finding, checked.out), checked.out


def test_check_names_the_line_of_a_bad_covariance_and_a_missing_input(inversa, linear):
    assert "--input gain=VALUE" in inversa("check problem.py").err
    Path("problem.py").write_text(linear.source.replace("sd=1.0", "cov=[[1, 2], [2, 1]]"))
    refused = inversa("check problem.py --input gain=1")
    assert refused.code == 2 and re.search(r"problem\.py, line 13.*eigenvalue.*-1", refused.err)


@pytest.mark.parametrize(
    ("seconds", "text"), [(3.21e-5, "32 µs"), (0.2, "0.2 s"), (2700, "45 min"), (1e8, "1,200 days")]
)
def test_durations(seconds, text):
    assert duration(seconds) == text


def test_design_gives_the_commands_inputs_to_the_scenarios(inversa, linear):
    scenarios = 'scenarios = {"all": problem, "two": iv.Scenario(problem, channels=["a", "b"])}\n'
    Path("problem.py").write_text(linear.source + scenarios)
    study = inversa("design problem.py --input gain=1 --target total --select 1")
    # Channel c measures the total itself: its variance is 1 / (1/2 + 1/0.5²).
    assert study.code == 0 and "the ranking is all and two" in study.out and f"{4.5**-0.5:.3g}" in study.out
    assert "--select" in inversa("design problem.py --input gain=1 --select 4").err


def test_the_tour_leads_with_infer_and_writes_nothing(inversa, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tour = inversa("demo")
    assert tour.code == 0 and not list(tmp_path.iterdir())
    assert (
        tour.out.index("Posterior: reliable")
        < tour.out.index("optimal estimation  3.080 ± 0.081")
        < tour.out.index("xco2")
    )
    shares = re.findall(r"(?:infer|plain MCMC) .* ([\d.]+)%", tour.out.partition("Three ways")[2])
    assert_allclose(np.array(shares, float), [4.42, 4.42], rtol=0.4)


@pytest.mark.parametrize("name", DEMOS)
def test_each_example_writes_its_report(inversa, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    assert inversa(f"demo {name}").code == 0
    report = Path(f"demo-{name}/report.html").read_text(encoding="utf-8")
    assert "<svg" in report or "<img" in report
    assert inversa(f"demo {name}").code == 2
