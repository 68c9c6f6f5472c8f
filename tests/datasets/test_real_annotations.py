"""The builders on the real annotation files, with empty files in place of the images."""

import collections
import gzip
import json

import pytest

from medic_jax.config.flags import load_config
from medic_jax.config.settings import DataSettings
from medic_jax.datasets.loading import get_builder
from medic_jax.evaluation.tokenizer import tokenize
from medic_jax.io.ids import id_key
from medic_jax.labeling.rules import get_labeller
from medic_jax.text.vocabulary import Vocabulary
from tests.support.paths import ROOT
from tests.support.stand_ins import write_files


def read(path):
    return json.loads(path.read_text())


def references(path):
    captions = collections.defaultdict(tuple)
    for entry in read(path)["annotations"]:
        captions[entry["image_id"]] += (entry["caption"].strip(),)
    return dict(captions)


def touch(folder, names):
    folder.mkdir()
    for name in names:
        (folder / name).touch()


def listed(name, source):
    """The builder, and all that it lists by split and id."""
    builder = get_builder(DataSettings(name=name, source=str(source)))
    pairs = builder.list_pairs(source)
    assert len({id_key(pair.id) for pair in pairs}) == len(pairs)
    splits = {name: {} for name in ("train", "validation", "test")}
    for pair in pairs:
        splits[pair.split][pair.id] = pair
    return builder, splits


@pytest.fixture(scope="module")
def spot(real_data, tmp_path_factory):
    source, annotations = tmp_path_factory.mktemp("spot"), real_data / "spot-the-diff" / "data"
    (source / "data").symlink_to(annotations)
    ids = {record["img_id"] for path in annotations.rglob("*.json") for record in read(path)}
    touch(source / "resized_images", [f"{i}{side}.png" for i in ids for side in ("", "_2")])
    return source


def test_spot_the_diff(spot, real_data):
    builder, splits = listed("spot_the_diff", spot)
    assert list(map(builder.count, splits)) == [8_561, 1_493, 1_270]
    public = real_data / "spot-the-diff" / "coco_format"
    tested = {id: pair.captions for id, pair in splits["test"].items()}
    assert tested == references(public / "spot_total_change_captions_reformat.json")
    held_out = {id for id, pair in splits["validation"].items() if any(pair.captions)}
    assert held_out == set(references(public / "spot_val_change_captions_reformat.json"))


def test_spot_the_diff_multi(spot, real_data):
    builder, splits = listed("spot_the_diff_multi", spot)
    assert list(map(builder.count, splits)) == [8_561, 1_493, 1_270]
    ours = {id: list(pair.captions) for split in splits.values() for id, pair in split.items()}
    assert ours == read(real_data / "spot-the-diff/multi_change/change_multi_captions.json")


def test_multi_change_captions_fit_and_their_stops_change_no_test_score(real_data):
    stored = read(real_data / "spot-the-diff/multi_change/change_multi_captions.json")
    captions = [caption for (caption,) in stored.values()]
    vocabulary = Vocabulary.from_captions(captions, sentences=True)
    data = load_config(str(ROOT / "configs/spot_the_diff_multi.py")).data
    assert data.multi_change
    assert max(map(vocabulary.length, captions)) == data.max_length
    for index in read(real_data / "spot-the-diff/multi_change/splits.json")["test"]:
        (caption,) = stored[f"{index:06d}.png"]
        said = vocabulary.decode(vocabulary.encode(caption, data.max_length))
        assert tokenize(said) == tokenize(caption) == tokenize(said.replace(".", ""))


def test_image_editing_request(real_data, tmp_path):
    folder = real_data / "image-editing-request"
    (tmp_path / "annotations").symlink_to(folder)
    records = [record for path in folder.glob("*.json") for record in read(path)]
    touch(tmp_path / "images", {record[side] for record in records for side in ("img0", "img1")})
    builder, splits = listed("image_editing_request", tmp_path)
    assert list(map(builder.count, splits)) == [3_056, 383, 495]
    tested = {id: pair.captions for id, pair in splits["test"].items()}
    assert tested == references(folder / "coco_format" / "IER_test_change_captions_reformat.json")


@pytest.mark.slow
def test_levir_cc(real_data, tmp_path):
    text = gzip.decompress((real_data / "levir-cc/LevirCCcaptions.rebuilt.json.gz").read_bytes())
    (tmp_path / "LevirCCcaptions.json").write_bytes(text)
    records = json.loads(text)["images"]
    for split in ("train", "val", "test"):
        (folder := tmp_path / "images" / split).mkdir(parents=True)
        touch(folder / "A", [record["filename"] for record in records if record["split"] == split])
        (folder / "B").symlink_to("A")
    builder = get_builder(DataSettings(name="levir_cc", source=str(tmp_path)))
    assert list(map(builder.count, ("train", "validation", "test"))) == [6_815, 1_333, 1_929]
    pairs = builder.list_pairs(tmp_path)
    assert sum(len(pair.captions) for pair in pairs) == 50_385
    assert {pair.id: pair.captions for pair in pairs} == {
        x["filename"]: tuple(sentence["raw"].strip() for sentence in x["sentences"])
        for x in records
    }
    unchanged = [pair for pair in pairs if pair.types == ("no_change",)]
    assert len(unchanged) == 5_039
    stated = {get_labeller("levir_cc")(x) for x in {x for p in unchanged for x in p.captions}}
    assert stated == {("no_change",)}


def test_clevr_change_with_the_121_scenes_at_hand(real_data, tmp_path):
    (tmp_path / "data").symlink_to(real_data / "clevr-change" / "data")
    captions = {f"CLEVR_default_{i:06d}.png": ["a stand-in"] for i in range(121)}
    write_files(tmp_path, {"change_captions.json": captions, "no_change_captions.json": captions})
    builder, splits = listed("clevr_change", tmp_path)
    assert list(map(len, splits.values())) == [2 * 33_830, 2 * 1_988, 2 * 3_985]
    assert list(map(builder.count, splits)) == [2 * 99, 2 * 6, 2 * 16]
    assert len(builder.skipped) == 2 * (39_803 - 121)
    types = collections.Counter(p.types[0] for split in splits.values() for p in split.values())
    changes = {"color": 7_958, "texture": 7_963, "add": 7_966, "drop": 7_961, "move": 7_955}
    assert types == {**changes, "no_change": 39_803}
    public = read(real_data / "clevr-change" / "predictions" / "val_total_captions.json")
    assert set(splits["validation"]) == {entry["image_id"] for entry in public}
