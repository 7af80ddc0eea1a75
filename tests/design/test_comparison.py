import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from pytest import approx

import inversa as iv
from tests.analysis.sounder import WEIGHTS, Sounder, shows_itself

UNIT = iv.GaussianNoise(sd=1.0)


@pytest.mark.parametrize("options", [{}, {"joint": True}, {"singular": True}, {"backend": "jax"}])
def test_the_table_is_the_closed_form(options):
    sounders = {"all": Sounder(**options), "fewer": Sounder(missing=True, **options)}
    problem, covs = sounders["all"].problem, {}
    scenarios = {"all": problem, "fewer": iv.Scenario(problem, channels=[8, 0, 1, 3, 4, 5, 6, 7])}
    found = iv.compare_designs(scenarios, target="column")
    rank = 10 if options.get("singular") else 13
    for name, s in sounders.items():
        cov, row = s.sa - s.kernel @ s.sa, found.table.loc[name]
        covs[name] = np.log(np.linalg.eigvalsh(cov)[-rank:]).sum()
        assert_allclose(found.sd.loc[name][:13], np.sqrt(cov.diagonal()), rtol=1e-5)
        assert_allclose(found.shrinkage.loc[name][:13], cov.diagonal() / s.sa.diagonal(), rtol=1e-5)
        assert (row.dofs, row.bits) == approx(
            (s.kernel.trace(), -np.log2(np.linalg.det(np.eye(13) - s.kernel)) / 2), rel=1e-5
        )
        assert (row.A, row.c) == approx(
            ((cov.diagonal() / s.sa.diagonal()).sum(), WEIGHTS @ cov[6:12, 6:12] @ WEIGHTS), rel=1e-5
        )
        assert rank < 13 or approx(-covs[name], rel=1e-5) == row.D
    assert found.table.D_efficiency["fewer"] == approx(np.exp((covs["all"] - covs["fewer"]) / rank), rel=1e-5)
    assert found.table.channels.tolist() == [9, 8] and found.ranking == ["all", "fewer"] and shows_itself(found)


def test_half_the_noise_is_four_times_as_efficient_without_a_prior():
    problem = iv.Problem(lambda x: np.array([x[0], x[0] + x[1]]), iv.Flat([1.0, 2.0]), UNIT, derived={"s": sum})
    scenarios = {
        "now": problem,
        "quiet": problem.replace(noise=iv.GaussianNoise(sd=0.5)),
        "twice": [problem, problem],
        "one": iv.Scenario(problem, channels=[False, True]),
    }
    found = iv.compare_designs(scenarios, target="s", scale=1)
    efficiencies = found.table[["D_efficiency", "A_efficiency", "c_efficiency"]]
    assert_allclose(efficiencies, [[1, 1, 1], [4, 4, 4], [2, 2, 2], [0, 0, 1]], rtol=1e-5)
    assert found.table.A["now"] == approx(3) and found.shrinkage.loc["now"].eq(0).all() and shows_itself(found)
    with pytest.raises(iv.UndefinedError, match="list of plausible states"):
        iv.compare_designs(scenarios, draws=10)


def test_instruments_share_blocks_and_parameters_by_name():
    gas, line = iv.LogNormal(2.0, log_sd=0.5), {"line": iv.Gaussian(0.0, sd=0.3)}
    first = iv.Problem(lambda gas, line: np.array([gas + line]), {"gas": gas}, UNIT, parameters=line)
    second = iv.Problem(
        lambda cloud, gas, line, angle: np.array([angle * gas + cloud + line, cloud]),
        {"cloud": iv.Gaussian(0.0, sd=2.0), "gas": gas},
        iv.GaussianNoise(sd=0.5),
        parameters=line,
    )
    found = iv.compare_designs(
        {"first": first, "both": [first, iv.Scenario(second, inputs={"angle": 3.0})]}, at={"gas": 4.0}
    )
    k = np.array([[4, 0, 1], [24, 2, 2], [0, 2, 0]])
    cov = np.linalg.inv(k.T @ k + scipy.linalg.block_diag(4, 1 / 4, 1 / 0.09))
    assert found.sd.loc["both"].tolist() == approx([4 * cov[0, 0] ** 0.5, cov[1, 1] ** 0.5], rel=1e-5)
    assert found.table.D["both"] == approx(-np.log(cov[0, 0]), rel=1e-5) and np.isnan(found.sd.cloud["first"])
    with pytest.raises(iv.InputError, match="same prior for gas"):
        iv.compare_designs({"both": [first, first.replace(prior={"gas": iv.LogNormal(2.0, log_sd=0.6)})]})


def test_units_do_not_change_the_efficiencies():
    def efficiencies(unit):
        k = np.array([[1, 2], [3, 1], [1, -1]]) / [unit, 1]
        problem = iv.Problem(lambda x: k @ x, iv.Gaussian([0.0, 0.0], sd=[unit, 1]), UNIT)
        wide = problem.replace(prior=iv.Gaussian([0.0, 0.0], sd=[3 * unit, 1]))
        scenarios = {"a": problem, "b": iv.Scenario(problem, channels=[1]), "c": wide}
        return iv.compare_designs(scenarios).table.filter(like="efficiency")

    assert_allclose(efficiencies(1e-20), efficiencies(1.0), rtol=1e-5)


def test_the_ranking_changes_over_the_prior():
    # A sharp sensor is best at the centre, and saturates elsewhere.
    sharp = iv.Problem(lambda x: np.tanh(5 * x), iv.Gaussian(0.0, sd=1.0), UNIT)
    found = iv.compare_designs({"sharp": sharp, "broad": sharp.replace(forward=lambda x: 3 * x)}, draws=150)
    x = np.linspace(-6, 6, 4001)
    density, merit = np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi), np.log(1 + 25 / np.cosh(5 * x) ** 4)
    assert found.average.D["sharp"] == approx(
        np.trapezoid(density * merit, x), abs=3 * found.by_state.loc["sharp"].sem()
    )
    assert found.average.best["sharp"] == approx(np.trapezoid(density * (merit > np.log(10)), x), abs=0.08)
    assert (found.ranking, found.average_ranking) == (["sharp", "broad"], ["broad", "sharp"])
    assert found.ranking_changes and "CHANGES: broad overtakes sharp." in str(found) and shows_itself(found)


def test_a_linear_ranking_stays_even_with_ties():
    problem = Sounder().problem
    scenarios = {
        "all": problem,
        "same": iv.Scenario(problem, channels=range(9)),
        "one": iv.Scenario(problem, channels=[0]),
    }
    found = iv.compare_designs(scenarios, draws=3)
    assert not found.ranking_changes and found.average.best.tolist() == approx([0.5, 0.5, 0])


def test_states_where_the_model_fails_are_counted():
    problem = iv.Problem(np.sqrt, iv.Gaussian(1.0, sd=1.0), UNIT)
    assert "no linearisation at 1 of 3 states" in str(iv.compare_designs({"a": problem}, draws=[1.0, 2.0, -1.0]))
    with pytest.raises(iv.UndefinedError, match="2 of 3 states"):
        iv.compare_designs({"a": problem}, draws=[1.0, -2.0, -1.0])


def test_scenarios_of_one_problem_share_its_calls():
    calls = []
    problem = iv.Problem(lambda x: calls.append(1) or x * [1, 2, 3], iv.Gaussian(0.0, sd=1.0), UNIT)
    iv.information(problem)
    once = len(calls)
    iv.compare_designs({i: iv.Scenario(problem, channels=[i]) for i in range(3)})
    assert len(calls) == 2 * once


def test_bad_scenarios():
    problem = iv.Problem(lambda x: x, iv.Gaussian(0.0, sd=1.0), UNIT)
    finer = problem.replace(prior=iv.Gaussian([0.0, 0.0], sd=1.0))
    for scenarios, options, message in [
        ([problem], {}, "dict by name"),
        ({"a": 3}, {}, "'a' must be a Problem"),
        ({"a": problem}, {"reference": "b"}, "the scenarios are a"),
        ({"a": problem, "b": finer}, {}, "share no block"),
    ]:
        with pytest.raises(iv.InputError, match=message):
            iv.compare_designs(scenarios, **options)


def test_half_of_many_banded_channels():
    # Every other channel is kept, so the correlation between neighbours drops out.
    m = 40_000
    noise = iv.GaussianNoise(cov=iv.covariance.Banded.stationary(np.ones(m), [0.4]))
    problem = iv.Problem(lambda x: np.full(m, x[0]), iv.Gaussian(0.0, sd=1.0), noise)
    found = iv.compare_designs({"half": iv.Scenario(problem, channels=np.arange(m) % 2 == 0)})
    assert found.sd.x.item() ** -2 == approx(1 + m / 2)


def test_the_margin_is_told_for_the_element_in_which_the_winner_gains_most_on_the_next():
    def measured(*sds):
        return iv.Problem(
            lambda a, b: np.array([a, b]), {"a": iv.Flat(1.0), "b": iv.Flat(1.0)}, iv.GaussianNoise(sd=sds)
        )

    study = iv.compare_designs({"best": measured(1, 1), "next": measured(1.1, 2), "last": measured(9, 0.9)})
    assert "the sd of b is 1, against 2" in " ".join(study.conclusion)
