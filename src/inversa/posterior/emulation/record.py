"""What a result says of its emulator."""

from dataclasses import dataclass, field

from ..checkpoint import NO_CALLS, Calls


@dataclass(frozen=True, eq=False)
class Emulation:
    """How an emulator served a run of `infer`.

    Attributes:
        outcome: `"accepted"` if the draws come from the emulator and true calls certified them, `"weighted"` if it only
            proposed draws that true calls then weighted, `"refused"` if the true model was sampled directly, or
            `"unfinished"`.
        regression: Its kind, in words.
        training_calls: The true calls that it learnt from, beyond those of the retrieval.
        test_calls: The fresh true calls at its draws.
        error: What those measured: the largest change that its errors make to a mean, in sds, or to an sd, relatively.
        predictions: Its own at the draws, if it was accepted and has all channels.
    """

    outcome: str
    regression: str
    training_calls: int
    test_calls: int
    error: float
    predictions: Calls = field(default=NO_CALLS, repr=False)

    def describe(self) -> str:
        """In a sentence."""
        emulator = f"An emulator ({self.regression}, from {self.training_calls:,} calls)"
        return {
            "accepted": f"{emulator} stood in for the model. At {self.test_calls:,} fresh calls, its errors changed no "
            f"mean or sd by more than {max(self.error, 0.001):.2g} sd. The Monte Carlo errors include them.",
            "weighted": f"{emulator} was too rough to stand in for the model, so {self.test_calls:,} true calls "
            "weighted its draws.",
            "refused": f"{emulator} was refused, so the model itself was sampled.",
            "unfinished": f"{emulator} was not yet certified.",
        }[self.outcome]
