"""Every public name and parameter of the first release, which `released_api.txt` lists."""

import dataclasses
import importlib
import inspect
import pickle

import pytest

from medic_jax.compat.names import KEYWORDS
from medic_jax.io import files
from medic_jax.text.taxonomy import Taxonomy
from tests.support.paths import FIXTURES

RELEASED = dict(
    line.split(": ") for line in (FIXTURES / "released_api.txt").read_text().splitlines()
)
RENAMED = {path: names for methods in KEYWORDS.values() for path, names in methods.items()}
# Their adapters take other arguments than their signatures show. test_old_calls.py tries them.
ADAPTED = ("MemoryExpert.__call__", "MlpExpert.__call__", "Convolution.__call__")


def missing(module, entry):
    """What of an entry such as `Class.method(a, b)` can no longer be used."""
    path, _, listed = entry.removesuffix(")").partition("(")
    found = module
    for name in path.split("."):
        if dataclasses.is_dataclass(found) and name in found.__dataclass_fields__:
            return []
        if not hasattr(found, name):
            return [path]
        found = getattr(found, name)
    if not listed or path in ADAPTED:
        return []
    parameters = inspect.signature(found).parameters
    renamed = RENAMED.get(path) or RENAMED.get(f"{path}.__init__", {})
    wanted = [renamed.get(x, x) for x in listed.split(", ")]
    lost = [f"{path}({name})" for name in wanted if name not in parameters]
    in_order = [name for name in parameters if name in wanted] == wanted
    return lost or ([] if in_order else [f"the order of {entry}"])


def test_every_released_name_and_parameter_is_still_there():
    lost = {}
    for name, entries in RELEASED.items():
        module = importlib.import_module(name if name == "medic_jax" else f"medic_jax.{name}")
        if found := [x for entry in entries.split("; ") for x in missing(module, entry)]:
            lost[name] = found
    assert not lost


def test_an_old_path_gives_the_same_module():
    assert importlib.import_module("medic_jax.files") is files
    assert files.turn_at is files.locked
    assert files.__spec__.name == "medic_jax.io.files"
    assert pickle.loads(b"cmedic_jax.taxonomy\nTaxonomy\n.") is Taxonomy


def test_a_name_that_never_existed_is_still_an_error():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("medic_jax.sweeping.nothing")
    with pytest.raises(AttributeError, match="nothing"):
        _ = files.nothing
