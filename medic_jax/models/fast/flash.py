"""Attention with dropout as Pallas kernels for NVIDIA GPUs, after FlashAttention-2.

The attention weights exist one block at a time, in registers. The backward pass computes them
again from each row's log-sum-exp. Every kernel hashes the same dropout mask as the plain code.

The arrays are [G, L, A * E], as the projections leave them, so no head is ever transposed. One
program handles one head of one of the G sequences, and one block of its queries or keys.

cuDNN's attention is not used with dropout, because JAX gives it the seed as a constant, so a
resumed run would get other masks.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton

from medic_jax.models.dropout import is_kept

HEAD_WIDTHS = (16, 32, 64, 128)  # Triton's blocks have sides that are powers of two.
_OWN, _STEP = 64, 32  # A program owns this many rows, and loops over the other side in such steps.


class Options(NamedTuple):
    heads: int
    rate: float
    interpret: bool = False  # Whether to emulate the kernels, on any device.


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def flash_attention(
    options: Options, keying: jax.Array, queries: jax.Array, keys: jax.Array, values: jax.Array
) -> jax.Array:
    """Attends from `queries` [G, L, D] to `keys` and `values` [G, N, D].

    Args:
        keying: uint32 [G, 3]: the two words of the dropout key, and each sequence's index in the
            whole batch, of which a device may hold only a part.
    """
    return _forward(options, keying, queries, keys, values)[0]


def _forward(options: Options, keying: jax.Array, *inputs: jax.Array) -> tuple[jax.Array, Any]:
    queries = inputs[0]
    per_row = jax.ShapeDtypeStruct((*queries.shape[:2], options.heads), jnp.float32)
    output, log_sums = _launch(_forward_kernel, options, (keying, *inputs), (queries, per_row))
    return output, (keying, *inputs, log_sums, output)


def _backward(options: Options, saved: Any, cotangent: jax.Array) -> tuple[Any, ...]:
    return None, *_launch(_backward_kernel, options, (*saved, cotangent), saved[1:4])


flash_attention.defvjp(_forward, _backward)


def _launch(kernel: Callable[..., None], options: Options, inputs: Any, outputs: Any) -> Any:
    """Runs one program for each block of the rows of `outputs`, each head and each sequence."""
    groups, rows = outputs[0].shape[0], max(x.shape[1] for x in outputs)
    # A second stage loads the next block early, if the card's shared memory has room for it. With
    # 128-wide heads in float32 that takes 112 KiB, and an RTX 4090 has 99.
    head_bytes = outputs[0].shape[2] // options.heads * outputs[0].dtype.itemsize
    stages = 2 if head_bytes <= 256 else 1
    return pl.pallas_call(
        lambda keying, *refs: kernel(_Head(options, keying, *refs[:2]), *refs),
        out_shape=[jax.ShapeDtypeStruct(x.shape, x.dtype) for x in outputs],
        grid=(pl.cdiv(rows, _OWN), options.heads, groups),
        compiler_params=triton.CompilerParams(num_warps=4, num_stages=stages),
        interpret=options.interpret,
        name=f"flash{kernel.__name__}",
    )(*inputs)


class _Head:
    """One program's view of the arrays: the rows of its own sequence, in its own head."""

    def __init__(self, options: Options, keying: Any, queries: Any, keys: Any) -> None:
        self.heads, self.rate = options.heads, options.rate
        self.own = pl.Slice(pl.program_id(0) * _OWN, _OWN)
        self.head, self.group = pl.program_id(1), pl.program_id(2)
        self.queries, self.keys = queries.shape[1], keys.shape[1]
        self.scale = 1 / math.sqrt(queries.shape[2] // self.heads)
        self.key = keying[self.group, 0], keying[self.group, 1]
        self.index = keying[self.group, 2] * self.heads + self.head.astype(jnp.uint32)

    def load(self, ref: Any, rows: pl.Slice) -> jax.Array:
        """Rows past the end read as zero."""
        block, mask = self._block(ref, rows)
        return triton.load(block, mask=mask, other=0.0)

    def store(self, ref: Any, block: jax.Array) -> None:
        target, mask = self._block(ref, self.own)
        triton.store(target, block.astype(ref.dtype), mask=mask)

    def _block(self, ref: Any, rows: pl.Slice) -> tuple[Any, jax.Array]:
        width = ref.shape[2] // self.heads
        block = ref.at[self.group, rows, pl.ds(self.head * width, width)]
        return block, jnp.broadcast_to(_indices(rows)[:, None] < ref.shape[1], block.shape)

    def scores(self, queries: jax.Array, keys: jax.Array, columns: pl.Slice) -> jax.Array:
        scores = _product(queries, keys.T) * self.scale
        return jnp.where(_indices(columns)[None] < self.keys, scores, -jnp.inf)

    def dropout(self, rows: pl.Slice, columns: pl.Slice) -> jax.Array:
        """The factor of each weight: 0 if it is dropped, and 1 / (1 - rate) if it is kept."""
        starts = (self.index * self.queries + _indices(rows)) * self.keys
        kept = is_kept(starts[:, None] + _indices(columns)[None], self.key, self.rate)
        return kept.astype(jnp.float32) / (1 - self.rate)


def _indices(rows: pl.Slice) -> jax.Array:
    return (rows.start + jnp.arange(rows.size)).astype(jnp.uint32)


def _product(left: jax.Array, right: jax.Array) -> jax.Array:
    return jnp.dot(left.astype(right.dtype), right, preferred_element_type=jnp.float32)


def _loop(count: int, body: Callable[[pl.Slice, Any], Any], carry: Any) -> Any:
    """Calls `body` on `count` rows, one slice at a time."""
    return jax.lax.fori_loop(
        0, pl.cdiv(count, _STEP), lambda i, x: body(pl.Slice(i * _STEP, _STEP), x), carry
    )


def _forward_kernel(head: _Head, *refs: Any) -> None:
    """An online softmax: the sums so far are rescaled whenever a row's largest score grows."""
    queries, keys, values, output, log_sums = refs
    query = head.load(queries, head.own)

    def step(columns: pl.Slice, carry: Any) -> Any:
        read, total, peak = carry
        scores = head.scores(query, head.load(keys, columns), columns)
        new_peak = jnp.maximum(peak, scores.max(1, keepdims=True))
        weights, decay = jnp.exp(scores - new_peak), jnp.exp(peak - new_peak)
        more = _product(weights * head.dropout(head.own, columns), head.load(values, columns))
        return read * decay + more, total * decay + weights.sum(1, keepdims=True), new_peak

    zeros = jnp.zeros((_OWN, 1))
    read, total, peak = _loop(head.keys, step, (jnp.zeros(query.shape), zeros, zeros - jnp.inf))
    head.store(output, read / total)
    head.store(log_sums, peak + jnp.log(total))


def _backward_kernel(head: _Head, *refs: Any) -> None:
    """Writes the gradients of its own queries, and then those of its own keys and values."""
    queries, keys, values, log_sums, output, cotangents, d_queries, d_keys, d_values = refs

    def load_queries(rows: pl.Slice) -> list[jax.Array]:
        """A row past the end has a cotangent of zero, and so adds to no gradient."""
        *loaded, read = (head.load(ref, rows) for ref in (queries, log_sums, cotangents, output))
        return [*loaded, jnp.sum(loaded[2].astype(jnp.float32) * read, 1, keepdims=True)]

    def load_keys(columns: pl.Slice) -> list[jax.Array]:
        return [head.load(keys, columns), head.load(values, columns)]

    def recompute(rows: pl.Slice, columns: pl.Slice, *blocks: jax.Array) -> tuple[jax.Array, ...]:
        """Returns one block of the scores' gradient, and of the weights after dropout."""
        query, log_sum, cotangent, offset, key, value = blocks
        weights = jnp.exp(head.scores(query, key, columns) - log_sum)
        kept = weights * head.dropout(rows, columns)
        return kept * _product(cotangent, value.T) - weights * offset, kept

    @pl.when(head.own.start < head.queries)
    def _() -> None:
        own = load_queries(head.own)

        def step(columns: pl.Slice, total: jax.Array) -> jax.Array:
            key, value = load_keys(columns)
            return total + _product(recompute(head.own, columns, *own, key, value)[0], key)

        head.store(d_queries, _loop(head.keys, step, jnp.zeros(own[0].shape)) * head.scale)

    @pl.when(head.own.start < head.keys)
    def _() -> None:
        own = load_keys(head.own)

        def step(rows: pl.Slice, totals: Any) -> Any:
            query, _, cotangent, _ = loaded = load_queries(rows)
            d_scores, kept = recompute(rows, head.own, *loaded, *own)
            return totals[0] + _product(d_scores.T, query), totals[1] + _product(kept.T, cotangent)

        d_key, d_value = _loop(head.queries, step, (jnp.zeros(own[0].shape),) * 2)
        head.store(d_keys, d_key * head.scale)
        head.store(d_values, d_value)
