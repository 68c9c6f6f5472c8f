import contextlib
import json
import re
import shutil
import sys

import pytest

from medic_jax.config.settings import DataSettings
from medic_jax.datasets import builder
from medic_jax.datasets.loading import get_builder, load_dataset
from medic_jax.errors import UserError
from tests.support.cli import medic, refusal
from tests.support.paths import CONFIGS
from tests.support.stand_ins import STAND_IN_CAPTIONS, noise, small_clevr_dc

CONFIG = f"--config={CONFIGS / 'clevr_dc.py'}"


@pytest.fixture
def source(tmp_path):
    return small_clevr_dc(tmp_path / "clevr_dc")


def load(source, types="", strict=False):
    settings = DataSettings(name="clevr_dc", source=str(source), types=str(types), strict=strict)
    return load_dataset(get_builder(settings))


def records(source, types=""):
    return {name: split.records for name, split in load(source, types).splits.items()}


@contextlib.contextmanager
def editing(path):
    value = json.loads(path.read_text())
    yield value
    path.write_text(json.dumps(value))


def test_pairs_are_matched_by_index_across_shards(source, monkeypatch):
    monkeypatch.setattr(builder, "PAIRS_PER_SHARD", 5)
    splits = load(source).splits
    assert [len(split.records) for split in splits.values()] == [24, 6, 6]
    assert splits["train"].records[2].id == "000010.png"
    for split in splits.values():
        for record in split.records:
            index = int(record.id[:6])
            assert split.images[record.before] == noise(2 * index)
            assert split.images[record.after] == noise(2 * index + 1)
            assert record.type == list(STAND_IN_CAPTIONS)[index // 8000]
            assert list(record.captions) == STAND_IN_CAPTIONS[record.type]
    assert "tensorflow" not in sys.modules


def test_both_layouts_give_one_dataset(source, tmp_path):
    assert records(small_clevr_dc(tmp_path / "renamed", "renamed")) == records(source)


def test_a_download_as_people_keep_it_gives_the_same_dataset(source, tmp_path):
    messy = small_clevr_dc(tmp_path / "messy" / "CLEVR-DC" / "data")
    (messy / "split.json").rename(tmp_path / "messy" / "split.json")
    (messy / "bef" / "10.png").rename(messy / "bef" / "10.PNG")
    (messy / "bef" / "._10.png").write_text("resource fork")
    (messy / "bef" / "Thumbs.db").write_text("thumbnails")
    shutil.copytree(messy, tmp_path / "messy" / "__MACOSX" / "data")
    (messy / "aft").rename(messy / "AFT")
    with editing(messy / "captions.json") as captions:
        captions["8000"] = f" {captions['8000'][0]}\n"
        captions["0"].append("")
    (messy / "captions.json").write_text((messy / "captions.json").read_text(), "utf-16")
    assert records(tmp_path / "messy") == records(source)


def test_prepare_prints_counts_as_json_and_types_by_block(source):
    out, err = medic("prepare", CONFIG, f"--config.data.source={source}", "--json")
    splits = json.loads(out)["splits"]
    assert list(splits) == ["train", "validation", "test"]
    assert splits["train"]["pairs"] == 24
    assert splits["train"]["types"] == dict.fromkeys(STAND_IN_CAPTIONS, 4)
    assert re.search(r"16000 to 23999 +0 +0 +6 +0 +0 +0 +0\n", err)


def test_without_the_data_it_says_where_to_get_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    err = refusal(CONFIG)
    for advice in ("github.com/hsgkim/clevr-dc", "bef/7.png", "data.source", "make demo"):
        assert advice in err
    assert list(tmp_path.iterdir()) == []


def test_a_few_unmatched_captions_are_listed(source, caplog):
    with editing(source / "captions.json") as captions:
        captions["2"] = ["a cat walked in"]
    assert records(source)["train"][1].type is None
    assert "1 of 53 captions (1.9%) match no rule" in caplog.text
    assert "000002.png: 'a cat walked in'" in caplog.text


def test_too_many_unmatched_captions_stop_it_until_types_are_given(source, tmp_path):
    with editing(source / "captions.json") as captions:
        captions["2"] = ["a cat walked in", "there is a cat"]
    with pytest.raises(UserError, match=r"(?s)3\.7%.*there is a cat.*data\.types=FILE"):
        load(source)
    (types := tmp_path / "types.json").write_text('{"add": ["000002.png"], "no change": [0]}')
    assert [r.type for r in records(source, types)["train"][:3]] == ["no_change", "add", "color"]


def test_a_type_file_for_another_dataset_is_refused(source, tmp_path):
    (types := tmp_path / "types.json").write_text('{"Reddit_7": "add"}')
    with pytest.raises(UserError, match="names none of the dataset's pairs"):
        load(source, types)


def test_a_partial_download_is_reported_and_used(source, caplog):
    (source / "aft" / "2.png").unlink()
    assert [r.id for r in records(source)["train"][:2]] == ["000000.png", "000010.png"]
    assert "1 with no after image: 000002.png" in caplog.text


def test_the_official_split_file(source, real_data):
    shutil.copyfile(real_data / "clevr-dc" / "split.json", source / "split.json")
    assert [len(split) for split in records(source).values()] == [24, 6, 6]


def test_changed_files_are_never_served_from_the_cache(source):
    old = records(source)["train"]
    (source / "bef" / "0.png").write_bytes(noise(999))
    with editing(source / "captions.json") as captions:
        captions["2"] = ["the cube moved"]
    new = records(source)["train"]
    assert new[0].before != old[0].before
    assert (new[1].type, new[1].before) == ("move", old[1].before)
    assert new[2:] == old[2:]


def test_a_failed_preparation_leaves_nothing_that_passes_for_complete(source):
    (source / "aft" / "7999.png").write_text("<html>Quota exceeded</html>")
    for _ in range(2):
        with pytest.raises(UserError, match=r"7999\.png is a web page"):
            load(source, strict=True)


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("split.json", None, "has no split.json or splits.json"),
        ("split.json", "[1]", "one JSON object"),
        ("split.json", '{"train": [0], "test": [0]}', "pair 0 in both train and test"),
        ("split.json", '{"train": [1], "test": [0]}', "no complete training pair"),
        ("split.json", '{"train": [-1]}', "names a pair -1"),
        ("split.json", '{"dev": [0]}', "check 'dev'"),
        ("captions.json", '{"0": [7]}', "7 is not a caption"),
        ("bef/00.png", "", "both image 0"),
    ],
)
def test_a_broken_download_is_named(source, name, contents, message):
    if contents is None:
        (source / name).unlink()
    else:
        (source / name).write_text(contents)
    with pytest.raises(UserError, match=message):
        load(source)
