"""Compares our BLIP-2 with that of Transformers, and our adapters with those of PEFT.

Run it from the repository's root, in an environment that has torch, transformers and peft too:

    python -m benchmarks.check_blip2 [--fixture=tests/fixtures/blip2]

It makes a small random model, saves it in shards, and reads that as a run would. It exits with
status 1 if a result differs by more than rounding. `--fixture` keeps the checkpoint and what
PyTorch computed, for the tests.
"""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import peft  # type: ignore[import-not-found]
import tokenizers
import torch  # type: ignore[import-not-found]
import transformers  # type: ignore[import-not-found]

from medic_jax.config.checks import freeze
from medic_jax.decoding.generate import generate
from medic_jax.models.backbones.blip2 import Blip2Idc
from medic_jax.models.captioner import Batch, build_model
from medic_jax.pretrained.parameters import assemble
from medic_jax.text.taxonomy import CLEVR

TOLERANCE = 1e-4
RANK, LENGTH, QUERIES, SIDE, WORDS = 2, 12, 3, 16, 320
MARKS = ("<s>", "<pad>", "</s>", "<unk>")
END = MARKS.index("</s>")
CAPTIONS = ("The red cube moved.", "the small sphere turned red", "no change", "a cube is new")
ADAPTED = (
    r".*(qkv|[qkv]_proj|\.attention\.attention\.(key|value)"
    r"|crossattention\.attention\.(query|key|value))"
)
# Transformers 4.46 and later give the queries' places in the text an id of their own.
HAS_IMAGE_TOKEN = hasattr(transformers.Blip2Config(), "image_token_index")

Arrays = dict[str, np.ndarray]


def make_tokenizer() -> Any:
    """Of OPT's kind: four marks, every byte, and then the merges."""
    library: Any = tokenizers
    tokenizer = library.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(CAPTIONS, 300, 1, special_tokens=list(MARKS), show_progress=False)
    tokenizer.post_processor = library.processors.TemplateProcessing(
        single="</s> $A", special_tokens=[("</s>", END)]
    )
    tokenizer.add_special_tokens(["<image>"] if HAS_IMAGE_TOKEN else [])
    return tokenizer


def make_model(image_token: int | None) -> Any:
    """No two sizes are alike, and no weight is left at 0 or 1, so that any mix-up shows."""

    def sizes(width: int, layers: int, heads: int, **others: Any) -> dict[str, Any]:
        return dict(
            hidden_size=width, num_hidden_layers=layers, num_attention_heads=heads, **others
        )

    config = transformers.Blip2Config(
        vision_config=sizes(12, 2, 3, intermediate_size=20, image_size=SIDE, patch_size=4),
        qformer_config=sizes(8, 3, 2, intermediate_size=14),
        text_config=sizes(16, 2, 4, ffn_dim=24, vocab_size=WORDS, max_position_embeddings=64)
        | {"model_type": "opt"},
        num_query_tokens=QUERIES,
        **({"image_token_index": image_token} if HAS_IMAGE_TOKEN else {}),
    )
    model = transformers.Blip2ForConditionalGeneration(config).eval()
    for name, weight in model.named_parameters():
        is_scale = "norm" in name.lower() and name.endswith("weight")
        torch.nn.init.normal_(weight, float(is_scale), 0.1 if name.endswith("bias") else 0.4)
    return model


def record(folder: Path) -> Arrays:
    """Saves a checkpoint in `folder`, and returns inputs with PyTorch's results for them."""
    torch.manual_seed(0)
    tokenizer = make_tokenizer()
    image_token = tokenizer.token_to_id("<image>")
    model = make_model(image_token)
    model.save_pretrained(folder, max_shard_size="20KB")
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)

    tokens = np.array([(tokenizer.encode(text).ids + [END] * LENGTH)[:LENGTH] for text in CAPTIONS])
    pictures = np.random.default_rng(0).integers(0, 256, (len(tokens), SIDE, SIDE, 3), np.uint8)
    image_statistics = transformers.image_utils
    pixels = (pictures / 255 - image_statistics.OPENAI_CLIP_MEAN) / image_statistics.OPENAI_CLIP_STD
    pixels = torch.tensor(pixels, dtype=torch.float32).permute(0, 3, 1, 2)
    places = np.full((len(tokens), QUERIES * HAS_IMAGE_TOKEN), image_token or 0)
    inputs = {"pixel_values": pixels, "input_ids": torch.tensor(np.hstack([places, tokens]))}

    stops = [END, tokenizer.encode("\n").ids[-1]]
    unused = range(tokenizer.get_vocab_size(with_added_tokens=False), WORDS)
    options = {"max_new_tokens": LENGTH - 1, "eos_token_id": stops, "pad_token_id": END}
    written = model.generate(pixels, suppress_tokens=[0, 1, 3, *unused], **options).numpy()
    greedy = np.full_like(tokens, END)
    for row, ids in zip(greedy, written[:, places.shape[1] + 1 :], strict=True):
        caption = list(itertools.takewhile(lambda index: index not in stops, ids))
        row[1 : 1 + len(caption)] = caption

    recorded = {"captions": np.array(CAPTIONS), "pictures": pictures, "tokens": tokens}
    recorded |= {"greedy": greedy, "logits": model(**inputs).logits[:, -LENGTH:].detach().numpy()}
    return recorded | record_adapted(model, inputs, torch.tensor(tokens))


def record_adapted(model: Any, inputs: dict[str, Any], labels: Any) -> Arrays:
    """Adds random adapters. Returns them, the logits, the loss and its gradients."""
    config = peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules=ADAPTED)
    model = peft.inject_adapter_in_model(config, model).eval()
    adapters = {
        name.removesuffix(".default.weight"): torch.nn.init.normal_(weight, 0, 0.2)
        for name, weight in model.named_parameters()
        if "lora_" in name
    }
    logits = model(**inputs).logits[:, -LENGTH:]
    loss = torch.nn.functional.cross_entropy(logits[:, :-1].transpose(1, 2), labels[:, 1:])
    loss.backward()
    tensors = {"adapted_logits": logits, "loss": loss}
    tensors |= {f"adapter {name}": weight for name, weight in adapters.items()}
    tensors |= {f"gradient {name}": weight.grad for name, weight in adapters.items()}
    return {name: tensor.detach().numpy() for name, tensor in tensors.items()}


def compare(folder: Path, recorded: Arrays) -> dict[str, float]:
    """The largest difference between each of our results and PyTorch's."""
    chosen = {"backbone": "blip2idc", "use_medic": False, "dtype": "float32"}
    blip2 = {"checkpoint": str(folder), "rank": RANK}
    settings = freeze({"model": {**chosen, "blip2": blip2}}, Blip2Idc.defaults)
    tokenizer = Blip2Idc.new_tokenizer(settings.model, [], sentences=False)
    model = build_model(settings.model, settings.loss, CLEVR, tokenizer)
    frozen = model.load_frozen()
    tokens = np.stack([tokenizer.encode(text, LENGTH) for text in CAPTIONS])
    before, after = np.split(recorded["pictures"].astype(np.float16), 2, axis=1)
    batch = Batch(*jax.device_put((before, after, tokens, np.zeros((len(tokens), 6), bool))))
    rngs = {"params": jax.random.key(0)}
    init = jax.jit(lambda: model.apply(frozen, batch, train=False, rngs=rngs, mutable="params"))
    fresh = init()[1]["params"]

    def as_params(kind: str) -> Any:
        tree = assemble(fresh["backbone"]["network"], lambda name, _: recorded[f"{kind} {name}"])
        return {"backbone": {"network": tree}}

    def run(params: Any) -> tuple[jax.Array, jax.Array]:
        result: Any = model.apply({**frozen, "params": params}, batch, train=False)
        return result.losses["caption"], result.decoding.logits

    differentiate = jax.jit(jax.value_and_grad(run, has_aux=True))
    (_, plain_logits), _ = differentiate(fresh)
    (loss, logits), gradients = differentiate(as_params("adapter"))
    greedy = generate(model, {**frozen, "params": fresh}, before, after, length=LENGTH).tokens
    pairs = {
        "caption ids": (tokens, recorded["tokens"]),
        "logits": (plain_logits, recorded["logits"]),
        "greedy ids": (greedy, recorded["greedy"]),
        "logits with adapters": (logits, recorded["adapted_logits"]),
        "loss with adapters": (loss, recorded["loss"]),
        "adapters' gradients": (gradients, as_params("gradient")),
    }
    return {
        name: max(jax.tree.leaves(jax.tree.map(lambda a, b: float(np.abs(a - b).max()), *pair)))
        for name, pair in pairs.items()
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--fixture", type=Path, help="keep the checkpoint and the results here")
    fixture = parser.parse_args().fixture
    jax.config.update("jax_default_matmul_precision", "highest")
    with tempfile.TemporaryDirectory() as scratch:
        folder = fixture or Path(scratch)
        recorded = record(folder)
        np.savez_compressed(folder / "recorded.npz", allow_pickle=False, **recorded)
        differences = compare(folder, recorded)
    print(f"Transformers {transformers.__version__}, PEFT {peft.__version__}")
    for name, difference in differences.items():
        print(f"{name:22} {difference:.1e}")
    return 0 if all(difference < TOLERANCE for difference in differences.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
