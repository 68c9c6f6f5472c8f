"""MEDIC's `paper` recipe against equations S.1 to S.11, written out with loops in NumPy."""

import itertools

import jax
import numpy as np
import pytest

from medic_jax.config.settings import MedicSettings
from medic_jax.models.medic import Medic
from medic_jax.text.taxonomy import CLEVR, Taxonomy
from tests.support import tiny

# Margins below every cosine's likely value, so that both disentangle terms are active.
SETTINGS = MedicSettings(slots=7, router_width=5, intra_margin=-0.3, inter_margin=-0.5)
SHAPE = (12, 2, 3, 4)


def softmax(x):
    return np.exp(x - x.max()) / np.exp(x - x.max()).sum()


def cosine(a, b):
    return a @ b / (np.linalg.norm(a) * np.linalg.norm(b))


def mean(values):
    return np.mean(values) if len(values) else 0.0


def convolve(grid, layer):
    padded = np.pad(grid, ((1, 1), (1, 1), (0, 0)))
    cells = [
        np.tensordot(padded[i : i + 3, j : j + 3], layer["kernel"], 3) + layer["bias"]
        for i, j in np.ndindex(grid.shape[:2])
    ]
    return np.reshape(cells, (*grid.shape[:2], -1))


def route(paired, router):
    hidden = np.maximum(convolve(paired, router["hidden"]), 0)
    return softmax(convolve(hidden, router["logits"]).mean((0, 1)))


def expert(paired, experts, t):
    outputs = []
    for token in paired.reshape(-1, paired.shape[-1]):
        similarity = np.array([cosine(token, key) for key in experts["keys"][t]])  # S.4
        address = softmax(similarity / SETTINGS.temperature)  # S.5
        outputs.append(address @ experts["values"][t])  # S.6
    return np.array(outputs)


def paper(params, before, after, types):
    """The features, the change decisions and the losses, for the six CLEVR types."""
    features, decisions, change, kind, symmetric, asymmetric, pooled = [], [], [], [], [], [], {}
    for first, second, t in zip(before.astype(float), after.astype(float), types, strict=True):
        paired, reverse = np.concatenate([first, second], -1), np.concatenate([second, first], -1)
        p_change, p_type = (route(paired, params["router"][s]) for s in ("change", "type"))
        outputs = [expert(paired, params["experts"], index) for index in range(6)]
        decisions.append(p_change[1] > p_change[0])
        mixed = sum(p_type[index] * outputs[index] for index in range(5))
        features.append(mixed if decisions[-1] else outputs[5])  # S.7
        if t < 0:
            continue
        change.append(-np.log(p_change[int(t != 5)]))  # S.1
        if t != 5:
            kind.append(-np.log(p_type[t]))  # S.2
        agreement = np.mean(list(map(cosine, outputs[t], expert(reverse, params["experts"], t))))
        if CLEVR.names[t] in ("add", "drop"):  # S.8
            asymmetric.append(1 + agreement)
        else:
            symmetric.append(1 - agreement)
        pooled.setdefault(t, []).append(outputs[t].mean(0))

    def excess(s, t, margin):
        return max(0, cosine(np.mean(pooled[s], 0), np.mean(pooled[t], 0)) - margin) ** 2

    changes = [t for t in pooled if t != 5]
    intra = mean(
        [excess(s, t, SETTINGS.intra_margin) for s, t in itertools.combinations(changes, 2)]
    )
    inter = mean([excess(t, 5, SETTINGS.inter_margin) for t in changes if 5 in pooled])
    losses = {
        "change": mean(change),
        "type": mean(kind),
        "consistency": mean(symmetric) + mean(asymmetric),
        "disentangle_intra": intra,  # S.9
        "disentangle_inter": inter,  # S.10
        "disentangle": intra + inter,  # S.11
    }
    return np.array(features), np.array(decisions), losses


def inputs(medic, seed=0):
    before, after = np.random.default_rng(seed).normal(size=(2, *SHAPE)).astype(np.float32)
    shapes = jax.eval_shape(medic.init, jax.random.key(0), before, after)
    params = tiny.random_like(shapes["params"], seed)
    if medic.taxonomy.has_no_change:  # Shift the threshold so that both branches are taken.
        logits = medic.apply({"params": params}, before, after).routing.change_logits
        params["router"]["change"]["logits"]["bias"][0] += np.median(np.diff(logits))
    return params, before, after


def one_hot(types, count=6):
    return np.array(types)[:, None] == np.arange(count)[None]


@jax.jit(static_argnums=0)
def supervise(medic, params, before, after, labels):
    """The output, the losses, and the gradient of everything that training differentiates."""

    def total(params, before):
        output, losses = medic.apply({"params": params}, before, after, labels, method="supervise")
        return sum(losses.values()) + output.feature.mean(), (output, losses)

    gradients, (output, losses) = jax.grad(total, (0, 1), has_aux=True)(params, before)
    return output, losses, gradients


BATCHES = {
    "every type": [0, 1, 2, 3, 4, 5, 0, 2, 5, 5, 3, 1],
    "some types absent": [0, 0, 2, 2, 2, 5, 5, 0, 2, 5, 0, 0],
    "no changed pair": [5] * 12,
    "no unchanged pair": [0, 1, 2, 3, 4, 0] * 2,
    "one type": [2] * 12,
    "some types unknown": [0, -1, 2, -1, 4, 5] * 2,
    "no type known": [-1] * 12,
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("types", BATCHES.values(), ids=BATCHES)
def test_paper_recipe_follows_the_equations(types, seed):
    medic = Medic(CLEVR, SETTINGS)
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
