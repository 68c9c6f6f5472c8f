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
    """The rendered scenes.

    Attributes:
        seed: Seeds the scenes, independently of the run's `seed`.
        train_pairs: The size of the training split.
        validation_pairs: The size of the validation split.
        test_pairs: The size of the test split.
        pairs_per_scene: Training pairs made from one scene, up to 12.
        image_size: Height and width of the renders.
        objects: The fewest and the most objects.
        viewpoint: How far the camera moves, from 0 to 1.
        most_changes: The most changes in a pair, up to 3.
    """

    seed: Natural = 0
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
    """The generated pairs that `photos` trains on.

    Attributes:
        seed: Seeds the generated pairs, independently of the run's `seed`.
        pairs: The size of the training split.
        validation_pairs: The size of the validation split.
        test_pairs: The size of the test split.
    """

    seed: Natural = 0
    pairs: Count = 16_000
    validation_pairs: Count = 256
    test_pairs: Count = 160


@dataclasses.dataclass(frozen=True, kw_only=True)
class CustomSettings:
    """A user's own pairs.

    Attributes:
        seed: Seeds the split of your own pairs, independently of the run's `seed`.
        asymmetric: The types that become another when the images are swapped, as in
            `opened,closed`.
        rules: The taxonomy whose rules infer types from your captions.
        rename: Other names for your types, as in `remove:drop,added:add`.
    """

    seed: Natural = 0
    asymmetric: str = "auto"
    rules: str = ""
    rename: str = ""


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataSettings(OpenSection):
    """Which pairs a run uses, and how they are read and labelled.

    Attributes:
        name: `synthetic`, `photos`, `custom` or a published dataset.
        source: The download, your manifest, or the pictures that `photos` builds scenes from.
        root: The folder that a manifest's paths start from, if it is not the manifest's own.
        types: A type map that overrides all other labels, or `discover`.
        strict: Makes an incomplete or unreadable pair an error, instead of skipping it.
        max_length: A caption's padded length in tokens, start and end included. Longer training
            captions are cut. DIRL's contrastive loss averages over the padding too.
        multi_change: Lets a pair have several types at once.
        label_noise: The share of training pairs that get a wrong type.
        leave_out: A type to remove from training and validation. It is still tested.
        reassign: A type whose training pairs are relabelled as other types.
        columns: Your own column names, as in `before=old,after=new,caption=note`.
        encoding: The encoding of files that are not Unicode, if it is not to be detected.
        reader_version: How manifests are read. An existing run keeps its value.
        swap_distractors: Exchanges a scene's default and distractor images half the time in
            training. New runs on CLEVR-Change have `True`.
    """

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
    reader_version: Annotated[int, _between(1, 4), Role.READING, Role.PHOTOS] = 4
    swap_distractors: bool = False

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
    """How an image becomes a grid of features.

    Attributes:
        extractor: The image encoder.
        weights: The encoder's weights, if not the published ones.
        image_size: Height and width. The grid has a cell for every 16 pixels, or 14 with DINOv2.
        resize: Whose cubic filter scales the images. New runs on the paper's datasets have
            `opencv`.
        batch_size: Images encoded at once.
        align: Warps each before image onto its after image.
        tuned_blocks: How many of the encoder's last blocks are fine-tuned.
        bands: A TIFF's red, green and blue bands, or one for grey.
        value_range: Black and white in images of over 8 bits. If it is empty, training fits one.
        channel_axis: The channel axis of `.npy` features: `auto`, `first` or `last`.
    """

    key = "features"
    extractor: Annotated[str, Role.PHOTOS] = "resnet101"
    weights: Annotated[str, Role.WEIGHTS, Role.PHOTOS] = ""
    image_size: Annotated[tuple[Pixels, Pixels], Role.PHOTOS] = (224, 224)
    resize: Resize = "pillow"
    batch_size: Annotated[Count, Role.INCIDENTAL, Role.PHOTOS] = 32
    align: bool = False
    tuned_blocks: Natural = 0
    bands: tuple[Count, ...] = ()
    value_range: tuple[float, ...] = ()
    channel_axis: Literal["auto", "first", "last"] = "auto"


@dataclasses.dataclass(frozen=True, kw_only=True)
class MedicSettings(OpenSection):
    """The routers and the experts.

    Attributes:
        routing: `two_stage`, `one_stage` for one softmax over all types, or `agnostic` for a
            mixture of experts that uses no types.
        agnostic_experts: The number of experts with `agnostic` routing.
        experts: `memory`, `mlp` or your own. `none` keeps the routers only as an auxiliary loss.
        slots: Each expert's memory slots, or an MLP's hidden units.
        temperature: The temperature in equation S.5.
        router_width: Hidden channels of each router.
        intra_margin: The margin in equation S.9.
        inter_margin: The margin in equation S.10.
        balance_classes: Gives changed and unchanged pairs equal weight in the change router's loss.
    """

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
    """The backbone `blip2idc`.

    Attributes:
        checkpoint: The frozen model.
        rank: The rank of its LoRA adapters.
    """

    checkpoint: Annotated[str, Role.WEIGHTS] = "Salesforce/blip2-opt-2.7b"
    rank: Annotated[int, _between(1, 1024)] = 8


@dataclasses.dataclass(frozen=True, kw_only=True)
class SmolVlmSettings:
    """The backbone `smolvlm`.

    Attributes:
        checkpoint: The frozen model.
        rank: The rank of its LoRA adapters.
        image_size: Each picture's height and width, rounded up to whole tokens of 64 pixels.
        prompt: The question that follows the pictures.
    """

    checkpoint: Annotated[str, Role.WEIGHTS] = "HuggingFaceTB/SmolVLM-256M-Instruct"
    rank: Annotated[int, _between(1, 1024)] = 8
    image_size: tuple[Pixels, Pixels] = (512, 512)
    prompt: str = "What changed from the first image to the second?"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelSettings(OpenSection):
    """The network and how it computes.

    Attributes:
        task: `locate` trains the model for photographs, which draws maps in place of writing words.
        backbone: `dirl`, `scorer`, `smart`, `aligner`, `smolvlm` or `blip2idc`.
        use_medic: `False` trains the backbone alone.
        recipe: Follows the `paper`'s equations or the authors' `released` code.
        width: The hidden size.
        heads: The number of attention heads.
        encoder_layers: The encoder's depth.
        decoder_layers: The decoder's depth.
        word_width: The size of word embeddings.
        dropout: The dropout rate.
        coordinates: Appends each cell's column and row to its features.
        feature_dropout: Drops the same feature channels of both images, for small datasets.
        subtract_common: Subtracts this fraction of the two images' average features from both, for
            small datasets of roughly aligned pairs.
        dtype: The compute type. `auto` is `bfloat16` on TPUs and on NVIDIA GPUs since Ampere, and
            otherwise `float32`. Recent GPUs multiply float32 in TF32 unless
            `JAX_DEFAULT_MATMUL_PRECISION=highest`.
        remat: Recomputes activations in the backward pass, to save memory.
        fused_attention: Trains with our own GPU kernel for attention. Run `make gpu` first.
    """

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
    """The weights of the losses, as in equation S.12.

    Attributes:
        router: The routing loss's weight. At 0, the caption loss trains the routers.
        consistency: The consistency loss's weight.
        disentangle: The disentangle loss's weight.
        backbone: Overrides the weights of the backbone's own losses, as in `"(('ccr', 0),)"`.
        extra: Stores the weight of each plug-in's loss, which you set as `loss.NAME`.
    """

    router: NonNegative = 0.1
    consistency: NonNegative = 0.01
    disentangle: NonNegative = 0.1
    backbone: tuple[tuple[str, NonNegative], ...] = ()
    extra: tuple[tuple[str, NonNegative], ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptimizerSettings:
    """How the weights are updated.

    Attributes:
        learning_rate: The peak learning rate.
        schedule: `polynomial` is (1 - step / steps)^0.9, and `steps` divides the rate by 10 at 40%
            and 80% of the run. The others are `cosine` and `constant`.
        weight_decay: Decoupled weight decay, which skips biases and norms.
        method: `adam`, or `muon` for Muon on matrices and Adam on the rest.
        warmup_steps: The length of a linear warm-up. In a run no longer than that, it takes a
            tenth.
        clip_norm: Clips the gradient to this global norm, unless it is 0.
        ema_decay: Above 0, the model is a moving average of the trained weights, with this decay.
    """

    learning_rate: Positive
    schedule: Literal["polynomial", "steps", "cosine", "constant"]
    weight_decay: NonNegative
    method: Literal["adam", "muon"] = "adam"
    warmup_steps: Natural = 0
    clip_norm: NonNegative = 0.0
    ema_decay: Rate = 0.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """The training loop.

    Attributes:
        steps: The length of the run.
        batch_size: Pairs in a step, over all devices.
        micro_batches: Accumulates the gradient over this many parts of a batch.
        log_every: Steps between lines of `metrics.jsonl`.
        checkpoint_every: Steps between validations, each of which saves a checkpoint.
        patience: Stops after this many validations without a better CIDEr, unless it is 0.
        features_on_device: Keeps the training features in device memory `always`, `never`, or with
            `auto` if they fit.
        start_from: A run whose weights initialise the model. `extend` sets it.
        freeze: Which of those weights stay frozen: `nothing`, `old_experts` or `old`.
        self_critical_steps: How many of the last steps, and at most half of all, train on CIDEr.
    """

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
    """Validation and testing.

    Attributes:
        batch_size: Pairs captioned at once.
        beam_size: The beam size for testing and captioning. 1 is greedy, as validation always is.
        baseline: Also scores copying the nearest training pair's caption.
        meteor: Adds METEOR to the final scores if Java is installed.
    """

    batch_size: Annotated[Count, Role.INCIDENTAL] = 128
    beam_size: Annotated[int, _between(1, MAX_BEAM_SIZE)] = 1
    baseline: Annotated[bool, Role.INCIDENTAL] = False
    meteor: Annotated[bool, Role.INCIDENTAL] = True


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Everything that describes a run. `docs/write_reference.py` reads each `Attributes`.

    Attributes:
        seed: Seeds the initial weights, the order of the pairs, the choice of captions and dropout.
        plugins: The modules or `.py` files to import. `--plugins=FILE` is short for it.
    """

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
