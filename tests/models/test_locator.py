"""MEDIC routed by cell, and the network for photographs with its losses."""

import dataclasses
import functools
import json

import jax
import numpy as np
import pytest

from medic_jax.config.settings import LossSettings
from medic_jax.models.locator import CUES, Batch, Locator, Maps, Targets
from medic_jax.models.locator.losses import map_losses
from medic_jax.models.medic import Medic
from medic_jax.text.taxonomy import CLEVR, KINDS, LOOKS, PHOTOS
from tests.support import tiny
from tests.support.equations import SETTINGS, inputs, one_hot
from tests.support.paths import FIXTURES

ADD, MOVE, NONE = map(PHOTOS.names.index, ("add", "move", "no_change"))


def test_a_cell_is_routed_as_a_pair_of_one_cell_is():
    whole, by_cell = Medic(CLEVR, SETTINGS), Medic(CLEVR, SETTINGS, per_cell=True)
    params, before, after = inputs(whole)
    variables, labels = {"params": params}, one_hot([0, 1, 2, 3, 4, 5] * 2)
    single = [x[:, :1, :1] for x in (before, after)]
    expected, actual = (
        x.apply(variables, *single, labels, method="supervise")[1] for x in (whole, by_cell)
    )
    assert jax.tree.map(float, actual) == pytest.approx(jax.tree.map(float, expected), abs=1e-6)

    pairs, cells = (x.apply(variables, before, after) for x in (whole, by_cell))
    logits = cells.routing.type_logits.reshape(len(before), -1, len(CLEVR.changes))
    np.testing.assert_allclose(logits.mean(1), pairs.routing.type_logits, atol=1e-5)
    assert logits.std(1).min() > 0
    assert cells.feature.shape == (before[..., 0].size, 1, 1, 2 * before.shape[-1])


def truth():
    """An addition of four subcells, an unclear edge, and a move of one subcell."""
    regions = np.zeros((1, 8, 8), np.int32)
    regions[0, :2, :2], regions[0, 0, 2], regions[0, 7, 7] = 1, -1, 2
    facts = np.array([[0, ADD, MOVE]]), np.array([[0, 1, 2]])
    return Targets(regions, np.ones((1, 8, 8, 2), bool), *facts, np.zeros((1, 2, len(LOOKS)), bool))


def perfect(targets):
    def sure(classes, count):
        return 30.0 * jax.nn.one_hot(classes[0][targets.regions.clip(0)], count)

    types, kinds = sure(targets.types, len(PHOTOS.changes)), sure(targets.kinds, len(KINDS))
    change = np.where(targets.regions > 0, 30.0, -30.0)
    return Maps(change, types, kinds, 30.0 * targets.sides, targets.looks - 30.0)


def test_a_cell_has_the_type_of_its_change_and_an_edge_has_none():
    labels = np.asarray(truth().cell_labels())
    assert np.where(labels.any(-1), labels.argmax(-1), -1).tolist() == [ADD, -1, *[NONE] * 13, MOVE]


@pytest.mark.parametrize(
    ("subcell", "logit", "peak"),
    [((0, 0), -30, 0), ((7, 7), -30, 30 / 2**0.5), ((4, 4), 30, 30), ((0, 2), 30, 0)],
    ids=["part of a region", "a whole region", "a false alarm", "an unclear edge"],
)
def test_the_peak_loss_counts_missed_regions_and_false_alarms(subcell, logit, peak):
    maps = perfect(truth())
    assert max(map_losses(maps, truth()).values()) < 1e-6
    maps.change[0, *subcell] = logit
    losses = map_losses(maps, truth())
    assert losses["peak"] == pytest.approx(peak, abs=1e-3)
    assert (losses["mask"] > 0.1) == (subcell != (0, 2))


def test_a_wrong_type_counts_by_its_share_of_its_own_region():
    maps = perfect(truth())
    maps = maps._replace(types=maps.types.at[0, 0, 0].set(0))  # One of the addition's four.
    error = np.log(len(PHOTOS.changes))
    assert map_losses(maps, truth())["region_type"] == pytest.approx(error / 4 / 2, abs=1e-5)


def seeded_losses():
    """The losses of a training pass, with dropout, on seeded weights."""
    settings = dataclasses.replace(tiny.SETTINGS, width=12, feature_dropout=0.25)
    model, rngs = Locator.build(settings, LossSettings()), {"dropout": jax.random.key(0)}
    cells = np.random.default_rng(0).normal(size=(1, 2, 4, 4, 6 + 4 * CUES)).astype(np.float32)
    batch = Batch(cells, truth())
    shapes = jax.eval_shape(functools.partial(model.init, train=False), jax.random.key(0), batch)
    apply = jax.jit(functools.partial(model.apply, train=True, rngs=rngs))
    return jax.tree.map(float, apply(tiny.random_like(shapes, 1, scale=0.3), batch).losses)


def test_the_networks_seeded_losses_do_not_change():
    pinned = json.loads((FIXTURES / "seeded_outputs.json").read_text())["locator"]
    assert seeded_losses() == pytest.approx(pinned["losses"], rel=1e-4, abs=1e-5)


def test_the_maps_train_the_routers_only_when_their_own_loss_is_off():
    assert Locator.build(tiny.SETTINGS, LossSettings()).medic.stop_gradient
    assert not Locator.build(tiny.SETTINGS, LossSettings(router=0.0)).medic.stop_gradient
