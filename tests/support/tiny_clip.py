"""A tiny CLIP with random weights, and captions and images to score with it."""

import json

import numpy as np
import safetensors.numpy
from PIL import Image

CAPTIONS = {"1": "the red cube moved", "2": "the cube " * 20, "3": "red", "4": "moved red the"}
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
