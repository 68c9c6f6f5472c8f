"""What each layer of the package may load."""

import graphlib
import re
import subprocess
import sys

import pytest

from tests.support.paths import ROOT

HEAVY = {"tensorflow_datasets", "grain", "orbax", "PIL", "ml_collections", "tensorboardX"}


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        ("medic_jax.training.step, medic_jax.decoding.predictions", HEAVY),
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


def test_imports_point_one_way():
    package, needs = ROOT / "medic_jax", {}
    for path in package.rglob("*.py"):
        part = path.relative_to(package).parts[0].removesuffix(".py")
        imported = re.findall(r"from medic_jax(?:\.| import )(\w+)", path.read_text())
        needs.setdefault(part, set()).update(set(imported) - {part})
    order = list(graphlib.TopologicalSorter(needs).static_order())
    assert order.index("models") < order.index("training") < order.index("commands")
