import shutil
import types

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from medic_jax.errors import UserError
from medic_jax.inputs.feature_cache import FeatureCache
from medic_jax.io.images import encode_png, load_pixels


class CountingExtractor:
    """An image's one feature is its first pixel. It can be made to fail after some batches."""

    feature_shape = (1, 1, 3)

    def __init__(self, name="a", batches_before_failing=None):
        self.identity = {"name": name}
        self.seen = []
        self._left = batches_before_failing

    def load(self, contents):
        return load_pixels(contents, (4, 4))

    def __call__(self, pixels):
        if self._left is not None and (self._left == len(self.seen) // len(pixels)):
            raise KeyboardInterrupt
        self.seen += pixels[:, 0, 0, 0].tolist()
        return pixels[:, :1, :1].astype(np.float16)


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MEDIC_CACHE_DIR", str(tmp_path))


def fill(values, extractor):
    cache = FeatureCache(extractor)
    images = {f"digest{v}": encode_png(np.full((4, 4, 3), v, np.uint8)) for v in values}
    cache.add(images, batch_size=2, split="train")
    assert cache.read(list(images)[::-1])[:, 0, 0, 0].tolist() == list(values)[::-1]
    return cache


def test_only_new_images_are_extracted():
    fill([1, 2, 3], first := CountingExtractor())
    fill([3, 4, 1, 5], second := CountingExtractor())
    assert first.seen == [1, 2, 3, 0]  # The last batch is padded, to compile only one shape.
    assert second.seen == [4, 5]


def test_another_extractor_has_its_own_features():
    fill([1, 2], CountingExtractor("a"))
    fill([1, 2], other := CountingExtractor("b"))
    assert other.seen == [1, 2]


def test_space_is_needed_for_all_splits_at_once_and_for_each_new_image_once(monkeypatch):
    cache = fill([1], CountingExtractor())
    room = types.SimpleNamespace(free=3 * cache.row_bytes)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: room)
    cache.require_space([["digest1", "a", "b"], ["b", "c"]])
    with pytest.raises(UserError, match=r"4 images.*MEDIC_CACHE_DIR"):
        cache.require_space([["a", "b"], ["c", "d"]])


def test_an_interrupted_extraction_resumes():
    with pytest.raises(KeyboardInterrupt):
        fill(range(1, 9), CountingExtractor(batches_before_failing=2))
    fill(range(1, 9), resumed := CountingExtractor())
    assert resumed.seen == [5, 6, 7, 8]


@pytest.mark.parametrize("name", ["features.f16", "digests.txt"])
@pytest.mark.parametrize("lost_bytes", [1, 5, 9])
def test_a_half_written_tail_is_extracted_again(name, lost_bytes):
    path = fill(range(1, 7), CountingExtractor()).folder / name
    path.write_bytes(path.read_bytes()[:-lost_bytes])
    fill(range(1, 9), resumed := CountingExtractor())
    assert 6 in resumed.seen
    assert 4 not in resumed.seen


def rewrite(path, change):
    path.write_bytes(change(path.read_bytes()))


def as_released(cache):
    """Leaves only the files that the first release wrote."""
    for path in cache.folder.iterdir():
        if path.name not in ("features.f16", "digests.txt", "about.json"):
            path.unlink()
    return cache


def test_a_row_with_one_wrong_bit_is_extracted_again_in_place():
    path = fill(range(1, 7), CountingExtractor()).folder / "features.f16"
    intact = path.read_bytes()
    rewrite(path, lambda data: data[:12] + bytes([data[12] ^ 1]) + data[13:])
    fill(range(1, 7), again := CountingExtractor())
    assert again.seen == [3, 0]
    assert path.read_bytes() == intact


@settings(max_examples=25)
@given(
    name=st.sampled_from(["features.f16", "digests.txt", "checksums.crc32"]),
    start=st.integers(0, 48),
    removed=st.integers(0, 16),
    inserted=st.binary(max_size=8) | st.sampled_from([b"\n", b"digest2\n", b"digest5\n"]),
)
def test_no_damage_to_a_file_gives_wrong_features(name, start, removed, inserted):
    folder = fill(range(1, 7), CountingExtractor()).folder
    rewrite(folder / name, lambda data: data[:start] + inserted + data[start + removed :])
    fill(range(1, 9), CountingExtractor())
    fill(range(1, 9), again := CountingExtractor())
    assert not again.seen
    shutil.rmtree(folder)


def test_a_released_cache_costs_one_sample_and_is_then_protected():
    cache = as_released(fill(range(1, 21), CountingExtractor()))
    fill(range(1, 21), first := CountingExtractor())
    assert first.seen == [17, 18, 19, 20]
    rewrite(cache.folder / "features.f16", lambda data: data[6:12] + data[6:])
    fill(range(1, 21), second := CountingExtractor())
    assert second.seen == [1, 0]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("features.f16", lambda data: bytes(6) + data[6:]),
        ("features.f16", lambda data: b"\xff" * 6 + data[6:]),
        ("digests.txt", lambda data: data.replace(b"digest3\n", b"")),
        ("digests.txt", lambda data: data.replace(b"digest3", b"\xff\xfe")),
    ],
    ids=["zeros", "NaN", "a lost line", "not text"],
)
def test_damage_to_a_released_cache_is_repaired(name, change):
    rewrite(as_released(fill(range(1, 11), CountingExtractor())).folder / name, change)
    fill(range(1, 11), CountingExtractor())
