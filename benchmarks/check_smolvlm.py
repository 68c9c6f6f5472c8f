"""Compares our SmolVLM with that of Transformers, from the pictures and the question onwards.

Run it from the repository's root, in an environment that also has torch, torchvision and
transformers:

    python -m benchmarks.check_smolvlm [--checkpoint=NAME] [--record=FILE]

It exits with status 1 if a logit differs by more than 1e-3, or the greedy text differs. `--record`
keeps a sample of what PyTorch computed, for the tests.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from medic_jax.config.checks import freeze
from medic_jax.config.settings import SmolVlmSettings
from medic_jax.decoding.generate import generate
from medic_jax.io.images import load_pixels
from medic_jax.models.backbones.smolvlm import SmolVlm
from medic_jax.models.captioner import Batch, build_model
from medic_jax.models.parameters import param_shapes
from medic_jax.models.spec import ModelSpec
from medic_jax.pretrained import hub
from medic_jax.text.taxonomy import CLEVR

TOLERANCE, LENGTH, SIDE = 1e-3, 16, 512
SAMPLE = slice(None, None, 200)  # The ids whose logits are recorded.
PICTURES = [Path(__file__).parents[1] / f"docs/images/{day}.jpg" for day in ("monday", "tuesday")]
CAPTION = "the red mug has disappeared. A key has moved"


def load_pictures() -> list[np.ndarray]:
    return [load_pixels(path, (SIDE, SIDE)) for path in PICTURES]


def theirs(checkpoint: str, pictures: list[np.ndarray]) -> tuple[np.ndarray, str]:
    """Returns the logits for `CAPTION` and its end, and the greedy text."""
    import torch  # type: ignore[import-not-found]
    import transformers  # type: ignore[import-not-found]

    folder = hub.snapshot(checkpoint, ["*.json", hub.WEIGHTS], "")
    whole = {"do_image_splitting": False, "size": {"longest_edge": SIDE}}
    processor = transformers.AutoProcessor.from_pretrained(folder, **whole)
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    content = [{"type": "image"}] * 2 + [{"type": "text", "text": SmolVlmSettings.prompt}]
    chat = [{"role": "user", "content": content}]
    prompt = processor.apply_chat_template(chat, add_generation_prompt=True)
    asked, answered = (
        processor(text=text, images=pictures, return_tensors="pt")
        for text in (prompt, f"{prompt} {CAPTION}")
    )
    first = asked["input_ids"].shape[1]
    with torch.no_grad():
        logits = model(**answered).logits[0, first - 1 :].numpy()
        written = model.generate(**asked, do_sample=False, max_new_tokens=LENGTH - 1)
    return logits, " ".join(processor.decode(written[0, first:], skip_special_tokens=True).split())


def ours(checkpoint: str, pictures: list[np.ndarray]) -> tuple[np.ndarray, str]:
    """The same from a model with MEDIC, whose adapters and fusion layer are still zero."""
    chosen = {"backbone": "smolvlm", "dtype": "float32", "smolvlm": {"checkpoint": checkpoint}}
    settings = freeze({"model": chosen}, SmolVlm.defaults)
    tokenizer = SmolVlm.new_tokenizer(settings.model, [], sentences=False)
    model = build_model(settings.model, settings.loss, CLEVR, tokenizer)
    frozen, spec = model.load_frozen(), ModelSpec(tokenizer, CLEVR, "", 2, (SIDE, SIDE, 3), {})
    params = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), param_shapes(model, spec, frozen))
    variables, tokens = {**frozen, "params": params}, tokenizer.encode(CAPTION, LENGTH)
    batch = Batch(*(jnp.asarray(x)[None] for x in (*pictures, tokens, [False] * len(CLEVR.names))))
    with jax.default_matmul_precision("highest"):
        result: Any = jax.jit(model.apply, static_argnames="train")(variables, batch, train=False)
        written = generate(model, variables, batch.before, batch.after, length=LENGTH).tokens
    logits = result.decoding.logits[0, : tokenizer.length(CAPTION) - 1]
    return np.asarray(logits), tokenizer.decode(written[0])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--checkpoint", default=SmolVlmSettings.checkpoint)
    parser.add_argument("--record", type=Path)
    args, pictures = parser.parse_args(), load_pictures()
    (wanted, text), (logits, written) = (run(args.checkpoint, pictures) for run in (theirs, ours))
    if args.record:
        np.savez_compressed(args.record, logits=wanted[:, SAMPLE], text=text)
    difference = np.abs(logits - wanted).max()
    print(f"Largest difference in a logit: {difference:.1e}\nTheirs: {text}\nOurs:   {written}")
    return 0 if difference <= TOLERANCE and written == text else 1


if __name__ == "__main__":
    sys.exit(main())
