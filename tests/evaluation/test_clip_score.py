import json
import sys

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

from medic_jax.evaluation.clip_score import after_images, clip_scores
from medic_jax.main import main

CAPTIONS = {"1": "the red cube moved", "2": "the cube " * 20, "3": "red", "4": "moved red the"}
# From CLIPModel and CLIPImageProcessor in Transformers 5.27. The last two cosines are negative.
EXPECTED = dict(zip(CAPTIONS, [49.9973, 5.9914, 0, 0], strict=True))

WORDS = ["?", "the", "red", "cube", "moved", "<start>", "<end>"]
WIDTH = 16


def weight_shapes():
    shapes = {
        "text_model.embeddings.token_embedding.weight": (len(WORDS), WIDTH),
        "text_model.embeddings.position_embedding.weight": (12, WIDTH),
        "vision_model.embeddings.class_embedding": (WIDTH,),
        "vision_model.embeddings.patch_embedding.weight": (WIDTH, 3, 8, 8),
        "vision_model.embeddings.position_embedding.weight": (10, WIDTH),
        "text_projection.weight": (4, WIDTH),
        "visual_projection.weight": (4, WIDTH),
    }
    norms = ["text_model.final_layer_norm", "vision_model.pre_layrnorm"]
    affine = dict.fromkeys([*norms, "vision_model.post_layernorm"], (WIDTH,))
    for layer in (f"{side}_model.encoder.layers.{i}" for side in ("text", "vision") for i in "01"):
        affine |= {f"{layer}.layer_norm{i}": (WIDTH,) for i in "12"}
        affine |= {f"{layer}.self_attn.{p}_proj": (WIDTH, WIDTH) for p in ("q", "k", "v", "out")}
        affine |= {f"{layer}.mlp.fc1": (24, WIDTH), f"{layer}.mlp.fc2": (WIDTH, 24)}
    for name, shape in affine.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes


def write_tiny_clip(folder):
    rng = np.random.default_rng(3)
    weights = {name: rng.random(shape, np.float32) - 0.5 for name, shape in weight_shapes().items()}
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    config = {
        "model_type": "clip",
        "text_config": {"num_attention_heads": 2, "hidden_act": "gelu"},
        "vision_config": {"num_attention_heads": 4},
    }
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {"type": "BertProcessing", "cls": ["<start>", 5], "sep": ["<end>", 6]},
        "model": {
            "type": "WordLevel",
            "unk_token": "?",
            "vocab": {w: i for i, w in enumerate(WORDS)},
        },
    }
    for name, content in {"config": config, "tokenizer": tokenizer, "captions": CAPTIONS}.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    for key, shape in zip(CAPTIONS, [(30, 47), (50, 31), (24, 24), (9, 14)], strict=True):
        pixels = (255 * rng.random((*shape, 3)) * rng.random(3)).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{key}.png")
    rows = [f"00{key},unused.png,{key}.png" for key in CAPTIONS]
    (folder / "pairs.csv").write_text("\n".join(["id,before,after", *rows]))


@pytest.fixture
def folder(tmp_path):
    write_tiny_clip(tmp_path)
    return tmp_path


def score(folder):
    captions = folder / "captions.json"
    flags = [f"--clip={folder}", f"--pairs={folder / 'pairs.csv'}", "--metrics=CIDEr", "--json"]
    return main(["score", f"--predictions={captions}", f"--references={captions}", *flags])


def test_equals_transformers_and_an_empty_caption_scores_zero(folder):
    images = after_images(folder / "pairs.csv", CAPTIONS)
    assert clip_scores(str(folder), CAPTIONS, images) == pytest.approx(EXPECTED, abs=1e-3)
    assert set(clip_scores(str(folder), dict.fromkeys(CAPTIONS, ""), images).values()) == {0}


def test_the_command_adds_the_mean(folder, capsys):
    assert score(folder) == 0
    scores = json.loads(capsys.readouterr().out)["scores"]
    assert scores["CLIPScore"] == pytest.approx(np.mean(list(EXPECTED.values())), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", '{"model_type": "bert"}', "is not a CLIP model"),
        ("model.safetensors", "cut short", "is cut short"),
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("pairs.csv", "id,before,after\n1,a.png,1.png", "no row with the id 2, 3, 4"),
        ("3.png", None, "3.png"),
    ],
)
def test_a_bad_file_is_named(folder, capsys, name, content, message):
    (folder / name).unlink()
    if content:
        (folder / name).write_text(content)
    assert score(folder) == 2
    assert message in capsys.readouterr().err


def test_without_the_extra_it_says_what_to_install(folder, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert score(folder) == 2
    assert "pip install tokenizers" in capsys.readouterr().err
