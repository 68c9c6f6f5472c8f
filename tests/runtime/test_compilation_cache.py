import os
import subprocess
import sys

import pytest

from medic_jax.runtime.compilation_cache import compilation_cache
from tests.support.paths import ROOT

PROGRAM = """
from medic_jax.runtime.compilation_cache import compilation_cache

with compilation_cache():
    import jax

    events = []
    jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
    assert jax.jit(lambda x: x + 1)(1) == 2
    print(sum(name.endswith("cache_hits") for name in events))
"""


def hits(cache):
    """Runs a program in a new process, which must be silent."""
    environment = {**os.environ, "MEDIC_CACHE_DIR": str(cache)}
    environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    environment["JAX_PLATFORMS"] = "cpu"
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True, check=True
    )
    assert done.stderr == ""
    return int(done.stdout)


@pytest.mark.slow
def test_a_half_written_program_is_replaced_and_then_reused(tmp_path):
    assert hits(tmp_path) == 0
    (entry,) = (tmp_path / "compiled").glob("jit__lambda-*")
    entry.write_bytes(entry.read_bytes()[:100])
    damaged = hits(tmp_path)
    assert hits(tmp_path) == damaged + 1


def test_the_users_own_choice_stands(monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "elsewhere")
    with compilation_cache():
        assert os.environ["JAX_COMPILATION_CACHE_DIR"] == "elsewhere"
    assert os.environ["JAX_COMPILATION_CACHE_DIR"] == "elsewhere"


@pytest.mark.parametrize(
    ("variable", "first"), [("MEDIC_CACHE_DIR", ""), ("JAX_COMPILATION_CACHE_DIR", "import jax")]
)
def test_the_autotuner_is_given_no_folder_that_it_could_fail_to_write(tmp_path, variable, first):
    program = f"""{first}
from medic_jax.runtime.compilation_cache import compilation_cache

with compilation_cache():
    from jax._src import compilation_cache, compiler

    assert compilation_cache.is_persistent_cache_enabled()
    print(compiler.get_compile_options(1, 1).SerializeAsString())
"""
    environment = {variable: str(tmp_path), "JAX_PLATFORMS": "cpu"}
    options = subprocess.check_output([sys.executable, "-c", program], env=environment, cwd=ROOT)
    assert tmp_path.name.encode() not in options
