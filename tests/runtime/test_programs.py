"""Each `StoredJit` stands for a new process, since it shares nothing with another but the cache."""

import numpy as np
import pytest

from medic_jax.runtime import programs
from medic_jax.runtime.programs import StoredJit

X = np.arange(3, dtype=np.float32)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MEDIC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def times(factor, identity="same", x=X):
    return StoredJit(lambda x: {"y": factor * x}, identity)(x)["y"].tolist()


def test_a_stored_program_is_used_only_for_its_identity_shapes_and_code(monkeypatch):
    assert times(2) == times(3) == [0, 2, 4]
    assert times(3, "other") == [0, 3, 6]
    assert times(3, x=X[1:]) == [3, 6]
    assert times(3, x=X.astype(np.float16)) == [0, 3, 6]
    assert [times(4, None), times(5, None)] == [[0, 4, 8], [0, 5, 10]]
    monkeypatch.setattr(programs, "_environment", lambda: "edited")
    assert times(3) == [0, 3, 6]


def test_an_edit_of_the_package_changes_the_key(tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "__file__", str(tmp_path / "runtime" / "programs.py"))
    keys = []
    for code in ("x = 1", "x = 2"):
        (tmp_path / "model.py").write_text(code)
        keys.append(programs._environment.__wrapped__())
    assert keys[0] != keys[1]


def test_a_damaged_program_is_replaced(cache):
    times(2)
    (path,) = cache.rglob("*.program")
    path.write_bytes(path.read_bytes()[:-9])
    assert times(3) == times(4) == [0, 3, 6]


def test_it_runs_where_the_cache_cannot_be_written(cache):
    cache.write_text("A file in the folder's place.")
    assert times(2) == [0, 2, 4]
