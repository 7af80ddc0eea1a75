"""The bias of the joint mode, against closed forms and against marginal posteriors on a grid."""

import numpy as np
import pytest
import xarray as xr
from scipy.special import logsumexp

import inversa as iv
from tests.linked.test_verdict import QUIET, T, simulated


def noise_level(count):
    """Soundings of 6 channels with a mean each. The joint mode of their noise level is √(5/6) of the truth."""
    problem = iv.Problem(
        iv.Model(lambda mean: mean[:, None] * np.ones(6), vectorized=True),
        {"mean": iv.Flat(0.0), "level": iv.LogNormal(1.0, log_sd=1.0, units="K")},
        iv.GaussianNoise(sd=lambda prediction, level: level + 0 * prediction),
    )
    return problem, 2.0 * np.random.default_rng(0).standard_normal((count, 6))


def assert_is_the_bias(batch, ys):
    # In the log of the level, the first order is −1/12 and the whole is log √(5/6), which is 9% more.
    level, unbiased = float(batch.level.mean()), np.sqrt(ys.var(axis=1, ddof=1).mean())
    assert float(batch.level_mode_bias) / level == pytest.approx(-1 / 12, rel=0.05)
    assert level / unbiased == pytest.approx(np.sqrt(5 / 6), rel=0.005)


def test_a_biased_mode_is_told_wherever_its_numbers_are(tmp_path):
    (problem, ys), options = noise_level(600), {"shared": ["level"], "store": tmp_path / "day.zarr", **QUIET}
    for _ in ("solved", "read from the finished store"):
        with pytest.warns(iv.ReliabilityWarning, match=r"level is 0.1\d K too low.*infer_many"):
            batch = iv.retrieve_many(problem, ys, **options)
        assert batch.biased and "biased" in batch.summary
    assert_is_the_bias(batch, ys)
    with pytest.warns(iv.ReliabilityWarning, match="biased"):
        iv.average(xr.open_zarr(options["store"]), "mean")
    iv.write_report(tmp_path / "report.html", batch)
    assert "do not quote" in (tmp_path / "report.html").read_text()


def test_a_slowly_linked_block_has_the_same_bias():
    problem, ys = noise_level(600)
    with pytest.warns(iv.ReliabilityWarning, match="too low"):
        batch = iv.retrieve_many(problem, ys, linked={"level": iv.RandomWalk(range(600), sd=1e-3)}, **QUIET)
    assert_is_the_bias(batch, ys)


@pytest.mark.parametrize(
    ("function", "own"),
    [
        (lambda x, s: s * np.sin(3 * T + x), (0, 0.5, None)),
        (lambda x, s: x * np.exp(-s * T), (2, 1, None)),
        (lambda x, s: x * T + s, (0, 1, 0)),
    ],
    ids=["own phase", "own amplitude", "own bound"],
)
def test_the_bias_is_that_on_a_grid(function, own):
    problem, ys = simulated(function, own, (1, 1, None), 400, 1.0, 0.3)
    with pytest.warns(iv.ReliabilityWarning, match="biased"):
        batch = iv.retrieve_many(problem, ys, shared=["s"], **QUIET)
    edges = np.linspace(own[0] - 4 * own[1] if own[2] is None else own[2], own[0] + 4 * own[1], 201)
    x, s = (edges[1:] + edges[:-1]) / 2, float(batch.s) + float(batch.s_sd) * np.linspace(-8, 8, 81)
    predictions, log_prior = function(x[:, None], s[:, None, None]) / 0.3, -(((x - own[0]) / own[1]) ** 2) / 2
    logs = [logsumexp(ys / 0.3 @ each.T - (each**2).sum(axis=1) / 2 + log_prior, axis=1).sum() for each in predictions]
    true = float(batch.s) - s[np.argmax(logs - (s - 1) ** 2 / 2)]
    assert abs(batch.s_mode_bias - true) < 0.2 * abs(true) + 2 * batch.s_mode_bias_error


def test_a_linear_batch_has_none_and_few_soundings_show_that():
    states = []
    problem, ys = simulated(lambda x, s: states.append(len(x)) or x * T + s, (0, 1, None), (0, 1, None), 2500, 0.5, 0.3)
    batch = iv.retrieve_many(problem, ys, shared=["s"], **QUIET)
    assert not batch.biased and abs(batch.s_mode_bias) < 1e-3 * batch.s_sd
    # The fit itself takes three passes or four, at three or four calls each.
    assert sum(states) < 17 * len(ys)


def test_many_short_passes_show_their_progress(monkeypatch, capsys):
    monkeypatch.setattr("inversa.progress._QUIET_SECONDS", 0.0)
    problem, ys = simulated(lambda x, s: x * T + s, (0, 1, None), (0, 1, None), 5, 0.5, 0.3)
    iv.retrieve_many(problem, ys, shared=["s"], workers=0)
    lines = [line for line in capsys.readouterr().err.splitlines() if line.startswith("solving together")]
    assert len(lines) == 2 and int(lines[-1].split()[2]) >= 2
