"""What each layer of the package may load."""

import subprocess
import sys

import pytest

HEAVY = {"tensorflow_datasets", "grain", "orbax", "PIL", "ml_collections", "tensorboardX"}


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        ("medic_jax.training.step, medic_jax.decoding.predictions", HEAVY | {"pydantic"}),
        ("medic_jax.main", HEAVY | {"jax"}),
        ("medic_jax.api", HEAVY - {"PIL"} | {"optax", "sklearn"}),
    ],
    ids=["the model needs no data stack", "help needs no JAX", "captioning needs no trainer"],
)
def test_imports(modules, unwanted):
    program = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "medic_jax" in loaded
    assert not unwanted & set(loaded)
