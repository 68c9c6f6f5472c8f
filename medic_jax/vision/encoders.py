"""The registry of frozen image encoders, which `features.extractor` chooses from."""

import abc
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from medic_jax.config.settings import FeatureSettings
from medic_jax.errors import UserError, unknown_choice
from medic_jax.plugins import Registry
from medic_jax.pretrained import dinov2, partial, siglip, vit
from medic_jax.pretrained.layers import Stack
from medic_jax.pretrained.parameters import TensorSource, checked, random_tensor
from medic_jax.pretrained.tensors import TensorFiles
from medic_jax.vision import resnet
from medic_jax.vision.weights import fold_batch_norm, random_tensors, read_tensors

RANDOM = "random"

Tune = Callable[[Any], Any]  # Maps a tree of weights to new ones of the same shapes.


class ImageEncoder(abc.ABC):
    """A network that maps images to a grid of features. It is hashable and holds no weights.

    Attributes:
        channels: The number of features per grid cell.
        stride: The side of a cell, in pixels.
        default_weights: The source passed to `read` unless `features.weights` is set.
        mean, std: The per-channel statistics that normalise images, on a scale of 0 to 1.
        blocks: For `tuned`, its blocks from first to last. Each is the name of an entry of
            `params`, or the part before a dot that several names begin with.
        prefixes: How the names of the tensors that it reads begin, if it does not read them all.
    """

    channels: int
    stride: int
    default_weights: str = ""
    mean: tuple[float, float, float] = (0.0, 0.0, 0.0)
    std: tuple[float, float, float] = (1.0, 1.0, 1.0)
    blocks: tuple[str, ...] = ()
    prefixes: tuple[str, ...] = ()

    @abc.abstractmethod
    def __call__(self, params: Any, images: jax.Array) -> jax.Array:
        """Maps normalised images [B, H, W, 3] to features [B, h, w, C]. It runs under `jit`."""

    def configure(self, settings: FeatureSettings) -> "ImageEncoder":
        """Returns the encoder for a run. Override it to read a plug-in's own settings."""
        return self

    def locate(self, source: str) -> Path:
        """Finds the file of weights, and downloads it if needed."""
        return partial.locate(source, self.prefixes)

    def read(self, source: str) -> Mapping[str, Any]:
        """Reads the weights as a (nested) dict of arrays. Their hash is part of the cache key."""
        return dict(TensorFiles(self.locate(source))) if source else {}

    def prepare(self, tensors: Mapping[str, Any]) -> Any:
        """Converts the result of `read` to the `params` that `__call__` takes."""
        return tensors

    def normalise(self, pixels: jax.Array) -> jax.Array:
        mean, std = jnp.array([self.mean, self.std], jnp.float32).reshape(2, 1, 1, 1, 3)
        return (pixels.astype(jnp.float32) / 255 - mean) / std

    def tuned(self, params: Any, count: int, tune: Tune) -> Any:
        """Returns `params` with the last `count` blocks replaced, by one call of `tune`."""
        _check_count(count, len(self.blocks))
        starts = tuple(f"{name}." for name in self.blocks[-count:])
        return params | tune({k: x for k, x in params.items() if f"{k}.".startswith(starts)})

    def feature_shape(self, image_size: tuple[int, ...]) -> tuple[int, int, int]:
        height, width = (math.ceil(side / self.stride) for side in image_size)
        return height, width, self.channels

    def input_size(self, image_size: tuple[int, int]) -> tuple[int, int]:
        """The size that images are scaled to: `image_size`, rounded up to whole cells."""
        height, width, _ = self.feature_shape(image_size)
        return height * self.stride, width * self.stride


class ResNetEncoder(ImageEncoder):
    stride, prefixes = resnet.STRIDE, ("bn1", "conv1", "layer1", "layer2", "layer3")
    mean = (0.485, 0.456, 0.406)
    std = (0.229, 0.224, 0.224)  # As in MEDIC's official code. ImageNet's last value is 0.225.

    def __init__(self, name: str, default_weights: str, *, multiscale: bool = False) -> None:
        self.name, self.default_weights = name, default_weights
        architecture = resnet.ARCHITECTURES[name]
        self.channels = architecture.multiscale_channels if multiscale else architecture.channels
        self._network = resnet.ResNet(architecture, multiscale)

    def __call__(self, params: Any, images: jax.Array) -> Any:
        return self._network.apply({"params": params}, images)

    def read(self, source: str) -> Mapping[str, Any]:
        if source == RANDOM:
            return random_tensors(self.name)
        return read_tensors(self.locate(source), self.name)

    def prepare(self, tensors: Mapping[str, Any]) -> Any:
        return fold_batch_norm(tensors, self.name)

    def tuned(self, params: Any, count: int, tune: Tune) -> Any:
        depths = self._network.architecture.depths
        _check_count(count, sum(depths))
        kept, last = dict(params), {}
        for stage, depth in reversed(list(enumerate(depths, 1))):
            if stacked := min(count, depth - 1):
                rest = f"layer{stage}.rest"
                kept[rest], last[f"layer{stage}.last"] = _split(params[rest], stacked)
            if count >= depth:
                last[f"layer{stage}.0"] = params[f"layer{stage}.0"]
            count = max(count - depth, 0)
        return kept | tune(last)

    def input_size(self, image_size: tuple[int, int]) -> tuple[int, int]:
        return image_size  # Its convolutions pad the last cell.


class Dinov2Encoder(ImageEncoder):
    stride, mean, std = dinov2.PATCH_SIZE, dinov2.MEAN, dinov2.STD

    def __init__(self, sizes: Stack, default_weights: str) -> None:
        self.sizes, self.channels, self.default_weights = sizes, sizes.width, default_weights

    def __call__(self, params: Any, images: jax.Array) -> jax.Array:
        tokens: Any = dinov2.network(self.sizes).apply({"frozen": params}, images)
        return tokens[:, 1:].reshape(len(images), *self.feature_shape(images.shape[1:3]))

    def read(self, source: str) -> Mapping[str, Any]:
        return dinov2.load(self.sizes, _tensor_source(self, source))

    def tuned(self, params: Any, count: int, tune: Tune) -> Any:
        return _tuned_vit(params, self.sizes, count, tune)


class SiglipEncoder(ImageEncoder):
    channels, stride, mean, std = siglip.BASE.width, siglip.PATCH_SIZE, siglip.MEAN, siglip.STD
    default_weights, prefixes = siglip.NAME, ("vision_model",)

    def __call__(self, params: Any, images: jax.Array) -> jax.Array:
        patches, _ = siglip.IMAGES.apply({"frozen": params}, images)
        return patches.reshape(len(images), *self.feature_shape(images.shape[1:3]))

    def read(self, source: str) -> Mapping[str, Any]:
        return siglip.IMAGES.load(_tensor_source(self, source))

    def tuned(self, params: Any, count: int, tune: Tune) -> Any:
        return params | {
            "vision_model": _tuned_vit(params["vision_model"], siglip.BASE, count, tune)
        }


_BUILT_IN: dict[str, ImageEncoder] = {
    "resnet18": ResNetEncoder("resnet18", "timm/resnet18.a1_in1k"),
    "resnet50": ResNetEncoder("resnet50", "timm/resnet50.a1_in1k"),
    "resnet101": ResNetEncoder("resnet101", "timm/resnet101.tv_in1k"),
    "resnet18_multiscale": ResNetEncoder("resnet18", "timm/resnet18.a1_in1k", multiscale=True),
    "dinov2_small": Dinov2Encoder(dinov2.SMALL, "facebook/dinov2-small"),
    "dinov2_base": Dinov2Encoder(dinov2.BASE, "facebook/dinov2-base"),
    "siglip": SiglipEncoder(),
}
EXTRACTORS = Registry("features.extractor", _BUILT_IN)


def get_encoder(name: str, settings: FeatureSettings = FeatureSettings()) -> ImageEncoder:
    if name not in EXTRACTORS:
        raise unknown_choice("feature extractor", name, EXTRACTORS)
    return EXTRACTORS[name].configure(settings)


def _check_count(count: int, blocks: int) -> None:
    if count > blocks:
        remedy = "Lower it." if blocks else "List them in the class's `blocks`."
        raise UserError(
            f"features.tuned_blocks is {count}, and the extractor has {blocks} blocks. {remedy}"
        )


def _split(stack: Any, count: int) -> tuple[Any, Any]:
    """Parts stacked blocks from the last `count`, so that the gradient need not pass the others."""
    return jax.tree.map(lambda x: x[:-count], stack), jax.tree.map(lambda x: x[-count:], stack)


def _tuned_vit(params: Any, sizes: Stack, count: int, tune: Tune) -> Any:
    _check_count(count, sizes.layers)
    kept, last = _split(params[vit.LAYERS], count)
    return params | {vit.LAYERS: kept, vit.LAST_LAYERS: tune(last)}


def _tensor_source(encoder: ImageEncoder, source: str) -> TensorSource:
    if source == RANDOM:
        return random_tensor
    example = encoder.default_weights
    remedy = f"Give weights like those of {example}, or choose another --config.features.extractor."
    return checked(TensorFiles(encoder.locate(source)), source, remedy)
