"""Reading a BLIP-2 checkpoint and its tokeniser, and a run that depends on one."""

import dataclasses
import json
import shutil
import types

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub.errors import RemoteEntryNotFoundError
from PIL import Image

from medic_jax.config.flags import load_config
from medic_jax.config.settings import Blip2Settings
from medic_jax.errors import UserError
from medic_jax.experiment.resolve import resolve
from medic_jax.models.backbones.blip2 import Blip2Idc
from medic_jax.pretrained.parameters import assemble
from medic_jax.storage.trained_model import MovedFiles
from tests.support import tiny
from tests.support.paths import CONFIGS, FIXTURES

FIXTURE = FIXTURES / "blip2"
WORDS = "language_model.model.decoder.embed_tokens.weight"


def settings_of(source):
    return dataclasses.replace(tiny.SETTINGS, blip2=Blip2Settings(checkpoint=str(source)))


def tokenizer_of(source):
    return Blip2Idc.new_tokenizer(settings_of(source), [], sentences=False)


@pytest.fixture(scope="module")
def shapes():
    return Blip2Idc(settings_of(FIXTURE), tokenizer_of(FIXTURE)).frozen_shapes()["network"]


@pytest.fixture(scope="module")
def tokenizer():
    return tokenizer_of(FIXTURE)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "blip2")


def rewrite_weights(folder, change=lambda tensors: None):
    """Joins the shards into one file, after `change` has edited the tensors."""
    tensors = {}
    for path in folder.glob("*.safetensors"):
        tensors |= safetensors.numpy.load(path.read_bytes())
    for path in folder.glob("model*"):
        path.unlink()
    change(tensors)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")


def edit_json(path, change):
    stored = json.loads(path.read_text(encoding="utf-8"))
    change(stored)
    path.write_text(json.dumps(stored))


def configured(section, **values):
    return lambda folder: edit_json(folder / "config.json", lambda c: c[section].update(values))


def test_caption_ids_are_the_tokenizers_own(tokenizer):
    recorded = np.load(FIXTURE / "recorded.npz")
    for caption, ids in zip(recorded["captions"], recorded["tokens"], strict=True):
        np.testing.assert_array_equal(tokenizer.encode(caption, len(ids)), ids)
        assert tokenizer.decode(ids) == caption


@pytest.mark.parametrize("caption", ["", "Café 赤い 🙂", "a </s> <image> b", "two\n lines"])
def test_any_text_comes_back(tokenizer, caption):
    ids = tokenizer.encode(caption, tokenizer.length(caption))
    assert tokenizer.decode(ids) == " ".join(caption.split())
    assert not set(ids[1:-1]) & {*tokenizer.specials.stops, *tokenizer.specials.banned}


def test_a_cut_caption_ends_and_a_newline_stops_one(tokenizer):
    end, newline = tokenizer.specials.stops
    assert list(tokenizer.encode("the cube moved away", 4)[[0, 3]]) == [end, end]
    ids = tokenizer.encode("no change", 8)
    assert tokenizer.decode([*ids[:2], newline, *ids[2:]]) == "no"


def test_ids_that_are_no_text_are_never_written(tokenizer):
    assert tokenizer.specials.banned == (0, 1, 3, *range(len(tokenizer), 320))


def test_the_digest_does_not_depend_on_the_shards(folder, tokenizer):
    rewrite_weights(folder)
    assert tokenizer_of(folder) == tokenizer


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_half_precision_and_the_other_name_of_the_tied_table(folder, shapes, dtype):
    def change(tensors):
        tensors["language_model.lm_head.weight"] = tensors.pop(WORDS)
        tensors.update({name: tensor.astype(dtype) for name, tensor in tensors.items()})

    rewrite_weights(folder, change)
    checkpoint = Blip2Idc.open(settings_of(folder))
    assert tokenizer_of(folder).model_digest
    jax.tree.map(
        lambda got, exact: np.testing.assert_array_equal(
            got, np.asarray(exact).astype(dtype).astype(np.float32)
        ),
        assemble(shapes, checkpoint.tensor),
        assemble(shapes, Blip2Idc.open(settings_of(FIXTURE)).tensor),
    )


def test_a_hub_name_downloads_the_config_first_and_then_the_shards(monkeypatch, folder, tokenizer):
    class Absent(RemoteEntryNotFoundError):
        def __init__(self):
            Exception.__init__(self)

    def download(repository, name, revision, dry_run=False):
        asked.append(name)
        if not (folder / name).exists():
            raise Absent
        return types.SimpleNamespace(file_size=1) if dry_run else folder / name

    asked = []
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(folder / "hub"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert tokenizer_of("owner/blip2") == tokenizer
    assert (asked[0], asked[-1]) == ("config.json", "model-00004-of-00004.safetensors")
    (folder / "model.safetensors.index.json").unlink()
    with pytest.raises(UserError, match=r"owner/blip2 has no model\.safetensors or"):
        tokenizer_of("owner/blip2")


SHARD = "model-00002-of-00004.safetensors"
DAMAGE = {
    "is not a folder": shutil.rmtree,
    "has no config.json": lambda folder: (folder / "config.json").unlink(),
    "model_type is None": lambda folder: (folder / "config.json").write_text("[]"),
    "model_type is 't5', and only 'opt'": configured("text_config", model_type="t5"),
    "do_layer_norm_before is False": configured("text_config", do_layer_norm_before=False),
    "word_embed_proj_dim differs": configured("text_config", word_embed_proj_dim=8),
    "patch_size is 0": configured("vision_config", patch_size=0),
    "two halves": configured("vision_config", image_size=12),
    "split into 5 heads": configured("qformer_config", num_attention_heads=5),
    "does not fit its model": configured("text_config", vocab_size=100),
    "has no tokenizer.json": lambda folder: (folder / "tokenizer.json").unlink(),
    "not a byte-pair tokeniser": lambda folder: (folder / "tokenizer.json").write_text("{}"),
    "does not list": lambda folder: (folder / "model.safetensors.index.json").write_text("{}"),
    f"has no {SHARD}": lambda folder: (folder / SHARD).unlink(),
    "cut short": lambda folder: (folder / SHARD).write_bytes((FIXTURE / SHARD).read_bytes()[:-9]),
    f"has no tensor {WORDS}": lambda folder: rewrite_weights(folder, lambda t: t.pop(WORDS)),
    "the network needs (320, 16)": lambda folder: rewrite_weights(
        folder, lambda tensors: tensors.update({WORDS: tensors[WORDS][:9]})
    ),
    "not quantised": lambda folder: rewrite_weights(
        folder, lambda tensors: tensors.update({WORDS: tensors[WORDS].astype(np.int8)})
    ),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_checkpoint_is_refused(folder, shapes, message):
    def load():
        checkpoint = Blip2Idc.open(settings_of(folder))
        return tokenizer_of(folder), assemble(shapes, checkpoint.tensor)

    DAMAGE[message](folder)
    with pytest.raises(UserError) as caught:
        load()
    assert message in str(caught.value)


def test_on_ones_own_pairs_it_keeps_its_published_settings(tmp_path):
    rows = ["before,after,caption"]
    for index in range(12):
        Image.new("RGB", (16, 16), (20 * index, 0, 0)).save(tmp_path / f"{index}.png")
        rows.append(f"{index}.png,{index}.png,nothing has changed")
    (tmp_path / "pairs.csv").write_text("\n".join(rows))
    config = load_config(str(CONFIGS / "custom.py"), [])
    config.data.source, config.model.backbone = str(tmp_path / "pairs.csv"), "blip2idc"
    settings = resolve(config)
    assert settings.optimizer.learning_rate == Blip2Idc.defaults["optimizer.learning_rate"]
    assert (settings.model.subtract_common, settings.model.feature_dropout) == (0, 0)
    assert settings.data.max_length == 2 * (3 + 2)


def test_a_run_follows_its_checkpoint_and_refuses_another(folder, tmp_path, monkeypatch, tokenizer):
    def reopen(weights=""):
        return Blip2Idc.stored_tokenizer(MovedFiles(weights=weights).apply(settings).model, stored)

    monkeypatch.chdir(tmp_path)
    config = load_config(str(CONFIGS / "smoke.py"), [])
    config.model.backbone, config.model.blip2.checkpoint = "blip2idc", "blip2"
    settings, stored = resolve(config), tokenizer.to_json()
    assert settings.model.blip2.checkpoint == str(folder)

    moved = folder.rename(tmp_path / "moved")
    with pytest.raises(UserError, match=r"is not a folder.*--weights"):
        reopen()
    assert reopen("moved") == tokenizer

    edit_json(moved / "tokenizer.json", lambda rules: rules["model"]["merges"].pop())
    with pytest.raises(UserError, match=r"not trained with the tokenizer of .*moved"):
        reopen("moved")
    shutil.copy(FIXTURE / "tokenizer.json", moved)
    rewrite_weights(moved, lambda tensors: tensors.update({WORDS: -tensors[WORDS]}))
    with pytest.raises(UserError, match=r"not trained with the weights of .*moved"):
        reopen("moved")
    with pytest.raises(UserError, match="not trained with the weights and tokenizer of random"):
        reopen("random")
