"""What the aligner's comparison can and cannot be fooled by."""

import jax
import numpy as np
import pytest

from medic_jax.models.backbones.aligner import Unmatched, position_codes

UNTRAINED = {"params": {"sharpness": np.float32(0), "reach": np.float32(0)}}
seeds = pytest.mark.parametrize("seed", range(3))


def scene(seed):
    return np.random.default_rng(seed).normal(size=(8, 12, 256)).astype(np.float32)


def remainders(before, after):
    """The size of each cell's [nearby or anywhere, image, H, W], where a whole cell is about 1."""
    both = jax.jit(Unmatched().apply)(UNTRAINED, np.stack([before, after])[None])
    return np.array(both)[:, 0].std(-1)


@seeds
def test_a_shift_leaves_only_what_came_into_view(seed):
    wide = scene(seed)
    left = remainders(wide[:, :-1], wide[:, 1:])
    assert left[:, 0, :, 1:].max() < 0.02 > left[:, 1, :, :-1].max()
    assert left[:, 0, :, 0].min() > 0.8 < left[:, 1, :, -1].min()


@seeds
def test_what_moved_far_has_a_match_but_none_nearby(seed):
    before, after = scene(seed), scene(seed)
    after[0, 0], after[7, 11] = before[7, 11], before[0, 0]
    nearby, anywhere = remainders(before, after)
    assert np.argwhere(nearby[0] > 0.5).tolist() == [[0, 0], [7, 11]]
    assert anywhere.max() < 0.02


@seeds
def test_swapping_the_images_swaps_the_remainders(seed):
    pair = scene(seed), scene(seed + 10)
    np.testing.assert_allclose(remainders(*pair), remainders(*pair[::-1])[:, ::-1], atol=1e-5)


@pytest.mark.parametrize("channels", [6, 8, 96])
def test_every_cell_has_its_own_position(channels):
    codes = np.array(position_codes(3, 5, channels))
    assert len(np.unique(codes, axis=0)) == 15
    assert codes.shape == (15, channels)
