"""Every rewrite that is there for speed, against the plain form that it replaces."""

import functools
import os
import platform
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from medic_jax.models import layers
from medic_jax.models.fast import convolution, products
from medic_jax.models.medic.experts import both_orders
from tests.support import tiny


def normal(*shapes):
    return tiny.random_like([jax.ShapeDtypeStruct(shape, float) for shape in shapes], 0, 1)


def assert_same_function(fast, plain, inputs, tolerance=1e-5):
    """In value and in the gradient of each input, relative to the largest entry of each."""

    @functools.partial(jax.jit, static_argnums=0)
    def differentiate(function, *inputs):
        output, backward = jax.vjp(function, *inputs)
        return output, backward(tiny.random_like(output, 1))

    results = (jax.tree.leaves(differentiate(function, *inputs)) for function in (fast, plain))
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())


@pytest.mark.parametrize("grid", [(14, 14), (8, 16), (1, 3), (5, 2)])
@pytest.mark.parametrize("form", [convolution.winograd, convolution.unfolded, convolution.narrow])
def test_convolutions(form, grid):
    assert_same_function(
        lambda x, kernel: form(x)(kernel),
        lambda x, kernel: convolution.direct(x)(kernel),
        normal((2, *grid, 6), (3, 3, 6, 5)),
        tolerance=5e-5,
    )


def test_the_papers_routers_take_winograds_form_in_float32_alone():
    def convolves_directly(shape, dtype):
        arguments = (jax.ShapeDtypeStruct(s, dtype) for s in (shape, (3, 3, shape[-1], 8)))
        return "conv_general" in str(
            jax.make_jaxpr(lambda x, k: convolution.wide(x)(k))(*arguments)
        )

    assert not convolves_directly((16, 14, 14, 1024), jnp.float32)
    assert convolves_directly((16, 14, 14, 1024), jnp.bfloat16)
    assert convolves_directly((2, 3, 4, 16), jnp.float32)


@pytest.mark.parametrize("shapes", [((7, 3), (3, 5)), ((7, 5), (5, 3)), ((2, 90, 4), (2, 4, 6))])
def test_matmul(shapes):
    assert_same_function(products.matmul, jnp.matmul, normal(*shapes))


@pytest.mark.parametrize("depth", [128, 130, 131])
@pytest.mark.parametrize("rows", [1, 5])
def test_the_few_rows_of_a_decoding_step(rows, depth):
    x, kernel, words = normal((rows, depth), (depth, 6), (depth, 2))

    @jax.jit
    def fast(x, params):
        params = products.for_loop(params, rows)()
        return products.matmul(x, params["layer"]["kernel"]), params["words"]

    product, same_words = fast(x, {"layer": {"kernel": kernel}, "words": words})
    np.testing.assert_allclose(product, np.asarray(x) @ np.asarray(kernel), atol=1e-4)
    np.testing.assert_array_equal(same_words, words)


@pytest.mark.parametrize("shapes", [((7, 3), (7, 5)), ((7, 5), (7, 3))])
def test_row_products(shapes):
    assert_same_function(products.row_products, lambda x, y: x.T @ y, normal(*shapes))


@pytest.mark.parametrize("vectors", [4, 40])
def test_a_linear_layer_takes_a_mixture_as_if_it_were_concatenated(vectors):
    x, shares, values, kernel, bias = normal(
        (2, 3, 2, 5), (2, 3, 2, vectors), (vectors, 7), (12, 6), (6,)
    )

    def fast(x, shares, values, kernel):
        mixture, params = products.Mixture(shares, values), {"kernel": kernel, "bias": bias}
        return layers.Linear(6).apply({"params": params}, x, mixture), mixture.mean()

    def plain(x, shares, values, kernel):
        feature = shares @ values
        y = jnp.concatenate([x, feature], -1) @ kernel + bias[None, None, None]
        return y, feature.mean((1, 2))

    assert_same_function(fast, plain, (x, shares, values, kernel))


def test_both_orders():
    def plain(before, after, keys):
        return [jnp.concatenate(pair, -1) @ keys.T for pair in ((before, after), (after, before))]

    assert_same_function(both_orders, plain, normal((2, 5, 4), (2, 5, 4), (3, 8)))


def test_fused_attention_lays_its_heads_out_as_the_kernel_expects(monkeypatch):
    """XLA's implementation of the same call stands in for cuDNN's."""
    attend = jax.nn.dot_product_attention
    monkeypatch.setattr(
        jax.nn, "dot_product_attention", lambda *x, scale, implementation: attend(*x, scale=scale)
    )
    assert_same_function(
        lambda q, k, v: layers.fused_attention(q, layers.KeyValues(k, v)),
        lambda q, k, v: jax.nn.softmax(q @ k.mT) @ v,
        normal((3, 2, 4, 5, 8), (3, 2, 4, 6, 8), (3, 2, 4, 6, 8)),
    )


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc's allocator is tuned")
def test_a_freed_block_is_reused_without_page_faults_unless_the_user_tuned_the_allocator():
    script = """
import resource
from medic_jax.runtime.allocator import keep_freed_memory
keep_freed_memory()
faults = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_minflt
b"x" * 2**27
before = faults()
b"x" * 2**27
print(faults() - before)
"""

    def faults(**more):
        tuned = ("MALLOC_", "GLIBC_TUNABLES")
        plain = {name: value for name, value in os.environ.items() if not name.startswith(tuned)}
        environment = {**plain, "JAX_PLATFORMS": "cpu", **more}
        return int(subprocess.check_output([sys.executable, "-c", script], env=environment))

    assert faults() < 32 < faults(MALLOC_PERTURB_="0")
