"""The true posterior: modes, samplers, and the verdict on the Gaussian answer."""

from .api import infer
from .calibration import Calibration, calibrate
from .marginal import Marginal
from .modes import Mode
from .result import Posterior
from .verdict import BlockVerdict, Verdict

__all__ = ["BlockVerdict", "Calibration", "Marginal", "Mode", "Posterior", "Verdict", "calibrate", "infer"]
