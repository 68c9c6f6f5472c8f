"""What a full disk or a refused write is blamed on."""

import errno
import os
import shutil
import types

import pytest

from medic_jax.errors import UserError
from medic_jax.io import files
from medic_jax.runtime import exhaustion
from medic_jax.storage.run_folder import RunFolder
from tests.support.cli import medic


@pytest.fixture(autouse=True)
def _little_room(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=12_300))


def explained(outer, inner):
    error = RuntimeError(f"RESOURCE_EXHAUSTED: {os.strerror(errno.ENOSPC)}")
    with pytest.raises(OSError, match="space") as caught, outer, inner:
        raise error
    return exhaustion.explain_full_disk(caught.value)


def test_the_innermost_folder_is_named_with_its_free_space(tmp_path):
    message = explained(exhaustion.writing_to(files.cache_dir()), RunFolder(tmp_path).claim())
    assert f"{tmp_path} has 12.3 kB free" in message
    assert "MEDIC_CACHE_DIR" not in message
    message = explained(RunFolder(tmp_path).claim(), exhaustion.writing_to(files.cache_dir()))
    assert str(tmp_path) not in message
    assert "MEDIC_CACHE_DIR" in message


def test_small_sizes_are_not_rounded_to_zero(tmp_path):
    with pytest.raises(UserError, match=r"needs 4\.5 MB in .* has 12\.3 kB free"):
        files.require_space(tmp_path, 4_500_000, "Preparing")


def test_a_cache_that_cannot_be_written_is_named_with_its_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("MEDIC_CACHE_DIR", str(cache := tmp_path / "disk/cache"))
    for path in (cache / "datasets/.lock", cache.parent):
        error = OSError(errno.EROFS, "Read-only file system", str(path))
        assert f"cache folder {cache}" in exhaustion.explain_unusable_cache(error)
    assert not exhaustion.explain_unusable_cache(OSError(errno.EACCES, "", str(tmp_path / "run")))
    cache.parent.touch()  # Unlike a permission, this also stops the superuser.
    assert "set MEDIC_CACHE_DIR" in medic("prepare", "--config=smoke", status=2).err
