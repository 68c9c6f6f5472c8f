"""Every setting of a run, with its default, its allowed values and its roles.

The defaults are the paper's for CLEVR-DC. A field without one gets it from the backbone.
"""

import dataclasses
import enum
import typing
from collections.abc import Callable, Iterator
from typing import Annotated, Any, ClassVar, Literal

from medic_jax.plugins import SETTINGS, Origin, origin_of


class Role(enum.Enum):
    """What `keys_with` can select a setting by. A section passes its roles on to its settings.

    A setting with no role changes the result, so a run cannot resume with another value.
    """

    INCIDENTAL = "changes only speed, memory use, logging, or which extra scores are computed"
    DURATION = "says when training stops or saves, so a run may resume with another value"
    PATH = "names local files, which may move because a run checks their contents"
    WEIGHTS = "names pretrained weights on the disk or on the Hugging Face Hub, which may move too"
    READING = "says where or how the pairs are read, which makes no other system in a comparison"
    METHOD = "is part of a method's name, such as DIRL + MEDIC"
    TUNABLE = "shapes no weight, so a run may differ in it from the model that it starts from"
    PHOTOS = "also applies to the model for photographs"


@dataclasses.dataclass(frozen=True)
class Rule:
    """A condition on a number, and its wording in an error."""

    holds: Callable[[float], bool]
    wording: str

    def __get_pydantic_core_schema__(self, kind: type, schema_of: Callable[[type], Any]) -> Any:
        from pydantic_core import core_schema  # The models import this file, and need no pydantic.

        return core_schema.no_info_after_validator_function(self._check, schema_of(kind))

    def _check(self, value: float) -> float:
        if not self.holds(value):
            raise ValueError(self.wording)
        return value


def _between(low: int, high: int) -> Rule:
    return Rule(lambda x: low <= x <= high, f"from {low} to {high}")


MAX_BEAM_SIZE = 64
MAX_ROUTER_NOISE = 1_000_000
DISCOVER = "discover"

Count = Annotated[int, Rule(lambda n: 1 <= n < 2**31, "at least 1 and below 2**31")]
Natural = Annotated[int, Rule(lambda n: 0 <= n < 2**31, "at least 0 and below 2**31")]
Positive = Annotated[float, Rule(lambda x: x > 0, "above 0")]
NonNegative = Annotated[float, Rule(lambda x: x >= 0, "at least 0")]
Rate = Annotated[float, Rule(lambda x: 0 <= x < 1, "at least 0 and below 1")]
Share = Annotated[float, _between(0, 1)]
Cosine = Annotated[float, _between(-1, 1)]
Pixels = Annotated[int, _between(16, 2048)]
Recipe = Literal["paper", "released"]
Resize = Literal["pillow", "opencv"]
RoutingKind = Literal["two_stage", "one_stage", "agnostic"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class OpenSection:
    """A section in which a plug-in may declare a section of its own, which is then an attribute.

    Attributes:
        added: Their values, by keys such as `gated.rate`. They can be read without the plug-in.
    """

    key: ClassVar[str]
    added: tuple[tuple[str, Any], ...] = ()

    def values_of(self, name: str) -> dict[str, Any]:
        start = f"{name}."
        return {key.removeprefix(start): x for key, x in self.added if key.startswith(start)}

    def added_that_matter(self) -> dict[str, Any]:
        """The `added` values that a cache depends on."""
        incidental = added_keys_with(Role.INCIDENTAL)
        return {key: x for key, x in self.added if f"{self.key}.{key}" not in incidental}

    if not typing.TYPE_CHECKING:  # A type checker would accept any misspelt setting.

        def __getattr__(self, name: str) -> Any:
            if (key := f"{self.key}.{name}") not in SETTINGS:
                raise AttributeError(f"There is no setting {key}, and no SETTINGS[{key!r}].")
            return SETTINGS[key](**self.values_of(name))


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
class DataSettings(OpenSection):
    key = "data"
    name: Annotated[str, Role.PHOTOS] = "synthetic"
    source: Annotated[str, Role.PATH, Role.READING, Role.PHOTOS] = ""
    root: Annotated[str, Role.PATH, Role.READING] = ""
    types: Annotated[str, Role.PATH] = ""
    strict: bool = False
    max_length: Annotated[int, _between(3, 1024)] = 40
    multi_change: bool = False
    label_noise: Share = 0.0
    leave_out: str = ""
    reassign: str = ""
    synthetic: SyntheticSettings = SyntheticSettings()
    photos: Annotated[PhotosSettings, Role.PHOTOS] = PhotosSettings()
    custom: CustomSettings = CustomSettings()
    columns: Annotated[str, Role.READING] = ""
    encoding: Annotated[str, Role.READING] = ""
    # An existing run keeps its own version.
    reader_version: Annotated[int, _between(1, 4), Role.READING, Role.PHOTOS] = 4
    swap_distractors: bool = False  # New runs on CLEVR-Change have True.

    def cache_key(self, source: Any) -> Any:
        """Adds a plug-in's code and settings to a JSON value that identifies the source."""
        origin = origin_of("data.name", self.name)
        return [source, origin.code.digest, self.added_that_matter()] if origin else source

    @property
    def discovers_types(self) -> bool:
        return self.types == DISCOVER

    @property
    def types_file(self) -> str:
        return "" if self.discovers_types else self.types


@dataclasses.dataclass(frozen=True, kw_only=True)
class FeatureSettings(OpenSection):
    key = "features"
    extractor: Annotated[str, Role.PHOTOS] = "resnet101"
    weights: Annotated[str, Role.WEIGHTS, Role.PHOTOS] = ""
    image_size: Annotated[tuple[Pixels, Pixels], Role.PHOTOS] = (224, 224)
    resize: Resize = "pillow"  # New runs on the paper's datasets get "opencv".
    batch_size: Annotated[Count, Role.INCIDENTAL, Role.PHOTOS] = 32
    align: bool = False
    tuned_blocks: Natural = 0
    bands: tuple[Count, ...] = ()
    value_range: tuple[float, ...] = ()  # If it is empty, training fits one.
    channel_axis: Literal["auto", "first", "last"] = "auto"  # The layout of .npy feature files.


@dataclasses.dataclass(frozen=True, kw_only=True)
class MedicSettings(OpenSection):
    key = "model.medic"
    routing: RoutingKind = "two_stage"
    agnostic_experts: Annotated[int, _between(1, 1024)] = 6
    experts: str = "memory"
    slots: Count = 100
    temperature: Positive = 0.1
    router_width: Count = 512
    intra_margin: Annotated[Cosine, Role.TUNABLE] = 0.7
    inter_margin: Annotated[Cosine, Role.TUNABLE] = 0.2
    balance_classes: Annotated[bool, Role.TUNABLE] = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Blip2Settings:
    checkpoint: Annotated[str, Role.WEIGHTS] = "Salesforce/blip2-opt-2.7b"
    rank: Annotated[int, _between(1, 1024)] = 8


@dataclasses.dataclass(frozen=True, kw_only=True)
class SmolVlmSettings:
    checkpoint: Annotated[str, Role.WEIGHTS] = "HuggingFaceTB/SmolVLM-256M-Instruct"
    rank: Annotated[int, _between(1, 1024)] = 8
    image_size: tuple[Pixels, Pixels] = (512, 512)
    prompt: str = "What changed from the first image to the second?"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelSettings(OpenSection):
    key = "model"
    task: Annotated[Literal["caption", "locate"], Role.PHOTOS] = "caption"
    backbone: Annotated[str, Role.METHOD, Role.PHOTOS] = "dirl"
    use_medic: Annotated[bool, Role.METHOD, Role.PHOTOS] = True
    recipe: Annotated[Recipe, Role.PHOTOS] = "paper"
    width: Annotated[Count, Role.PHOTOS]
    heads: Count
    encoder_layers: Annotated[Count, Role.PHOTOS]
    decoder_layers: Count
    word_width: Count
    dropout: Annotated[Rate, Role.TUNABLE]
    coordinates: bool
    feature_dropout: Annotated[Rate, Role.TUNABLE, Role.PHOTOS] = 0.0
    subtract_common: Share = 0.0
    dtype: Annotated[Literal["auto", "float32", "bfloat16"], Role.TUNABLE] = "auto"
    remat: Annotated[bool, Role.INCIDENTAL] = False
    fused_attention: Annotated[bool, Role.INCIDENTAL] = False
    medic: Annotated[MedicSettings, Role.PHOTOS] = MedicSettings()
    blip2: Blip2Settings = Blip2Settings()
    smolvlm: SmolVlmSettings = SmolVlmSettings()

    @property
    def locates(self) -> bool:
        """Whether this is the model for photographs, which draws maps and writes no words."""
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
    steps: Annotated[Count, Role.DURATION, Role.PHOTOS] = 50_000
    batch_size: Annotated[Count, Role.PHOTOS] = 128
    micro_batches: Annotated[Count, Role.PHOTOS] = 1
    log_every: Annotated[Count, Role.INCIDENTAL, Role.PHOTOS] = 50
    checkpoint_every: Annotated[Count, Role.DURATION, Role.PHOTOS] = 1_000
    patience: Natural = 0
    features_on_device: Annotated[Literal["auto", "always", "never"], Role.INCIDENTAL] = "auto"
    start_from: Annotated[str, Role.PATH] = ""
    freeze: Literal["nothing", "old_experts", "old"] = "nothing"
    self_critical_steps: Natural = 0

    @property
    def first_self_critical_step(self) -> int:
        """Counted from 0. Sampling needs a trained model, so it waits for half of the run."""
        return self.steps - min(self.self_critical_steps, self.steps // 2)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvalSettings:
    batch_size: Annotated[Count, Role.INCIDENTAL] = 128
    beam_size: Annotated[int, _between(1, MAX_BEAM_SIZE)] = 1
    baseline: Annotated[bool, Role.INCIDENTAL] = False
    meteor: Annotated[bool, Role.INCIDENTAL] = True


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    __pydantic_config__ = {"extra": "forbid", "allow_inf_nan": False}  # noqa: RUF012

    seed: Annotated[Natural, Role.PHOTOS] = 0
    # The files may move: a run checks the code of whatever it uses from them.
    plugins: Annotated[tuple[str, ...], Role.INCIDENTAL, Role.PHOTOS] = ()
    data: DataSettings = DataSettings()
    features: FeatureSettings = FeatureSettings()
    model: ModelSettings
    loss: Annotated[LossSettings, Role.PHOTOS] = LossSettings()
    optimizer: Annotated[OptimizerSettings, Role.PHOTOS]
    train: TrainSettings = TrainSettings()
    eval: EvalSettings = EvalSettings()

    def choices(self) -> list[tuple[OpenSection, str, str]]:
        """The parts that plug-ins may supply, as (section for their settings, setting, name)."""
        model, medic = self.model, self.model.medic
        of_medic = [(medic, "loss", name) for name, _ in self.loss.extra]
        return [
            (self.data, "data.name", self.data.name),
            (self.features, "features.extractor", self.features.extractor),
            (model, "model.backbone", model.backbone),
            *([(medic, "model.medic.experts", medic.experts), *of_medic] * model.use_medic),
        ]

    def origins(self) -> dict[tuple[str, str], Origin]:
        """Returns the user's own code among the `choices`, by setting and name."""
        found = {(setting, name): origin_of(setting, name) for _, setting, name in self.choices()}
        return {key: origin for key, origin in found.items() if origin}


OPEN_SECTIONS = {x.key: x for x in (DataSettings, FeatureSettings, ModelSettings, MedicSettings)}


def keys_with(*roles: Role) -> tuple[str, ...]:
    """Returns the dotted keys of the settings that have any of `roles`, or with none, of all."""
    return tuple(key for key, own in _roles(Settings) if not roles or own.intersection(roles))


def added_keys_with(*roles: Role) -> tuple[str, ...]:
    """Like `keys_with`, for the settings that plug-ins have declared."""
    fields = ((f"{at}.{key}", own) for at, kind in SETTINGS.items() for key, own in _roles(kind))
    return tuple(key for key, own in fields if own.intersection(roles))


def _roles(section: type) -> Iterator[tuple[str, set[object]]]:
    for field in dataclasses.fields(section):
        is_annotated = typing.get_origin(field.type) is Annotated
        kind, *marks = typing.get_args(field.type) if is_annotated else (field.type,)
        if isinstance(kind, type) and dataclasses.is_dataclass(kind):
            yield from ((f"{field.name}.{key}", own.union(marks)) for key, own in _roles(kind))
        elif field.name != "added":
            yield field.name, set(marks)
