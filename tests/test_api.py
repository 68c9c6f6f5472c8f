"""`Captioner`, on the committed tiny model."""

import itertools
import json

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import medic_jax
from medic_jax import Captioner, UserError
from medic_jax.runtime import programs
from tests.support.stored_models import EXPORT, FORMATS, PAIR, noise


@pytest.fixture(scope="module")
def captioner():
    return Captioner.load(EXPORT)


@pytest.mark.parametrize("kind", ["run", "export"])
@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_every_stored_format_still_opens(folder, kind):
    said = Captioner.load(folder / kind)(folder / "before.png", folder / "after.png").to_json()
    for key, value in json.loads((folder / "expected.json").read_text()).items():
        assert said[key] == pytest.approx(value, abs=1e-3)
    assert (said["confidence"] is None) != (folder / kind / "calibration.json").exists()


def test_paths_images_and_arrays_are_alike(captioner):
    with Image.open(PAIR[0]) as before, Image.open(PAIR[1]) as after:
        assert captioner(before, np.asarray(after)) == captioner(*map(str, PAIR))


def test_a_batch_gives_each_pair_its_own_result_and_compiles_once(captioner):
    pairs = [PAIR, *((noise(seed), PAIR[seed % 2]) for seed in range(6))]
    alone = [captioner(*pair, heat_maps=True) for pair in pairs]
    programs._LOADED.clear()
    together = list(captioner.batch(iter(pairs), batch_size=3, heat_maps=True))
    assert len(programs._LOADED) == 2  # The extractor and the search.
    assert len({result.change_probability for result in alone}) == len(pairs)
    for one, other in zip(alone, together, strict=True):
        assert (one.caption, one.unfamiliar) == (other.caption, other.unfamiliar)
        assert one.type_probabilities == pytest.approx(other.type_probabilities, abs=1e-4)
        assert list(one.heat_maps) == ["router", "decoder"]
        for name, grid in one.heat_maps.items():
            assert grid.shape == (2, 3)
            assert 0 <= grid.min() <= grid.max() <= 1
            np.testing.assert_allclose(grid, other.heat_maps[name], atol=1e-2)


def test_a_batch_reads_no_further_than_it_must(captioner):
    taken = itertools.count()
    results = captioner.batch((PAIR for _ in taken), batch_size=3)
    assert len(list(itertools.islice(results, 4))) == 4
    assert next(taken) == 6


def test_a_reused_buffer_is_read_before_it_changes(captioner):
    def frames(buffer):
        for seed in range(3):
            buffer[:] = noise(seed) // (1 + seed)
            yield PAIR[0], buffer

    copies = [(before, jnp.array(after)) for before, after in frames(noise(0))]
    results = list(captioner.batch(frames(noise(0)), batch_size=3))
    assert results == list(captioner.batch(copies, batch_size=3))
    assert len({result.change_probability for result in results}) == 3


def test_a_reused_pil_image_is_read_before_it_changes(captioner):
    def frames(image):
        for seed in range(3):
            image.paste(Image.fromarray(noise(seed) // (1 + seed)))
            yield image, image

    results = captioner.batch(frames(Image.new("RGB", (48, 32))), batch_size=3)
    assert len({result.change_probability for result in results}) == 3


def test_an_unreadable_pair_loses_no_other(captioner):
    pairs = [PAIR, (PAIR[0], "absent.png"), PAIR[::-1], "ab"]
    first, absent, third, no_pair = captioner.attempt(pairs, batch_size=3)
    assert "absent.png" in str(absent)
    assert "two images" in str(no_pair)
    assert third == next(captioner.batch([PAIR[::-1]], batch_size=3))
    results = captioner.batch(pairs, batch_size=3)
    assert next(results) == first
    with pytest.raises(UserError, match=r"absent\.png"):
        next(results)


@pytest.mark.parametrize("bad", [{"beam_size": 0}, {"beam_size": 2.5}, {"batch_size": 10**6}])
def test_impossible_sizes_are_refused(captioner, bad):
    with pytest.raises(UserError, match=next(iter(bad))):
        next(captioner.batch([PAIR], **bad))


def test_either_unfamiliar_image_flags_its_pair(captioner):
    pairs = [PAIR, (noise(0), PAIR[1]), (PAIR[0], noise(0))]
    assert [captioner(*pair).unfamiliar for pair in pairs] == [False, True, True]


def test_the_package_exports_what_it_lists():
    assert [getattr(medic_jax, name).__name__ for name in medic_jax.__all__] == medic_jax.__all__
    assert not hasattr(medic_jax, "Absent")
