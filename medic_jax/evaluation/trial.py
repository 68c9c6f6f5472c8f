"""The options for testing a trained run."""

import dataclasses

LABEL_LEAK = "label_leak"


@dataclasses.dataclass(frozen=True, order=True)
class Trial:
    """How to caption a split. Each combination of options has its own results.

    Attributes:
        beam_size: The beam size, or 0 to use the run's setting.
        router_noise: The standard deviation of Gaussian noise on router logits (appendix 0.M).
        label_leak: Whether to give the model the true change label, as the authors' code does.
    """

    split: str = "test"
    beam_size: int = 0
    router_noise: float = 0.0
    label_leak: bool = False

    @property
    def name(self) -> str:
        """The trial's key in `results.json`, and the name of its file in `predictions/`."""
        return (
            self.split
            + f"_beam{self.beam_size}" * bool(self.beam_size)
            + f"_noise{self.router_noise:g}" * bool(self.router_noise)
            + f"_{LABEL_LEAK}" * self.label_leak
        )
