"""Attention through fused kernels, which never store the attention weights."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from medic_jax.errors import UserError
from medic_jax.models import attention as plain
from medic_jax.models import hardware
from medic_jax.models.attention import KeyValues, join_heads, split_heads


def attend(queries: jax.Array, source: KeyValues) -> jax.Array:
    # The kernel gains nothing on the single query of a decoding step.
    if queries.shape[-2] < 64 or not hardware.fuses_attention(queries.dtype, queries.shape[-1]):
        return plain.attend(queries, source)
    return fused_attention(queries / queries.shape[-1] ** 0.5, source)


def fused_attention(queries: jax.Array, source: KeyValues) -> jax.Array:
    """cuDNN's attention, for `queries` [..., A, L, E] that are already scaled."""
    parts = (x.reshape(-1, *x.shape[-3:]).swapaxes(1, 2) for x in (queries, *source))
    kernel = functools.partial(jax.nn.dot_product_attention, scale=1.0, implementation="cudnn")
    return _on_each_device(kernel, *parts).swapaxes(1, 2).reshape(queries.shape)


def attend_with_dropout(
    queries: jax.Array, source: KeyValues, key: jax.Array, rate: float
) -> jax.Array:
    """Uses our own kernel, because cuDNN's takes its dropout seed as a constant, not as a key."""
    try:
        import medic_jax.models.fast.flash as flash  # Pallas is slow to import.
    except ImportError as error:
        raise UserError(
            f"model.fused_attention needs Pallas's Triton backend, which JAX {jax.__version__} "
            "lacks. Turn the setting off, or run `make install` for JAX 0.12.1 or earlier."
        ) from error

    *_, heads, _, width = queries.shape
    if width not in flash.HEAD_WIDTHS or not (hardware.is_cpu() or hardware.is_ampere_or_later()):
        return plain.attend_with_dropout(queries, source, key, rate)
    parts = [join_heads(x.reshape(-1, *x.shape[-3:])) for x in (queries, *source)]
    index = jnp.arange(len(parts[0]), dtype=jnp.uint32)
    keying = jnp.stack(jnp.broadcast_arrays(key[0], key[1], index), 1)
    options = flash.Options(heads, rate, interpret=hardware.is_cpu())
    read = _on_each_device(functools.partial(flash.flash_attention, options), keying, *parts)
    return split_heads(read, heads).reshape(queries.shape)


def _on_each_device(kernel: Callable[..., jax.Array], *arrays: jax.Array) -> jax.Array:
    """Gives each device its own rows of the batch.

    Left to the compiler, a Pallas kernel would run on the whole batch on every device. cuDNN's
    would bring a Python callback, whose address changes the compilation cache's key in each run.
    """
    mesh = jax.typeof(arrays[-1]).sharding.mesh
    if mesh.size <= 1 or len(arrays[-1]) % mesh.size:
        return kernel(*arrays)
    rows = PartitionSpec(mesh.axis_names)
    return jax.shard_map(kernel, mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False)(*arrays)
