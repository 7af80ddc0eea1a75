"""The true posterior: modes, samplers, and the verdict on the Gaussian answer."""

from .api import infer
from .marginal import Marginal
from .modes import Mode
from .result import Posterior
from .verdict import BlockVerdict, Verdict

__all__ = ["BlockVerdict", "Marginal", "Mode", "Posterior", "Verdict", "infer"]
