"""MEDIC's `paper` recipe against equations S.1 to S.11, written out with loops in NumPy."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

from medic_jax.models.fast import FAST
from medic_jax.models.kernels import PLAIN
from medic_jax.models.medic import Medic
from medic_jax.text.taxonomy import CLEVR, Taxonomy
from tests.support import tiny
from tests.support.equations import SETTINGS, inputs, one_hot, paper, supervise

BATCHES = {
    "every type": [0, 1, 2, 3, 4, 5, 0, 2, 5, 5, 3, 1],
    "some types absent": [0, 0, 2, 2, 2, 5, 5, 0, 2, 5, 0, 0],
    "no changed pair": [5] * 12,
    "no unchanged pair": [0, 1, 2, 3, 4, 0] * 2,
    "one type": [2] * 12,
    "some types unknown": [0, -1, 2, -1, 4, 5] * 2,
    "no type known": [-1] * 12,
}


@pytest.mark.parametrize(("seed", "kernels"), [(0, PLAIN), (1, FAST)], ids=["plain", "fast"])
@pytest.mark.parametrize("types", BATCHES.values(), ids=BATCHES)
def test_paper_recipe_follows_the_equations(types, seed, kernels):
    medic = Medic(CLEVR, SETTINGS, kernels=kernels)
    params, before, after = inputs(medic, seed)
    output, losses, _ = supervise(medic, params, before, after, one_hot(types))
    features, decisions, expected = paper(params, before, after, types)
    assert decisions.sum() == 6
    np.testing.assert_array_equal(output.routing.changed, decisions)
    np.testing.assert_allclose(output.feature.reshape(features.shape), features, atol=1e-5)
    assert {name: float(x) for name, x in losses.items()} == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("recipe", ["paper", "released"])
@pytest.mark.parametrize("types", BATCHES.values(), ids=BATCHES)
@pytest.mark.parametrize("scale", [1, 0], ids=["random features", "zero features"])
def test_losses_and_gradients_are_finite(recipe, types, scale):
    medic = Medic(CLEVR, SETTINGS, recipe)
    params, before, after = inputs(medic)
    _, *numbers = supervise(medic, params, scale * before, scale * after, one_hot(types))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(numbers))


@pytest.mark.parametrize("recipe", ["paper", "released"])
def test_a_pair_of_unknown_type_keeps_its_feature_and_adds_no_loss(recipe):
    medic = Medic(CLEVR, SETTINGS, recipe)
    params, before, after = inputs(medic)
    output, losses, _ = supervise(medic, params, before, after, one_hot([-1] * 12))
    inferred = medic.apply({"params": params}, before, after)
    np.testing.assert_allclose(output.feature, inferred.feature, atol=1e-6)
    assert not any(losses.values())


@pytest.mark.parametrize("types", BATCHES.values(), ids=BATCHES)
def test_balanced_classes_each_give_half_of_the_change_loss(types):
    plain = Medic(CLEVR, SETTINGS)
    balanced = Medic(CLEVR, dataclasses.replace(SETTINGS, balance_classes=True))
    arguments, types = inputs(plain), np.array(types)

    def losses(medic, types):
        return jax.tree.map(float, supervise(medic, *arguments, one_hot(types))[1])

    halves = [losses(plain, np.where(own, types, -1))["change"] for own in (types < 5, types == 5)]
    expected = {**losses(plain, types), "change": sum(halves) / 2}
    assert losses(balanced, types) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("stop_gradient", [True, False])
def test_the_feature_trains_the_routers_only_on_request(stop_gradient):
    medic = Medic(CLEVR, SETTINGS, stop_gradient=stop_gradient)
    params, before, after = inputs(medic)
    feature = jax.grad(lambda p: medic.apply({"params": p}, before, after).feature.sum())
    reached = np.any(jax.jit(feature)(params)["router"]["type"]["hidden"]["kernel"])
    assert reached != stop_gradient


@pytest.mark.parametrize("recipe", ["paper", "released"])
@pytest.mark.parametrize(
    ("taxonomy", "router", "terms"),
    [
        (Taxonomy(("add", "style", "resize"), ("add",), False), "type", "disentangle_intra"),
        (Taxonomy(("change",)), "change", "disentangle_inter"),
    ],
)
def test_a_taxonomy_leaves_out_the_parts_that_it_does_not_need(recipe, taxonomy, router, terms):
    medic, count = Medic(taxonomy, SETTINGS, recipe), len(taxonomy.names)
    params, before, after = inputs(medic)
    labels = one_hot(np.arange(12) % count, count)
    output, losses, _ = supervise(medic, params, before, after, labels)
    assert set(params["router"]) == {router}
    assert len(params["experts"]["keys"]) == count
    assert set(losses) == {router, terms, "consistency", "disentangle"}
    np.testing.assert_allclose(output.routing.probabilities.sum(-1), 1, atol=1e-6)
    np.testing.assert_allclose(output.routing.weights.sum(-1), 1, atol=1e-6)


@pytest.mark.parametrize("grid", [(2, 2), (14, 14)], ids=["thin products", "Winograd"])
def test_medic_works_under_jvp_vmap_and_grad(grid):
    """It is wide enough for the fast convolutions."""
    medic = Medic(CLEVR, dataclasses.replace(SETTINGS, router_width=512), stop_gradient=False)
    before, after = np.random.default_rng(0).normal(size=(2, 6, *grid, 256)).astype(np.float32)
    params = tiny.random_like(
        jax.eval_shape(medic.init, jax.random.key(0), before, after), 0, 0.02
    )["params"]

    def total(params, before):
        labels = one_hot(range(6))
        output, losses = medic.apply({"params": params}, before, after, labels, method="supervise")
        return output.feature.mean() + sum(losses.values())

    @jax.jit
    def transformed(params, x, direction):
        f = functools.partial(total, params)
        slope = jax.jvp(f, (x,), (direction,))[1]
        return slope, jax.value_and_grad(f)(x), jax.vmap(f)(jax.numpy.stack([direction, x]))

    slope, (value, gradient), batched = transformed(params, before, after)
    assert float(slope) == pytest.approx(float(np.sum(gradient * after)), rel=1e-3)
    assert float(batched[1]) == pytest.approx(float(value), rel=1e-5)
