"""Which images of two folders are paired."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from medic_jax.datasets import folder_pairs
from medic_jax.datasets.folder_pairs import match_folders
from medic_jax.errors import UserError


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fill(folder, names):
    Path(folder).mkdir(exist_ok=True)
    for name in names:
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).touch()
    return Path(folder)


def matched(before, after):
    pairs = match_folders(before, after)
    return [(pair.id, pair.after.relative_to(after).as_posix()) for pair in pairs if not pair.error]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a.jfif", "A.png"),
        ("007.png", "7.avif"),
        ("east/1/a.png", "East/1/a.png"),
        ("site0_pre_disaster.png", "site0_post_disaster.tif"),
        ("Before 3.jpg", "After 3.jpg"),
        ("12pre.png", "12post.png"),
        ("post_office_pre.png", "post_office_post.png"),
        ("pre_school_pre.png", "pre_school_post.png"),
        ("pre/a_pre.png", "post/a_post.png"),
    ],
)
def test_partners(before, after):
    assert matched(fill("x", [before]), fill("y", [after])) == [(before, after)]


@pytest.mark.parametrize(
    ("befores", "after"),
    [
        (["press.png"], "postss.png"),
        (["a_post.png"], "a_pre.png"),
        (["east/a.png"], "west/a.png"),
        (["a_pre.png", "a_pre.jpg"], "a_post.tif"),
    ],
)
def test_no_partner_is_guessed(befores, after):
    with pytest.raises(UserError, match=r"No name .* --pairs"):
        match_folders(fill("x", befores), fill("y", [after]))


def test_one_folder_may_hold_both_sides():
    folder = fill("x", ["a_pre.png", "a_post.png", "b/before.png", "b/after.png", "c_pre.png"])
    expected = [("a_pre.png", "a_post.png"), ("b/before.png", "b/after.png")]
    assert matched(folder, folder) == expected
    assert [pair.id for pair in match_folders(folder, folder) if pair.error] == ["c_pre.png"]


def test_what_is_left_over_is_listed(monkeypatch):
    warnings = []
    monkeypatch.setattr(folder_pairs.logger, "warning", lambda *parts: warnings.append(parts[-1]))
    before = fill("x", ["a.png", "lone.png", "scan.cr2", ".DS_Store", "__MACOSX/a.png"])
    after = fill("x/y", ["a.png", "sub/late.png"])
    (before / "loop").symlink_to(before.absolute())
    assert matched(before, after) == [("a.png", "a.png")]
    assert warnings == ["x/lone.png, x/y/sub/late.png", "x/scan.cr2"]


NAMES = st.sets(st.from_regex(r"(s/)?(a|1|01)(_pre|_post){0,2}\.(png|jpg)", fullmatch=True))


@settings(max_examples=25)
@given(NAMES, NAMES)
def test_every_image_appears_exactly_once(befores, afters):
    with tempfile.TemporaryDirectory() as root:
        folders = fill(f"{root}/x", befores | {"z.png"}), fill(f"{root}/y", afters | {"z.png"})
        paths = [path for pair in match_folders(*folders) for path in (pair.before, pair.after)]
        assert sorted(filter(Path.exists, paths)) == sorted(Path(root).rglob("*.??g"))
