"""A ResNet, cut after its third stage.

Batch norm is folded into the convolutions, which therefore have biases. Modules are named as in
torchvision and timm, except that a stage's blocks after the first are stacked as `layerN.rest`.
The last of these may be split off as `layerN.last`, to be fine-tuned.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from medic_jax.pretrained.layers import stack_size
from medic_jax.vision.winograd import winograd

STRIDE = 16
_STAGE_WIDTHS = (64, 128, 256)
# With fewer cells in an image, or fewer channels, rearranging costs more than it saves.
_WINOGRAD_MIN_CELLS, _WINOGRAD_MIN_CHANNELS = 14 * 14, 128


@dataclasses.dataclass(frozen=True)
class Architecture:
    """The number of blocks in each of the first three stages, and their kind."""

    depths: tuple[int, int, int]
    bottleneck: bool

    @property
    def channels(self) -> int:
        return _STAGE_WIDTHS[-1] * (4 if self.bottleneck else 1)

    @property
    def multiscale_channels(self) -> int:
        return self.channels * sum(_STAGE_WIDTHS) // _STAGE_WIDTHS[-1]

    def kernel_shapes(self) -> dict[tuple[str, ...], tuple[int, ...]]:
        """Maps each convolution's path to its HWIO shape, without the cost of tracing."""
        channels = _STAGE_WIDTHS[0]
        shapes: dict[tuple[str, ...], tuple[int, ...]] = {("conv1",): (7, 7, 3, channels)}
        for name, width in self._blocks():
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

    def _blocks(self) -> Iterator[tuple[str, int]]:
        """Each block's name and width."""
        for stage, (width, depth) in enumerate(zip(_STAGE_WIDTHS, self.depths, strict=True), 1):
            for index in range(depth):
                yield f"layer{stage}.{index}", width


ARCHITECTURES = {
    "resnet18": Architecture((2, 2, 2), bottleneck=False),
    "resnet50": Architecture((3, 4, 6), bottleneck=True),
    "resnet101": Architecture((3, 4, 23), bottleneck=True),
}


def _conv(x: jax.Array, channels: int, size: int, stride: int, name: str) -> jax.Array:
    def convolve(x: jax.Array, kernel: jax.Array, *_: Any, **__: Any) -> jax.Array:
        return _convolve(x, kernel, stride)

    return nn.Conv(channels, (size, size), conv_general_dilated=convolve, name=name)(x)


@functools.partial(jax.jit, static_argnames="stride")  # Layers of one shape are traced once.
def _convolve(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Convolves [B, H, W, C] with an HWIO kernel, in the way that the device runs fastest."""
    cpu, other = (functools.partial(form, stride=stride) for form in (_by_products, _direct))
    return jax.lax.platform_dependent(x, kernel, cpu=cpu, default=other)


def _direct(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    size = len(kernel)
    sides = (size // 2,) * 2  # "SAME" would pad one side only at stride 2, unlike PyTorch.
    if x.shape[1] * x.shape[2] < size * size:
        # If the input is smaller than the kernel, XLA swaps the two, which is slow on the CPU.
        x, sides = jax.lax.optimization_barrier(jnp.pad(x, ((0, 0), sides, sides, (0, 0)))), (0, 0)
    return jax.lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        (sides, sides),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        precision=jax.lax.Precision.HIGHEST,  # Accelerators default to lower precision.
    )


def _by_products(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Equals `_direct`, but uses matrix products where a CPU runs them faster."""
    _, height, width, channels = x.shape
    if len(kernel) == 1:
        x = x[:, ::stride, ::stride]
        return (x.reshape(-1, channels) @ kernel[0, 0]).reshape(*x.shape[:-1], -1)
    if stride == 1 and height * width >= _WINOGRAD_MIN_CELLS and channels >= _WINOGRAD_MIN_CHANNELS:
        return winograd(x, kernel)
    return _direct(x, kernel, stride)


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
    """Maps normalised images [B, H, W, 3] to features [B, ceil(H / 16), ceil(W / 16), C].

    Attributes:
        multiscale: Whether to append the output of the first block of the second stage and of the
            first stage, max-pooled to the same grid. They keep colours and highlights.
    """

    architecture: Architecture
    multiscale: bool = False

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        x = nn.relu(_conv(images, _STAGE_WIDTHS[0], 7, 2, "conv1"))
        x = nn.max_pool(x, (3, 3), strides=(2, 2), padding=((1, 1), (1, 1)))
        depths, bottleneck = self.architecture.depths, self.architecture.bottleneck
        first_blocks = []
        for stage, (width, depth) in enumerate(zip(_STAGE_WIDTHS, depths, strict=True), 1):
            x = Block(width, min(stage, 2), bottleneck, name=f"layer{stage}.0")(x)
            first_blocks.append(x)
            # In an unrolled stage, XLA's CPU backend keeps every block's output, and adds them all
            # up again for each later block.
            last = stack_size(self, "params", f"layer{stage}.last")
            for name, count in ("rest", depth - 1 - last), ("last", last):
                if count:
                    x, _ = nn.scan(
                        lambda block, x: (block(x), None),
                        variable_axes={"params": 0},
                        split_rngs={"params": True},
                        length=count,
                    )(Block(width, 1, bottleneck, name=f"layer{stage}.{name}"), x)
        if not self.multiscale:
            return x
        return jnp.concatenate([x, _pool(first_blocks[1], 2), _pool(first_blocks[0], 4)], -1)


def _pool(x: jax.Array, side: int) -> jax.Array:
    """Takes the maximum of each square of cells. The last row and column may have fewer."""
    return nn.max_pool(x, (side, side), (side, side), [(0, -size % side) for size in x.shape[1:3]])
