import jax
import numpy as np
import pytest

from medic_jax.models.medic.experts import EXPERTS
from medic_jax.runtime import programs

X = np.arange(3, dtype=np.float32)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MEDIC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def times(factor, identity="same", x=X):
    """Runs as in a new process. The factor is not in the identity, so a stored program shows."""
    programs._LOADED.clear()
    return programs.stored(jax.jit(lambda x: {"y": factor * x}), identity)(x)["y"].tolist()


def test_a_stored_program_is_used_only_for_its_identity_shapes_and_code(monkeypatch):
    assert times(2) == times(3) == [0, 2, 4]
    assert times(3, "other") == [0, 3, 6]
    assert times(3, x=X[1:]) == [3, 6]
    assert times(3, x=X.astype(np.float16)) == [0, 3, 6]
    assert [times(4, None), times(5, None)] == [[0, 4, 8], [0, 5, 10]]
    monkeypatch.setattr(programs, "_CODE", "edited")
    assert times(3) == [0, 3, 6]


def test_an_edit_of_any_module_changes_the_key(tmp_path):
    (module := tmp_path / "models" / "experts.py").parent.mkdir()
    module.write_text("x = 1")
    before = programs._digest(tmp_path)
    module.write_text("x = 2")
    assert programs._digest(tmp_path) != before


def test_nothing_is_stored_beside_a_plug_in(restart):
    EXPERTS["mine"] = object
    assert times(2) != times(3)


def test_nothing_is_stored_if_the_user_has_moved_the_cache(monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "elsewhere")
    assert times(2) != times(3)


def test_a_damaged_program_is_replaced(cache):
    times(2)
    (path,) = cache.glob("compiled/*")
    path.write_bytes(path.read_bytes()[:-9])
    assert times(3) == times(4) == [0, 3, 6]


def test_it_runs_where_the_cache_cannot_be_written(cache):
    cache.write_text("A file in the folder's place.")
    assert times(2) == [0, 2, 4]
