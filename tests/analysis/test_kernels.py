import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import inversa as iv
from tests.analysis.sounder import SPANS, WEIGHTS, Sounder, shows_itself


@pytest.mark.parametrize("options", [{}, {"singular": True, "missing": True}, {"joint": True}])
def test_blocks_of_the_closed_form(options):
    s = Sounder(**options)
    result = s.retrieve()
    kernel, column = iv.block_kernel(result, "t"), iv.column_kernel(result, "column")
    assert_allclose(kernel.matrix, s.kernel[:6, :6], atol=1e-6)
    assert_allclose(kernel.cross["q"], s.kernel[:6, 6:12], atol=1e-6)
    assert_allclose(kernel.cross["lines"], s.gain[:6] @ s.kb[:, 1:], atol=1e-6)
    assert_allclose(kernel.response, s.kernel[:6, :6].sum(axis=1), atol=1e-6)
    assert sum(iv.block_kernel(result, name).dofs for name in SPANS) == approx(result.dofs)
    assert_allclose(column.kernel["t"], WEIGHTS @ s.kernel[6:12, :6], atol=1e-6)
    assert_allclose(column.normalised["q"], WEIGHTS @ s.kernel[6:12, 6:12] / WEIGHTS, atol=1e-6)
    assert list(column.normalised) == ["q"]
    assert shows_itself(kernel) and shows_itself(column) and shows_itself(iv.block_kernel(result, "offset"))
    assert kernel.to_xarray().kernel_q.units == "(K)/(g/kg)"


def blurred(grid):
    """Heat-kernel smoothing: the prior's correlation is Gaussian, and many weak channels see one cell each."""
    widths = np.abs(np.gradient(grid))
    prior = iv.Gaussian(np.zeros(len(grid)), cov=iv.covariance.gaussian(grid, 1.0, 1.5), coords=grid)
    model = iv.Model(lambda x: x, jacobian=lambda x: np.eye(len(x)))
    return iv.block_kernel(iv.information(iv.Problem(model, prior, iv.GaussianNoise(sd=100 / np.sqrt(widths)))))


@pytest.mark.parametrize("direction", [1, -1])
def test_resolution_does_not_depend_on_the_spacing(direction):
    # With weak data A = Sₐ Sₑ⁻¹, so its density is exp(−(Δz / 1.5)²) / 100² on any grid.
    grid = np.concatenate([np.arange(0, 10, 0.1), np.arange(10, 20, 0.3)])[::direction]
    kernel, middle = blurred(grid), np.abs(grid - 10) < 4
    assert_allclose(kernel.fwhm[middle], 2 * 1.5 * np.sqrt(np.log(2)), rtol=0.01)
    assert_allclose(kernel.resolution[middle], 100**2, rtol=0.01)
    assert_allclose(kernel.spread[middle], 3 * 1.5 / np.sqrt(2 * np.pi), rtol=0.02)
    assert np.isnan(kernel.fwhm[[0, -1]]).all()


def test_a_perfect_retrieval_resolves_its_cells():
    problem = iv.Problem(lambda x: x, iv.Flat(np.ones(4)), iv.GaussianNoise(sd=1.0))
    kernel = iv.block_kernel(iv.information(problem), grid=[0, 1, 3, 7])
    assert_allclose([kernel.resolution, kernel.spread], [[1, 1.5, 3, 4]] * 2)
    with pytest.raises(iv.UndefinedError, match="no grid"):
        _ = iv.block_kernel(iv.information(problem)).resolution


def test_a_lognormal_kernel_is_the_response_of_the_logarithm():
    k, median = np.array([[1.0, 0.02, 0.0], [0.2, 0.03, 0.001]]), np.array([1.0, 50.0, 900.0])
    problem = iv.Problem(
        lambda x: k @ x,
        iv.LogNormal(median, log_sd=0.5),
        iv.GaussianNoise(sd=0.1),
        derived={"parts": lambda x: np.array([x[0] + x[1], x[2]])},
    )
    base = iv.information(problem)
    moved = iv.retrieve(problem, k @ (median * 1.0001), tolerance=1e-8)
    assert_allclose(iv.block_kernel(base).response, np.log(moved.x / median) / 1e-4, rtol=1e-3)
    column = iv.column_kernel(base, "parts")
    assert_allclose(column.kernel["x"] @ median, (moved["parts"].x - base["parts"].x) / 1e-4, rtol=1e-3)
    assert np.isnan(column.normalised["x"][0, 2]) and shows_itself(column)


def test_the_wrong_kind_of_name_gives_the_remedy():
    result = Sounder().retrieve()
    with pytest.raises(iv.InputError, match="use `column_kernel`"):
        iv.block_kernel(result, "column")
    with pytest.raises(iv.InputError, match="use `block_kernel`"):
        iv.column_kernel(result, "t")
    with pytest.raises(iv.InputError, match="own position"):
        iv.block_kernel(result, "t", grid=[0, 1, 1, 2, 3, 4])
