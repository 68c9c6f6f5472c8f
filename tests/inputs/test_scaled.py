"""Bands and value ranges, from a dataset's files to a run, its export and its captions."""

import hashlib
import json

import numpy as np
import pytest
from PIL import Image

from medic_jax import Captioner
from medic_jax.datasets.records import Dataset, Record, Split
from medic_jax.inputs.scaled import choose_scaling, scale_dataset
from medic_jax.io.images import encode_png, load_image
from medic_jax.io.scaling import Scaling
from medic_jax.storage.trained_model import TrainedModel
from medic_jax.text.taxonomy import CLEVR
from tests.support.cli import SMOKE, medic, refusal
from tests.support.profiles import LINEAR_GREY, with_profile
from tests.support.stored_models import EXPORT, PAIR
from tests.support.tiffs import picture, tiff, twelve_bits

RGB = picture()
BRIGHT, DIM = tiff(twelve_bits(RGB)[..., 0]), tiff(twelve_bits(RGB)[..., 0] // 3)


def dataset(train, test=()):
    def split(pairs):
        digests = {file: hashlib.sha256(file).hexdigest() for pair in pairs for file in pair}
        records = tuple(Record("7", ("a",), ((),), digests[a], digests[b]) for a, b in pairs)
        return Split(records, {digest: file for file, digest in digests.items()})

    return Dataset(CLEVR, "", {"train": split(train), "test": split(test)})


def brightest(data, scaling, name="train"):
    split = scale_dataset(data, scaling).splits[name]
    keys = [key for record in split.records for key in (record.before, record.after)]
    return [np.asarray(load_image(split.images[key])).max() for key in keys]


def test_one_range_is_fitted_to_the_training_images_alone():
    data = dataset([(BRIGHT, BRIGHT), (DIM, DIM)], [(tiff(RGB * 99.0), DIM)])
    scaling = choose_scaling(data, Scaling(), Scaling())
    assert scaling.value_range == (0, 3060)
    assert brightest(data, scaling) == [255, 255, 85, 85]


def test_a_given_range_wins_over_an_inherited_one_which_wins_over_fitting():
    data, inherited = dataset([(BRIGHT, DIM)]), Scaling((1,), (0, 5), true_colors=True)
    assert choose_scaling(data, Scaling(), inherited) == inherited
    assert choose_scaling(data, Scaling((), (0, 9)), inherited) == Scaling(
        (1,), (0, 9), true_colors=True
    )
    assert choose_scaling(data, Scaling((1, 1, 1)), inherited).value_range == (0, 3060)


def test_without_a_range_each_pair_is_stretched_alike():
    data = dataset([(encode_png(RGB),) * 2], [(BRIGHT, DIM), (DIM, DIM)])
    assert brightest(data, choose_scaling(data, Scaling(), Scaling()), "test") == [
        255,
        85,
        255,
        255,
    ]


def test_features_are_keyed_by_the_scaling_only_where_it_matters():
    data = dataset([(encode_png(RGB), BRIGHT)])
    scalings = Scaling(), Scaling((1,)), Scaling((), (0, 9)), Scaling((), (0, 8))
    (original,) = data.splits["train"].records
    records = [scale_dataset(data, scaling).splits["train"].records[0] for scaling in scalings]
    assert {record.before for record in records} == {original.before}
    assert len({record.after for record in (original, *records)}) == 5


def test_only_a_new_run_applies_profiles_and_it_caches_their_features_apart():
    data = dataset([(encode_png(RGB), with_profile(Image.new("L", (4, 4), 55), LINEAR_GREY))])
    new, stored = choose_scaling(data, Scaling(), Scaling()), Scaling.from_json({"bands": []})
    assert Scaling.from_json(new.to_json()) == new
    assert (brightest(data, new), brightest(data, stored)) == ([255, 128], [255, 55])
    (old,) = scale_dataset(data, stored).splits["train"].records
    (record,) = scale_dataset(data, new).splits["train"].records
    assert (old,) == data.splits["train"].records
    assert (record.before == old.before, record.after == old.after) == (True, False)


def test_an_old_run_keeps_its_keys_and_its_pixels():
    data, legacy = (
        dataset([(BRIGHT, DIM)]),
        Scaling.from_json(TrainedModel.load(EXPORT).spec.scaling),
    )
    assert scale_dataset(data, legacy).splits["train"].records == data.splits["train"].records
    assert brightest(data, legacy) == [12, 4]


def test_the_bundled_model_stretches_each_pair():
    assert Scaling.from_json(TrainedModel.load("shapes").spec.scaling) == Scaling()


@pytest.mark.slow
def test_caption_takes_bands_and_a_range_and_draws_what_the_model_saw(tmp_path):
    paths = tmp_path / "a.tif", tmp_path / "b.tif"
    for path, png in zip(paths, PAIR, strict=True):
        pixels = np.asarray(load_image(png))
        path.write_bytes(tiff(twelve_bits(np.dstack([pixels[..., :1], pixels[..., ::-1]]))))

    def caption(name, *arguments):
        flags = f"--model={EXPORT}", "--json", f"--heat_maps={tmp_path / name}"
        record = medic("caption", *arguments, *flags).json
        with Image.open(record["picture"]) as drawn:
            return record["type_probabilities"], drawn.tobytes()

    assert caption("tiff", *paths, "--bands=4,3,2", "--value_range=0,3060") == caption("png", *PAIR)
    assert "no band 5" in refusal("caption", *paths, f"--model={EXPORT}", "--bands=5")


@pytest.mark.slow
def test_a_run_keeps_its_bands_and_fitted_range_through_resuming_and_export(tmp_path):
    lines = ["before,after,caption,split"]
    for index, split in enumerate(["train"] * 8 + ["test"] * 2):
        for side, pixels in (("a", picture(index)), ("b", picture(index) // 2)):
            bands = np.dstack([np.full((32, 48), 50_000, "u2"), twelve_bits(pixels)])
            (tmp_path / f"{index}{side}.tif").write_bytes(tiff(bands))
        lines.append(f"{index}a.tif,{index}b.tif,it got darker,{split}")
    (tmp_path / "pairs.csv").write_text("\n".join(lines))
    settings = "data.name=custom", f"data.source={tmp_path / 'pairs.csv'}", "features.bands=2,3,4"
    settings += ("features.align=True", "model.use_medic=False", "train.steps=2")
    train = SMOKE, f"--workdir={tmp_path / 'run'}", *(f"--config.{x}" for x in settings)
    medic(*train)
    medic(*train, "--config.train.steps=3")
    assert "features.value_range was" in refusal(*train, "--config.features.value_range=0,9")
    medic("report", train[1])
    medic("export", f"--model={tmp_path / 'run'}", f"--output={tmp_path / 'export'}")

    stored = json.loads((tmp_path / "export/model.json").read_text())["scaling"]
    assert stored == {"bands": [2, 3, 4], "value_range": [0, 3060], "true_colors": True}
    seen, _ = Captioner.load(tmp_path / "export").read_pair(*[tmp_path / "0b.tif"] * 2)
    np.testing.assert_array_equal(seen, picture(0) // 2)
