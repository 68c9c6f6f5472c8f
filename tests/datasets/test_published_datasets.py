"""Each published dataset from small downloads in its layouts."""

import itertools
import json
import os
import re

import numpy as np
import pytest

from medic_jax.config.settings import DataSettings, FeatureSettings
from medic_jax.datasets import decoded, downloaded
from medic_jax.datasets.archives import file_stamp
from medic_jax.datasets.loading import get_builder, load_dataset, with_swapped_pairs
from medic_jax.datasets.records import SWAPPED
from medic_jax.errors import UserError
from medic_jax.inputs.aligned import align_dataset
from medic_jax.inputs.stored_features import StoredFeatures
from medic_jax.io.images import encode_png
from tests.support import stand_ins
from tests.support.cli import SMOKE, medic, refusal
from tests.support.paths import CONFIGS
from tests.support.stand_ins import DOWNLOADS, TEST_IDS, as_features, load, noise, pack, write_files

RENAMED = [
    ("spot_the_diff", stand_ins.spot_the_diff_files("renamed")),
    ("spot_the_diff_multi", stand_ins.spot_the_diff_files("renamed")),
    ("spot_the_diff_multi", stand_ins.spot_the_diff_files("card")),
    ("image_editing_request", stand_ins.image_editing_request_files("renamed")),
]


def records(name, source):
    return {split: value.records for split, value in load(name, source).splits.items()}


def builder(name, source):
    return get_builder(DataSettings(name=name, source=str(source)))


def prepare(name, source, *more, status=0):
    flags = [f"--config={CONFIGS / name}.py", f"--config.data.source={source}"]
    return medic("prepare", *flags, *more, status=status)


@pytest.mark.parametrize("name", DOWNLOADS)
def test_each_id_gets_its_own_images_from_a_wrapped_archive(tmp_path, name):
    write_files(tmp_path / "outer" / "Data Set" / "v1", DOWNLOADS[name])
    splits = load(name, pack(tmp_path / "outer", tmp_path / "download.tar.gz")).splits
    assert [record.id for record in splits["test"].records] == TEST_IDS[name]
    assert len(splits["train"].records) == 2 * len(splits["test"].records)
    for split in splits.values():
        for record in split.records:
            i = int(re.search(r"\d+", record.id)[0])
            assert split.images[record.before] == noise(2 * i)
            after = 9000 + i if record.id.endswith("_n") else 2 * i + 1
            assert split.images[record.after] == noise(after)


@pytest.mark.parametrize(("name", "contents"), RENAMED)
def test_the_renamed_layouts_give_the_same_dataset(tmp_path, name, contents):
    official = records(name, write_files(tmp_path / "official", DOWNLOADS[name]))
    assert records(name, write_files(tmp_path / "renamed", contents)) == official


def test_spot_the_diffs_image_folder_may_have_any_name(tmp_path):
    contents = {name.replace("resized_", ""): v for name, v in DOWNLOADS["spot_the_diff"].items()}
    write_files(tmp_path, contents | {"figures/1_2.png": noise(0)})
    assert builder("spot_the_diff", tmp_path).count("train") == 4


@pytest.mark.parametrize("name", DOWNLOADS)
def test_without_the_data_it_says_where_to_get_it(tmp_path, name):
    message = prepare(name, tmp_path, status=2).err
    assert re.search(r"(?s)is not there: .* has no .*https://.*data\.source", message)


def test_two_copies_are_refused_but_a_link_back_is_no_copy(tmp_path):
    write_files(tmp_path / "a", DOWNLOADS["clevr_change"])
    (tmp_path / "a" / "back").symlink_to(tmp_path)
    assert builder("clevr_change", tmp_path).count("train") == 8
    write_files(tmp_path / "b", DOWNLOADS["clevr_change"])
    with pytest.raises(UserError, match="several datasets or copies"):
        builder("clevr_change", tmp_path)


def test_clevr_change_takes_types_from_its_map_and_else_from_the_captions(tmp_path):
    write_files(
        tmp_path, DOWNLOADS["clevr_change"] | {"type_mapping.json": {"material": ["000009.png"]}}
    )
    types = [record.type for record in records("clevr_change", tmp_path)["test"]]
    assert types == ["texture", "no_change", "move", "no_change"]


def test_clevr_change_swaps_the_default_and_the_distractor_as_the_release_does(tmp_path):
    contents = dict(DOWNLOADS["clevr_change"])
    del contents["nsc_images/CLEVR_nonsemantic_000002.png"]
    settings = {"name": "clevr_change", "source": str(write_files(tmp_path, contents))}
    off, on = (get_builder(DataSettings(**settings, swap_distractors=x)) for x in (False, True))
    plain = load_dataset(off)
    assert with_swapped_pairs(plain, off) is plain
    dataset = with_swapped_pairs(plain, on)
    split = dataset.splits[SWAPPED]
    shown = {r.id: (split.images[r.before], split.images[r.after]) for r in split.records}
    names = ("images/CLEVR_default", "sc_images/CLEVR_semantic", "nsc_images/CLEVR_nonsemantic")
    default, changed, distractor = (contents[f"{name}_000010.png"] for name in names)
    assert shown["000010.png"] == (distractor, changed)
    assert shown["000010.png_n"] == (distractor, default)
    assert {r.id for r in plain.splits["train"].records} - shown.keys() == {"000002.png"}
    aligned = align_dataset(dataset, FeatureSettings(align=True)).splits[SWAPPED]
    assert all(f"-onto-{r.after}" in r.before for r in aligned.records)


def test_levir_cc_takes_types_from_the_flag_not_the_captions(tmp_path):
    contents = stand_ins.levir_cc_files()
    last = contents["LevirCCcaptions.json"]["images"][-1]
    assert (last["imgid"], last["changeflag"]) == (9, 1)
    last["sentences"] = [{"raw": "there is no difference"}]
    tested = records("levir_cc", write_files(tmp_path, contents))["test"]
    assert [record.type for record in tested] == ["change", "no_change"]
    del last["changeflag"]
    tested = records("levir_cc", write_files(tmp_path, contents))["test"]
    assert [record.type for record in tested] == ["no_change", "no_change"]
    last["changeflag"] = 2
    with pytest.raises(UserError, match="changeflag 2"):
        builder("levir_cc", write_files(tmp_path, contents))


@pytest.mark.parametrize("name", ["dubai_cc", "second_cc"])
def test_custom_reads_the_remote_sensing_layouts_as_their_builders_do(tmp_path, name):
    def pairs(name):
        splits = records(name, tmp_path).items()
        return {(split, r.id, r.before, r.after, r.captions) for split, x in splits for r in x}

    write_files(tmp_path, DOWNLOADS[name])
    assert pairs("custom") == pairs(name)
    assert {record.type for record in records(name, tmp_path)["test"]} == {"change", "no_change"}


def test_custom_reports_what_no_splits_file_names_and_refuses_two_for_a_split(tmp_path):
    write_files(tmp_path, DOWNLOADS["dubai_cc"] | {"imgs_tiles/RGB/500_2000/odd.tif": noise(0)})
    assert [pair.id for pair in builder("custom", tmp_path).skipped] == ["odd.tif"]
    with pytest.raises(UserError, match="several test files"):
        builder("custom", write_files(tmp_path, {"descriptions/old_test.json": []}))


def test_prepare_lists_every_skipped_pair_and_strict_refuses_them(tmp_path):
    kept = {name: v for name, v in DOWNLOADS["clevr_change"].items() if "nsc_" not in name}
    del kept["images/CLEVR_default_000010.png"]
    write_files(tmp_path, kept)
    report = prepare("clevr_change", tmp_path, "--json", "--config.data.max_length=5").json
    assert report["splits"]["train"]["pairs"] == report["truncated_captions"] == 3
    assert len(report["skipped"]) == 8
    assert {"id": "000010.png", "split": "train", "reason": "no before image"} in report["skipped"]

    out = prepare("clevr_change", tmp_path).out
    assert re.search(r"train +3 .* 5\n", out)
    assert "6 with no after image: 000002.png_n" in out

    message = prepare("clevr_change", tmp_path, "--config.data.strict=True", status=2).err
    assert re.search(r"(?s)8 of 14.*000010\.png_n.*data\.strict", message)


def test_prepare_lists_every_unreadable_image_and_goes_on_unless_strict(tmp_path):
    source = stand_ins.small_clevr_dc(tmp_path)
    intact = load("clevr_dc", source).splits["train"]
    bad = ["bef/0.png", "aft/0.png", *(f"aft/{8000 * block + 6800}.png" for block in range(6))]
    for name, contents in zip(bad, itertools.cycle([b"", b"<html>", noise(0)[:99]])):
        (source / name).write_bytes(contents)

    for _ in range(2):  # The second time, the dataset is in the cache.
        output = prepare("clevr_dc", source, "--json")
        assert [split["pairs"] for split in output.json["splits"].values()] == [23, 0, 6]
        assert [pair["reason"] for pair in output.json["skipped"]] == ["an unreadable image"] * 7
        assert len(output.json["unreadable"]) == len(bad)
        message = prepare("clevr_dc", source, "--config.data.strict=True", status=2).err
        assert "data.strict" in message
        assert all(name in text for name in bad for text in (output.err, message))
    train = load("clevr_dc", source).splits["train"]
    assert train.records == intact.records[1:]
    assert all(image == intact.images[digest] for digest, image in train.images.items())

    (source / "bef/2.png").unlink()
    message = prepare("clevr_dc", source, "--config.data.strict=True", status=2).err
    assert all(text in message for text in (*bad, "1 with no before image"))


def test_images_that_were_unreadable_only_for_a_while_come_back(tmp_path, monkeypatch):
    def fail(file):
        raise UserError(f"Cannot read {file}: Input/output error.")

    write_files(tmp_path, DOWNLOADS["levir_cc"])
    with monkeypatch.context() as patch:
        patch.setattr(downloaded, "_contents", fail)
        assert "No training pair is left" in prepare("levir_cc", tmp_path, status=2).err
    splits = load("levir_cc", tmp_path).splits
    assert [len(split.records) for split in splits.values()] == [4, 1, 2]
    assert all(splits["test"].images.values())


def test_a_file_is_decoded_once_until_its_contents_change(tmp_path, monkeypatch):
    (path := tmp_path / "a.png").write_bytes(data := encode_png(np.full((3, 5, 3), 7, np.uint8)))
    assert decoded.read_checked(path) == data
    with monkeypatch.context() as patch:
        patch.delattr(decoded, "decode")
        assert decoded.read_checked(path) == data
    path.write_bytes(data[:40])
    for _ in range(2):
        with pytest.raises(UserError, match=r"a\.png"):
            decoded.read_checked(path)


def test_an_interrupted_prepare_is_done_again(tmp_path, monkeypatch):
    write_files(tmp_path, DOWNLOADS["levir_cc"])
    examples = downloaded.DownloadedBuilder.examples

    def interrupted(self, split):
        yield from examples(self, split)
        if split == "test":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(downloaded.DownloadedBuilder, "examples", interrupted)
        prepare("levir_cc", tmp_path, status=130)
    assert not builder("levir_cc", tmp_path).is_prepared()
    assert [len(split) for split in records("levir_cc", tmp_path).values()] == [4, 1, 2]


def test_an_image_that_changed_but_kept_its_size_and_time_is_read_again(tmp_path):
    file = write_files(tmp_path, DOWNLOADS["spot_the_diff"]) / "resized_images" / "9.png"
    old, stamp = records("spot_the_diff", tmp_path)["test"][0], file_stamp(file)
    while file_stamp(file)[2] == stamp[2]:
        file.write_bytes(noise(1))
    os.utime(file, ns=(stamp[1], stamp[1]))
    assert file_stamp(file)[:2] == stamp[:2]
    assert records("spot_the_diff", tmp_path)["test"][0].before != old.before


@pytest.mark.parametrize(
    ("name", "contents"), [("clevr_change", DOWNLOADS["clevr_change"]), *RENAMED]
)
def test_features_are_used_only_where_the_images_are_absent(tmp_path, name, contents):
    stored = builder(name, write_files(tmp_path, as_features(contents, (2, 1, 1))))
    assert stored.sample_feature_file().parent == tmp_path / "features"
    assert (stored.count("test"), stored.expected_bytes()) == (len(TEST_IDS[name]), 0)
    assert builder(name, write_files(tmp_path, contents)).sample_feature_file() is None


def test_features_that_moved_are_not_looked_for_in_their_old_place(tmp_path):
    write_files(tmp_path / "old", as_features(DOWNLOADS["clevr_change"], (2, 1, 1)))
    load("clevr_change", tmp_path / "old")
    split = load("clevr_change", (tmp_path / "old").rename(tmp_path / "new")).splits["test"]
    assert str(tmp_path / "new").encode() in split.images[split.records[0].before]


@pytest.mark.slow
def test_features_of_any_shape_train(tmp_path):
    write_files(tmp_path / "data", as_features(DOWNLOADS["clevr_change"], (7, 2, 3)))
    settings = f"data.name=clevr_change data.source={tmp_path / 'data'} train.steps=5"
    flags = [SMOKE, *(f"--config.{setting}" for setting in settings.split())]
    assert "2 by 3 cells with 7 channels" in medic(*flags, f"--workdir={tmp_path / 'run'}").err
    assert json.loads((tmp_path / "run/model.json").read_text())["feature_shape"] == [2, 3, 7]
    assert "needs images" in refusal("prepare", *flags, "--config.features.align=True")


def test_a_grid_whose_channels_are_unclear_needs_the_setting(tmp_path):
    values, path = np.arange(60.0).reshape(3, 4, 5), tmp_path / "a.npy"
    np.save(path, values)
    with pytest.raises(UserError, match="channel_axis"):
        StoredFeatures(FeatureSettings(), path)
    for axis, expected in {"first": values.transpose(1, 2, 0), "last": values}.items():
        stored = StoredFeatures(FeatureSettings(channel_axis=axis), path)
        np.testing.assert_array_equal(stored.read(path), expected)
    for other, message in ((values[1:], "of one shape"), (values[0], "Give a grid")):
        np.save(path, other)
        with pytest.raises(UserError, match=message):
            stored.read(path)


def test_stored_features_are_turned_channels_last_and_checked(tmp_path):
    stored = StoredFeatures(FeatureSettings(extractor="resnet18", image_size=(32, 48)))
    values, path = np.arange(256 * 6, dtype=np.float32).reshape(256, 2, 3), tmp_path / "a.npy"
    for saved in (values, values[None], values.transpose(1, 2, 0)):
        np.save(path, saved)
        np.testing.assert_array_equal(stored.read(path)[1, 2], values[:, 1, 2])
    whole = path.read_bytes()
    np.save(path, values * np.nan)
    faults = {"NaN": path.read_bytes(), "not a whole": whole[:-9], "web page": b"<html>Quota"}
    for message, contents in faults.items():
        path.write_bytes(contents)
        with pytest.raises(UserError, match=message):
            stored.read(path)
