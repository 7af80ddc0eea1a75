"""The region of the prior that emulators and a batch's search explore."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import inversa as iv
from inversa.posterior.prior_region import PriorRegion


def region_of(prior):
    space = iv.Problem(lambda x: x, prior, iv.GaussianNoise(sd=1)).space
    return space, PriorRegion.of(space, space.centre)


@pytest.mark.parametrize("prior", [stats.loguniform(0.01, 100), stats.halfcauchy(), stats.expon(), stats.t(5)])
def test_it_has_the_quantiles_of_a_skewed_prior(prior):
    space, region = region_of(prior)
    levels = np.array([[0.1], [0.5], [0.9]])
    assert prior.cdf(space.state(region.at(stats.norm.ppf(levels)))) == pytest.approx(levels, abs=0.05)


@given(st.floats(-4, 4))
def test_its_coordinates_invert_and_mirror_into_the_bounds(score):
    space, region = region_of(stats.loguniform(0.01, 100))
    u = region.at(np.array([[score]]))
    assert region.standard(u) == pytest.approx(score, abs=1e-6)
    assert space.inside(region.mirrored(space, u, None)).all()
