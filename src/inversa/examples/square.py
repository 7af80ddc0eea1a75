"""The smallest problem whose Gaussian answer is wrong: a measurement of x² cannot tell x from −x.

Optimal estimation gives 3.080 ± 0.081. The true posterior has a second mode near −3.07 with 4.4% of the mass, so its
mean and sd are 2.81 ± 1.27.
"""

import numpy as np

import inversa as iv
from inversa.arrays import Array


def square() -> tuple[iv.Problem, Array]:
    """F(x) = x² measured as 9.5 ± 0.5, with the prior 2 ± 2.

    Returns:
        The problem and the measurement.
    """
    model = iv.Model(lambda x: x**2, vectorized=True)
    return iv.Problem(model, prior=iv.Gaussian(2.0, sd=2.0), noise=iv.GaussianNoise(sd=0.5)), np.array([9.5])
