"""The ways to test one trained run."""

import dataclasses

LABEL_LEAK = "label_leak"


@dataclasses.dataclass(frozen=True, order=True)
class Trial:
    """How to caption a split. Each departure from the run's own way gets its own results.

    Attributes:
        beam_size: 0 for the run's own.
        router_noise: The deviation of Gaussian noise on the routers' logits (appendix 0.M).
        label_leak: Whether to give the model the true change label, as the authors' code does.
    """

    split: str = "test"
    beam_size: int = 0
    router_noise: float = 0.0
    label_leak: bool = False

    @property
    def name(self) -> str:
        """Its key in `results.json`, and its file's name in `predictions/`."""
        return (
            self.split
            + f"_beam{self.beam_size}" * bool(self.beam_size)
            + f"_noise{self.router_noise:g}" * bool(self.router_noise)
            + f"_{LABEL_LEAK}" * self.label_leak
        )
