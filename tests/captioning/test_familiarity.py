"""Which pairs count as unlike a model's training pairs."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from medic_jax import Captioner, UserError
from medic_jax.captioning.familiarity import Familiar
from medic_jax.captioning.known_changes import MIN_PAIRS
from medic_jax.datasets.synthetic.pairs import generate
from tests.support.paths import ROOT
from tests.support.stored_models import EXPORT


def measure(features):
    """Takes each two images of `features` for a pair."""
    pairs = [(row, row + 1) for row in range(0, len(features), 2)]
    return Familiar.measure(pairs, lambda rows: features[list(rows)])


def scenes(count, seed):
    """Interleaved pairs of 4 by 4 cells of 8 known kinds. One cell of a pair changes its kind."""
    kinds, random = np.random.default_rng(0).gamma(2, size=(8, 32)), np.random.default_rng(seed)
    layouts = random.integers(8, size=(count, 1, 4, 4)).repeat(2, 1)
    layouts[:, 1, 0, 0] = random.integers(8, size=count)
    features = kinds[layouts.reshape(-1, 4, 4)]
    return features * random.uniform(0.95, 1.05, features.shape)


@pytest.mark.parametrize("seed", range(5))
def test_familiarity_depends_on_no_unit_and_survives_its_file(seed, tmp_path):
    random = np.random.default_rng(seed)
    features = random.gamma(2, size=(300, 2, 2, 32)) * (random.random(32) > 0.2)[None, None, None]
    path, probe = tmp_path / "familiar", np.concatenate([features[250:], features[:6] + 9])
    measure(features[:250]).write(path)
    novelty = Familiar.read(path, 32).novelty(probe)
    assert (novelty > 1).tolist() == [False] * 25 + [True] * 3
    np.testing.assert_allclose(measure(40 * features[:250]).novelty(40 * probe), novelty, rtol=1e-4)
    with pytest.raises(UserError, match="damaged"):
        Familiar.read(path, 31)


def test_a_site_that_comes_last_in_the_data_does_not_widen_the_limit():
    features = np.random.default_rng(0).normal(size=(500, 1, 1, 32))
    features[300:400, ..., 0] += 40
    features[400:, ..., 1] += 40
    assert (measure(features[:400]).novelty(features) > 1).tolist() == [False] * 200 + [True] * 50


def test_a_new_kind_of_change_is_unfamiliar_though_each_image_is_familiar(tmp_path):
    measure(scenes(MIN_PAIRS, 1)).write(tmp_path / "familiar")
    familiar, usual = Familiar.read(tmp_path / "familiar", 32), scenes(50, 2)
    assert (familiar.novelty(usual) > 1).mean() < 0.1

    new_object = usual.copy()
    new_object[1::2, 2, 2] = (usual[1::2, 2, 2] + usual[1::2, 2, 2].mean()) / 2
    assert (familiar.images(new_object.mean((1, 2))) > 1).mean() < 0.5
    assert (familiar.novelty(new_object) > 1).all()
    other_scene = np.roll(usual, 1, 0)  # Every cell is of a known kind, but many have changed.
    assert (familiar.novelty(other_scene) > 1).mean() > 0.7


def test_few_pairs_and_earlier_releases_judge_only_the_images():
    assert measure(scenes(MIN_PAIRS - 1, 1)).changes is None
    channels = Captioner.load(EXPORT).spec.feature_shape[-1]
    assert Familiar.read(EXPORT / "familiar.safetensors", channels).changes is None


@pytest.mark.slow
@pytest.mark.usefixtures("resnet18")
def test_shapes_flags_the_changes_that_it_cannot_describe():
    before = Image.open(ROOT / "docs/images/before.png").convert("RGB")
    triangle, photograph = before.copy(), before.copy()
    ImageDraw.Draw(triangle).regular_polygon((300, 190, 32), 3, fill="orange")
    photograph.paste(Image.open(ROOT / "docs/images/tuesday.jpg").resize((70, 70)), (10, 10))
    captioner = Captioner.load("shapes")
    for after in (before.convert("L"), triangle, photograph):
        assert captioner(before, after).unfamiliar
    usual = generate(0, "test", 12, size=(160, 240), viewpoint=0.25, objects=(2, 10))
    assert not any(captioner(pair.before, pair.after).unfamiliar for pair in usual)
