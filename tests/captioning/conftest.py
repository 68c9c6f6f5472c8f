import pytest

from medic_jax.storage import locating
from tests.support.pages import Spotter, load_with
from tests.support.stored_models import EXPORT


@pytest.fixture
def spotter(tmp_path, monkeypatch):
    """A stand-in for `PhotoModel`, with its `captioner`. `shapes` is the tiny model."""
    monkeypatch.setattr(locating, "BUNDLED", EXPORT)
    monkeypatch.chdir(tmp_path)
    model = Spotter()
    model.captioner = load_with(monkeypatch, model)
    return model
