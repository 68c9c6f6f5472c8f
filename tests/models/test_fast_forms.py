"""Every fast form, against the plain function that it replaces."""

import dataclasses
import functools
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from medic_jax.errors import UserError
from medic_jax.models import hardware, ops
from medic_jax.models.attention import KeyValues, attend_with_dropout
from medic_jax.models.dropout import drop
from medic_jax.models.fast import (
    FAST,
    WITH_FUSED_ATTENTION,
    attention,
    convolution,
    matching,
    products,
)
from medic_jax.models.fast.factored import Mixture
from medic_jax.models.fast.memories import WideReadout
from medic_jax.models.kernels import PLAIN
from medic_jax.models.medic import Feature, FeatureProjection
from medic_jax.models.parameters import param_shapes
from tests.support import tiny

GPU = hardware.Target("gpu", 9)


def normal(*shapes):
    return tiny.random_like([jax.ShapeDtypeStruct(shape, float) for shape in shapes], 0, 1)


def assert_same_function(fast, plain, inputs, tolerance=1e-5):
    """In value and in the gradient of each input, relative to the largest entry of each."""

    @functools.partial(jax.jit, static_argnums=0)
    def differentiate(function, *inputs):
        output, backward = jax.vjp(function, *inputs)
        # A custom gradient has its own forward pass, so the function also runs without one.
        return function(*inputs), output, backward(tiny.random_like(output, 1))

    results = (jax.tree.leaves(differentiate(function, *inputs)) for function in (fast, plain))
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())


@pytest.mark.parametrize("grid", [(14, 14), (8, 16), (1, 3), (5, 2)])
@pytest.mark.parametrize("form", [convolution.winograd, convolution.unfolded])
def test_convolutions(form, grid):
    assert_same_function(form, ops.convolve, normal((2, *grid, 6), (3, 3, 6, 5)), tolerance=5e-5)


def test_a_large_kernel_is_transformed_in_parts(monkeypatch):
    grid, kernel = (jax.ShapeDtypeStruct(x, "f4") for x in [(1, 5, 5, 512), (3, 3, 512, 512)])
    program = jax.jit(convolution.winograd).lower(grid, kernel).compile()
    assert program.memory_analysis().temp_size_in_bytes < 3 * 4 * kernel.size
    monkeypatch.setattr("medic_jax.vision.winograd._LARGE_KERNEL", 0)
    inputs = normal((2, 8, 14, 6), (3, 3, 6, 5))
    assert_same_function(convolution.winograd, ops.convolve, inputs, tolerance=5e-5)


@pytest.mark.parametrize(
    ("fast", "dtype", "direct"),
    [(True, "float32", False), (True, "bfloat16", True), (False, "float32", True)],
)
def test_only_a_fast_model_in_float32_replaces_the_papers_wide_convolutions(fast, dtype, direct):
    medic = dataclasses.replace(tiny.SETTINGS.medic, router_width=512)
    model = tiny.model(width=512, dtype=dtype, medic=medic).clone(fast=fast)
    grid = jax.ShapeDtypeStruct((16, 14, 14, 5), jnp.float32)
    params = param_shapes(model, dataclasses.replace(tiny.SPEC, feature_shape=(14, 14, 5)), {})
    trace = jax.make_jaxpr(functools.partial(model.apply, method="encode_pair"))
    equations = trace({"params": params}, grid, grid).eqns
    widths = [x.outvars[0].aval.shape[-1] for x in equations if "conv_general" in x.primitive.name]
    assert (512 in widths) == direct


@pytest.mark.parametrize(
    ("recipe", "experts", "target"),
    [("paper", "memory", GPU), ("released", "memory", None), ("paper", "mlp", None)],
)
def test_a_fast_model_has_the_plain_models_losses_and_gradients(recipe, experts, target):
    medic = dataclasses.replace(tiny.SETTINGS.medic, experts=experts, intra_margin=-1.0)
    model = tiny.model(recipe=recipe, medic=medic, decoder_layers=1)
    batch, params = tiny.batch([0, 1, 2, 3, 5, 5, -1]), tiny.params(model)

    def losses(model, medic_params):
        result = model.apply({"params": {**params, "medic": medic_params}}, batch, train=False)
        assert isinstance(result.medic.mixture, Mixture if model.fast else Feature)
        assert isinstance(result.medic.readout, WideReadout) == bool(model.fast and target)
        return result.losses

    forms = (functools.partial(losses, model.clone(fast=fast)) for fast in (True, False))
    with hardware.compiling_for(target):
        assert_same_function(*forms, [params["medic"]], tolerance=2e-4)


@pytest.mark.parametrize("backbone", ["dirl", "scorer", "smart", "aligner"])
def test_every_layer_gets_the_models_kernels(backbone):
    model = tiny.model(backbone=backbone, decoder_layers=1, encoder_layers=2)
    seen = set()

    def note(method, args, kwargs, context):
        seen.add(getattr(context.module, "kernels", None))
        return method(*args, **kwargs)

    with nn.intercept_methods(note):
        param_shapes(model.clone(fast=False), tiny.SPEC, model.load_frozen())
    assert seen == {None, PLAIN}
    assert model.backbone.kernels == model.medic.kernels == FAST
    fused = tiny.model(backbone=backbone, fused_attention=True)
    assert fused.backbone.kernels == WITH_FUSED_ATTENTION


@pytest.mark.parametrize("target", [None, GPU])
def test_matching(target):
    with hardware.compiling_for(target):
        assert_same_function(matching.match, ops.match_tokens, normal((3, 7, 6), (4, 5, 6)))


def test_match_and_its_gradient_fit_in_memory_at_the_published_size():
    tokens = jax.ShapeDtypeStruct((128, 196, 512), jnp.float32)
    differentiate = jax.jit(jax.value_and_grad(lambda *both: matching.match(*both).var(), (0, 1)))
    needed = differentiate.lower(tokens, tokens).compile().memory_analysis().temp_size_in_bytes
    assert needed < 0.2 * 4 * (128 * 196) ** 2  # A fifth of all the products.


@pytest.mark.parametrize("shape", [(1, 128), (2, 3, 128), (2, 90, 4)])
def test_project(shape):
    assert_same_function(products.project, ops.project, normal(shape, (shape[-1], 6)))


@pytest.mark.parametrize("depth", [128, 130, 131])
@pytest.mark.parametrize("rows", [1, 5])
def test_the_few_rows_of_a_decoding_step(rows, depth):
    x, kernel, words = normal((rows, depth), (depth, 6), (depth, 2))

    @jax.jit
    def fast(x, params):
        params = products.transpose_kernels_once(params, rows)()
        return products.project(x, params["layer"]["kernel"]), params["words"]

    product, same_words = fast(x, {"layer": {"kernel": kernel}, "words": words})
    np.testing.assert_allclose(product, np.asarray(x) @ np.asarray(kernel), atol=1e-4)
    np.testing.assert_array_equal(same_words, words)
    before_the_loop = jax.make_jaxpr(lambda x: products.transpose_kernels_once(x, rows)())
    assert ("transpose" in str(before_the_loop({"kernel": kernel}))) == (rows > 1)


@pytest.mark.parametrize("vectors", [4, 40])
def test_the_feature_projection_takes_a_mixture_as_if_it_were_concatenated(vectors):
    x, shares, values, kernel, bias = normal(
        (2, 3, 2, 5), (2, 3, 2, vectors), (vectors, 7), (12, 6), (6,)
    )

    def fast(x, shares, values, kernel):
        mixture, params = Mixture(shares, values), {"kernel": kernel, "bias": bias}
        return FeatureProjection(6).apply({"params": params}, x, mixture), mixture.mean()

    def plain(x, shares, values, kernel):
        feature = shares @ values
        y = jnp.concatenate([x, feature], -1) @ kernel + bias[None, None, None]
        return y, feature.mean((1, 2))

    assert_same_function(fast, plain, (x, shares, values, kernel))


@pytest.mark.parametrize(("width", "fuses"), [(8, True), (128, True), (12, False), (136, False)])
def test_cudnn_takes_bfloat16_heads_of_up_to_128_in_steps_of_8(width, fuses):
    with hardware.compiling_for(GPU):
        assert hardware.fuses_attention(jnp.bfloat16, width) == fuses
        assert not hardware.fuses_attention(jnp.float32, width)


def test_fused_attention_lays_its_heads_out_as_the_kernel_expects(monkeypatch):
    """XLA's implementation of the same call stands in for cuDNN's."""
    attend = jax.nn.dot_product_attention
    monkeypatch.setattr(
        jax.nn, "dot_product_attention", lambda *x, scale, implementation: attend(*x, scale=scale)
    )
    assert_same_function(
        lambda q, k, v: attention.fused_attention(q, KeyValues(k, v)),
        lambda q, k, v: jax.nn.softmax(q @ k.mT) @ v,
        normal((3, 2, 4, 5, 8), (3, 2, 4, 6, 8), (3, 2, 4, 6, 8)),
    )


KEY = np.array([123, 2**32 - 5], np.uint32)


@pytest.mark.parametrize(
    ("queries", "keys", "dtype", "tolerance"),
    [(70, 67, "float32", 1e-5), (5, 33, "bfloat16", 3e-2)],
)
def test_the_kernel_drops_the_same_weights_as_plain_attention(queries, keys, dtype, tolerance):
    if not tiny.can_fuse_attention():
        pytest.skip("this JAX has no Triton backend for Pallas")

    def through(attend, dtype):
        def function(*inputs):
            q, k, v = (x.astype(dtype) for x in inputs)
            return attend(q, KeyValues(k, v), KEY, 0.3).astype(jnp.float32)

        return function

    inputs = normal((2, 1, 3, queries, 16), (2, 1, 3, keys, 16), (2, 1, 3, keys, 16))
    forms = through(attention.attend_with_dropout, dtype), through(attend_with_dropout, "float32")
    assert_same_function(*forms, inputs, tolerance)


@pytest.mark.parametrize(
    ("width", "dtype", "stages"), [(128, "float32", 1), (128, "bfloat16", 2), (64, "float32", 2)]
)
def test_the_kernels_blocks_fit_an_rtx_4090s_shared_memory(width, dtype, stages):
    """`make gpu-compile` shows that these numbers of stages fit."""
    if not tiny.can_fuse_attention():
        pytest.skip("this JAX has no Triton backend for Pallas")
    x = jax.ShapeDtypeStruct((1, 4, 196, width), dtype)
    program = jax.make_jaxpr(lambda x: attention.attend_with_dropout(x, (x, x), KEY, 0.1))(x)
    assert f"num_stages={stages}" in str(program)


def test_a_jax_that_cannot_run_the_kernel_is_named(monkeypatch):
    monkeypatch.delattr("medic_jax.models.fast.flash", raising=False)
    monkeypatch.setitem(sys.modules, "medic_jax.models.fast.flash", None)
    with pytest.raises(UserError, match=f"which JAX {jax.__version__} lacks"):
        attention.attend_with_dropout(None, None, KEY, 0.1)


def test_a_gpu_hashes_the_same_mask_again_for_the_gradient():
    def drop_on(target, x):
        with hardware.compiling_for(target):
            return drop(x, KEY, 0.3)

    forms = (functools.partial(drop_on, target) for target in (GPU, None))
    assert_same_function(*forms, normal((9, 11)))
