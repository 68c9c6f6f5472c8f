"""A ResNet for inference only, cut after its third stage.

Batch norm is folded into the convolutions, which therefore have biases. Modules are named as in
torchvision and timm, so that a parameter's path, joined with dots, is its name there.
"""

import dataclasses
from collections.abc import Iterator

import flax.linen as nn
import jax
import jax.numpy as jnp

STRIDE = 16
_STAGE_WIDTHS = (64, 128, 256)


@dataclasses.dataclass(frozen=True)
class Architecture:
    """The number of blocks in each of the first three stages, and their kind."""

    depths: tuple[int, int, int]
    bottleneck: bool

    @property
    def channels(self) -> int:
        return _STAGE_WIDTHS[-1] * (4 if self.bottleneck else 1)

    def kernel_shapes(self) -> dict[tuple[str, ...], tuple[int, ...]]:
        """Maps each convolution's path to its HWIO shape, without the cost of tracing."""
        channels = _STAGE_WIDTHS[0]
        shapes: dict[tuple[str, ...], tuple[int, ...]] = {("conv1",): (7, 7, 3, channels)}
        for name, width, _ in self.blocks():
            inputs = channels
            layers = (
                [(1, width), (3, width), (1, 4 * width)] if self.bottleneck else [(3, width)] * 2
            )
            for number, (size, outputs) in enumerate(layers, 1):
                shapes[name, f"conv{number}"] = (size, size, channels, outputs)
                channels = outputs
            if inputs != channels:
                shapes[name, "downsample.0"] = (1, 1, inputs, channels)
        return shapes

    def blocks(self) -> Iterator[tuple[str, int, int]]:
        """Each block's name, width and stride."""
        for stage, (width, depth) in enumerate(zip(_STAGE_WIDTHS, self.depths, strict=True), 1):
            for index in range(depth):
                yield f"layer{stage}.{index}", width, 2 if stage > 1 and index == 0 else 1


ARCHITECTURES = {
    "resnet18": Architecture((2, 2, 2), bottleneck=False),
    "resnet50": Architecture((3, 4, 6), bottleneck=True),
    "resnet101": Architecture((3, 4, 23), bottleneck=True),
}


def _conv(x: jax.Array, channels: int, size: int, stride: int, name: str) -> jax.Array:
    padding = size // 2  # "SAME" would pad one side only at stride 2, unlike PyTorch.
    if x.shape[1] * x.shape[2] < size * size:
        # If the input is smaller than the kernel, XLA swaps the two, which is slow on the CPU.
        sides = (padding, padding)
        x, padding = jax.lax.optimization_barrier(jnp.pad(x, ((0, 0), sides, sides, (0, 0)))), 0
    return nn.Conv(
        channels,
        (size, size),
        strides=stride,
        padding=padding,
        precision=jax.lax.Precision.HIGHEST,  # Accelerators default to lower precision.
        name=name,
    )(x)


class Block(nn.Module):
    """A residual block. A bottleneck strides in its 3x3 convolution, as in ResNet v1.5."""

    width: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        if self.bottleneck:
            y = nn.relu(_conv(x, self.width, 1, 1, "conv1"))
            y = nn.relu(_conv(y, self.width, 3, self.stride, "conv2"))
            y = _conv(y, 4 * self.width, 1, 1, "conv3")
        else:
            y = nn.relu(_conv(x, self.width, 3, self.stride, "conv1"))
            y = _conv(y, self.width, 3, 1, "conv2")
        if self.stride != 1 or x.shape[-1] != y.shape[-1]:
            x = _conv(x, y.shape[-1], 1, self.stride, "downsample.0")
        return nn.relu(x + y)


class ResNet(nn.Module):
    """Maps normalised images [B, H, W, 3] to features [B, ceil(H / 16), ceil(W / 16), C]."""

    architecture: Architecture

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        x = nn.relu(_conv(images, _STAGE_WIDTHS[0], 7, 2, "conv1"))
        x = nn.max_pool(x, (3, 3), strides=(2, 2), padding=((1, 1), (1, 1)))
        for name, width, stride in self.architecture.blocks():
            x = Block(width, stride, self.architecture.bottleneck, name=name)(x)
        return x
