"""Every setting of a run, with its default and its allowed values.

The defaults are the paper's for CLEVR-DC. A field without one gets it from the backbone.
"""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Literal


@dataclasses.dataclass(frozen=True)
class Rule:
    """A condition on a number, or on each number of a tuple, and its wording in an error."""

    holds: Callable[[float], bool]
    wording: str


def _between(low: int, high: int) -> Rule:
    return Rule(lambda x: low <= x <= high, f"from {low} to {high}")


MAX_BEAM_SIZE = 64
DISCOVER = "discover"

Count = Annotated[int, Rule(lambda n: 1 <= n < 2**31, "at least 1 and below 2**31")]
Natural = Annotated[int, Rule(lambda n: 0 <= n < 2**31, "at least 0 and below 2**31")]
Positive = Annotated[float, Rule(lambda x: x > 0, "above 0")]
NonNegative = Annotated[float, Rule(lambda x: x >= 0, "at least 0")]
Rate = Annotated[float, Rule(lambda x: 0 <= x < 1, "at least 0 and below 1")]
Share = Annotated[float, _between(0, 1)]
Cosine = Annotated[float, _between(-1, 1)]
Pixels = Annotated[int, _between(16, 2048)]
Location = Annotated[str, Rule(lambda _: True, "a path, or a name on the Hugging Face Hub")]
Recipe = Literal["paper", "released"]
Resize = Literal["pillow", "opencv"]
RoutingKind = Literal["two_stage", "one_stage", "agnostic"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class SyntheticSettings:
    seed: Natural = 0  # Separate from the run's seed, so that runs of any seed share their data.
    train_pairs: Count = 6_000
    validation_pairs: Count = 300
    test_pairs: Count = 600
    pairs_per_scene: Annotated[int, _between(1, 12)] = 1
    image_size: tuple[Pixels, Pixels] = (160, 240)
    objects: tuple[Count, Count] = (3, 6)
    viewpoint: Share = 0.1
    most_changes: Annotated[int, _between(1, 3)] = 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class PhotosSettings:
    seed: Natural = 0
    pairs: Count = 16_000
    validation_pairs: Count = 256
    test_pairs: Count = 160


@dataclasses.dataclass(frozen=True, kw_only=True)
class CustomSettings:
    seed: Natural = 0  # Seeds the split, so that runs of any seed are tested on the same pairs.
    asymmetric: str = "auto"
    rules: str = ""
    rename: str = ""


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataSettings:
    name: str = "synthetic"
    source: Location = ""
    types: Location = ""
    strict: bool = False
    max_length: Annotated[int, _between(3, 1024)] = 40
    multi_change: bool = False
    label_noise: Share = 0.0
    leave_out: str = ""
    reassign: str = ""
    synthetic: SyntheticSettings = SyntheticSettings()
    photos: PhotosSettings = PhotosSettings()
    custom: CustomSettings = CustomSettings()
    columns: str = ""
    encoding: str = ""
    reader_version: Annotated[int, _between(1, 3)] = 3  # An existing run keeps its own.
    swap_distractors: bool = False  # New runs on CLEVR-Change have True.

    @property
    def discovers_types(self) -> bool:
        return self.types == DISCOVER

    @property
    def types_file(self) -> str:
        return "" if self.discovers_types else self.types


@dataclasses.dataclass(frozen=True, kw_only=True)
class FeatureSettings:
    extractor: str = "resnet101"
    weights: Location = ""
    image_size: tuple[Pixels, Pixels] = (224, 224)
    resize: Resize = "pillow"  # New runs on the paper's datasets get "opencv".
    batch_size: Count = 32
    align: bool = False
    bands: tuple[Count, ...] = ()
    value_range: tuple[float, ...] = ()  # If it is empty, training fits one.
    channel_axis: Literal["auto", "first", "last"] = "auto"  # The layout of .npy feature files.


@dataclasses.dataclass(frozen=True, kw_only=True)
class MedicSettings:
    routing: RoutingKind = "two_stage"
    agnostic_experts: Annotated[int, _between(1, 1024)] = 6
    experts: str = "memory"
    slots: Count = 100
    temperature: Positive = 0.1
    router_width: Count = 512
    intra_margin: Cosine = 0.7
    inter_margin: Cosine = 0.2
    balance_classes: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Blip2Settings:
    checkpoint: Location = "Salesforce/blip2-opt-2.7b"
    rank: Annotated[int, _between(1, 1024)] = 8


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelSettings:
    task: Literal["caption", "locate"] = "caption"  # The model for photographs locates changes.
    backbone: str = "dirl"
    use_medic: bool = True
    recipe: Recipe = "paper"
    width: Count
    heads: Count
    encoder_layers: Count
    decoder_layers: Count
    word_width: Count
    dropout: Rate
    coordinates: bool
    feature_dropout: Rate = 0.0
    subtract_common: Share = 0.0
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    remat: bool = False
    fused_attention: bool = False
    medic: MedicSettings = MedicSettings()
    blip2: Blip2Settings = Blip2Settings()

    @property
    def locates(self) -> bool:
        return self.task == "locate"

    @property
    def has_experts(self) -> bool:
        return self.use_medic and self.medic.experts != "none"

    @property
    def routes_by_type(self) -> bool:
        return self.use_medic and self.medic.routing != "agnostic"


@dataclasses.dataclass(frozen=True, kw_only=True)
class LossSettings:
    router: NonNegative = 0.1
    consistency: NonNegative = 0.01
    disentangle: NonNegative = 0.1
    backbone: tuple[tuple[str, NonNegative], ...] = ()  # Replaces the backbone's own weights.
    extra: tuple[tuple[str, NonNegative], ...] = ()  # Holds each `loss.<name>` of a new loss.


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptimizerSettings:
    learning_rate: Positive
    schedule: Literal["polynomial", "steps", "cosine", "constant"]
    weight_decay: NonNegative
    method: Literal["adam", "muon"] = "adam"
    warmup_steps: Natural = 0
    clip_norm: NonNegative = 0.0
    ema_decay: Rate = 0.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainSettings:
    steps: Count = 50_000
    batch_size: Count = 128
    micro_batches: Count = 1
    log_every: Count = 50
    checkpoint_every: Count = 1_000
    patience: Natural = 0
    features_on_device: Literal["auto", "always", "never"] = "auto"
    start_from: Location = ""
    freeze: Literal["nothing", "old_experts", "old"] = "nothing"
    self_critical_steps: Natural = 0

    @property
    def first_self_critical_step(self) -> int:
        """Counted from 0. Sampling needs a trained model, so it waits for half of the run."""
        return self.steps - min(self.self_critical_steps, self.steps // 2)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvalSettings:
    batch_size: Count = 128
    beam_size: Annotated[int, _between(1, MAX_BEAM_SIZE)] = 1
    baseline: bool = False
    meteor: bool = True


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    seed: Natural = 0
    data: DataSettings
    features: FeatureSettings
    model: ModelSettings
    loss: LossSettings
    optimizer: OptimizerSettings
    train: TrainSettings
    eval: EvalSettings
