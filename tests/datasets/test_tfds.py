"""The builders as a user of TFDS meets them, and the dataset that docs/datasets.md adds."""

import io
import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from medic_jax.config.settings import DataSettings, PhotosSettings, SyntheticSettings
from medic_jax.datasets.downloaded import SourcePair
from medic_jax.datasets.published import PublishedBuilder
from medic_jax.datasets.registry import BUILDERS
from medic_jax.errors import UserError
from tests.support import manual
from tests.support.cli import medic
from tests.support.stand_ins import (
    DOWNLOADS,
    TEST_IDS,
    as_features,
    load,
    noise,
    pack,
    small_clevr_dc,
    write_files,
)

_, USAGE, SHELVES = manual.snippets("docs/datasets.md")


@pytest.fixture(autouse=True)
def _own_folder_and_registries(restart):
    with tfds.core.registered.skip_registration():
        yield


def prepare(name, source, **options):
    builder = tfds.builder(name, data_dir="tfds", **options)
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(manual_dir=source))
    return builder


def pixels(file):
    return np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))


@pytest.mark.parametrize("name", [*DOWNLOADS, "clevr_dc"])
def test_an_archive_gives_a_runs_pairs_and_is_then_not_needed(tmp_path, name):
    data = tmp_path / "data"
    write_files(data, DOWNLOADS[name]) if name in DOWNLOADS else small_clevr_dc(data)
    split = load(name, data).splits["test"]
    info = prepare(name, archive := pack(data, tmp_path / "data.zip")).info
    assert info.description
    assert info.citation.startswith("@")
    assert info.homepage in BUILDERS[name].MANUAL_DOWNLOAD_INSTRUCTIONS
    archive.unlink()
    examples = pickle.loads(pickle.dumps(tfds.data_source(name, split="test", data_dir="tfds")))
    for example, record in zip(examples, split.records, strict=True):
        assert example["id"].decode() == record.id
        assert [text.decode() for text in example["captions"]] == list(record.captions)
        for side in ("before", "after"):
            np.testing.assert_array_equal(
                example[side], pixels(split.images[getattr(record, side)])
            )


@pytest.mark.parametrize(
    "imports",
    [
        "medic_jax.datasets, tensorflow_datasets as tfds",
        pytest.param("tensorflow_datasets as tfds, medic_jax.datasets", marks=pytest.mark.slow),
    ],
)
def test_the_manuals_dataset_opens_in_a_new_process(tmp_path, imports):
    archive = pack(write_files(tmp_path / "data", DOWNLOADS["levir_cc"]), tmp_path / "levir.zip")
    exec(USAGE, {})
    archive.unlink()
    program = (
        f"import {imports}; print(tfds.builder_cls('second_cc').title, "
        "tfds.data_source('levir_cc', data_dir='tfds')['test'][0]['id'].decode())"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.split() == ["SECOND-CC", TEST_IDS["levir_cc"][0]]


def test_generated_datasets_need_no_download_and_each_size_has_its_own_folder():
    for count in (1, 2):
        sizes = {"validation_pairs": 1, "test_pairs": 1}
        settings = DataSettings(
            synthetic=SyntheticSettings(train_pairs=count, image_size=(32, 48), **sizes),
            photos=PhotosSettings(pairs=count, **sizes),
        )
        for name in ("synthetic", "photos"):
            options = {"data_dir": "tfds", "builder_kwargs": {"settings": settings}}
            examples = tfds.data_source(name, split="train", **options)
            assert [example["after"].shape[2] for example in examples] == [3] * count


def test_a_manifests_pictures_are_rgb_and_its_unreadable_pairs_are_left_out(tmp_path):
    rows = [{"before": f"{i}.gif", "after": f"{i}.tif", "caption": "it moved"} for i in range(11)]
    for i in range(11):
        Image.new("RGB", (8, 6), (200, i, 0)).save(f"{i}.gif")
        Image.new("RGBA", (8, 6), (i, 0, 0, 255)).save(f"{i}.tif")
    write_files(tmp_path, {"pairs.json": rows, "3.tif": b"<html>"})
    with pytest.raises(UserError, match=r"(?s)3\.tif.*strict"):
        prepare("custom", "pairs.json", settings=DataSettings(strict=True))
    splits = prepare("custom", "pairs.json").as_data_source().values()
    found = {int(x["id"]): [*x["before"][0, 0], *x["after"][0, 0]] for xs in splits for x in xs}
    assert found == {i: [200, i, 0, i, 0, 0] for i in range(11) if i != 3}


def test_without_manual_dir_the_download_is_looked_for_in_tfdss_own_place(tmp_path):
    write_files(tmp_path, as_features(DOWNLOADS["clevr_change"], (5, 2, 3)))
    with pytest.raises(UserError, match=r"(?s)downloads/manual.*drive\.google\.com.*manual_dir"):
        tfds.data_source("clevr_change", data_dir="tfds")
    shutil.copytree(tmp_path, "tfds/downloads/manual", ignore=shutil.ignore_patterns("tfds"))
    assert tfds.data_source("clevr_change", data_dir="tfds")["test"][0]["after"].shape == (5, 2, 3)


@pytest.mark.parametrize("file_format", [None, "tfrecord"])
def test_load(tmp_path, file_format):
    pytest.importorskip("tensorflow")
    data = write_files(tmp_path / "data", DOWNLOADS["dubai_cc"])
    Image.open(io.BytesIO(noise(19))).save(data / "imgs_tiles/RGB/500_2010/9x0.tif")
    prepare("dubai_cc", data, file_format=file_format)
    shutil.rmtree(data)
    _, last = tfds.as_numpy(tfds.load("dubai_cc", split="test", data_dir="tfds"))
    assert list(last["captions"]) == [b"A road was built."]
    np.testing.assert_array_equal(last["after"], pixels(noise(19)))
    batches = tfds.load("dubai_cc", split="train[1:]", data_dir="tfds", batch_size=3)
    assert [batch["before"].shape for batch in batches] == [(3, 16, 24, 3)]


def test_load_shuffles_and_shards(tmp_path):
    tf = pytest.importorskip("tensorflow")
    prepare("clevr_dc", small_clevr_dc(tmp_path / "data"))

    def ids(shuffle, **config):
        options = {"shuffle_files": shuffle, "read_config": tfds.ReadConfig(**config)}
        examples = tfds.load("clevr_dc", split="train", data_dir="tfds", **options)
        return [example["id"].numpy() for example in examples]

    assert ids(True, shuffle_seed=1) == ids(True, shuffle_seed=1) != ids(False) == sorted(ids(True))
    assert ids(False, input_context=tf.distribute.InputContext(2, 1)) == ids(False)[1::2]


def _write_shelves(folder):
    (folder / "shelves.py").write_text(SHELVES)
    events = ["restocked", "sold", "no_change"] * 4
    splits = ["train"] * 8 + ["validation", "test"] * 2
    rows = [
        {"photo": f"{i}.png", "split": split, "text": f"it was {event}", "event": event}
        for i, (split, event) in enumerate(zip(splits, events, strict=True))
    ]
    pictures = {f"morning/{i}.png": noise(i) for i in range(12)}
    pictures |= {f"evening/{i}.png": noise(20 + i) for i in range(1, 12)}
    pack(write_files(folder / "data", pictures | {"shelves.json": rows}), folder / "shelves.zip")


def test_the_manuals_new_dataset_is_prepared_by_medic_and_by_tfds(tmp_path):
    _write_shelves(tmp_path)
    flags = [x for x in manual.commands("docs/datasets.md")[-1] if "--workdir" not in x]
    report = medic("prepare", *flags, "--json").json
    assert report["splits"]["train"]["types"] == {"restocked": 2, "sold": 3, "no_change": 2}
    assert report["skipped"] == [{"id": "0.png", "split": "train", "reason": "no after image"}]
    assert prepare("shelves", "shelves.zip").info.splits["train"].num_examples == 7


@pytest.mark.slow
def test_the_manuals_new_dataset_trains(tmp_path):
    _write_shelves(tmp_path)
    medic(*manual.commands("docs/datasets.md")[-1], "--config.train.steps=2")
    results = json.loads((tmp_path / "runs/shelves/results.json").read_text())
    assert list(results["test"]["per_type"]) == ["restocked", "no_change"]


def _register_smallest(folder, **fields):
    file = write_files(folder, {"0.png": noise(0)}) / "0.png"
    fields = {"split": "train", "captions": ("it moved",)} | fields

    class Smallest(PublishedBuilder):
        def read_download(self, download):
            return [SourcePair("0", before=file, after=file, **fields)]

    BUILDERS["smallest"] = Smallest


def test_a_new_dataset_needs_only_to_list_its_pairs(tmp_path):
    _register_smallest(tmp_path)
    assert load("smallest", tmp_path).splits["train"].records[0].captions == ("it moved",)


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        ({"split": "val"}, "split of pair 0 'val'"),
        ({"captions": "it moved"}, "as tuples"),
        ({"types": ("move",)}, "type of pair 0 'move'"),
    ],
)
def test_a_slip_in_a_new_dataset_is_named(tmp_path, slip, message):
    _register_smallest(tmp_path, **slip)
    with pytest.raises(UserError, match=message):
        load("smallest", tmp_path)
