"""The memory that BLIP2IDC+MEDIC needs at full size, by the compiler's own account.

    python -m benchmarks.blip2_memory [--dtype=float32] [--batch_sizes 16 128]

It compiles from shapes alone, so it needs neither the weights nor the memory that it reports.
"""

import argparse
import functools
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from medic_jax.config.checks import freeze
from medic_jax.models.backbones.blip2 import Blip2Idc
from medic_jax.models.captioner import Batch, build_model
from medic_jax.models.parameters import count_parameters, param_shapes
from medic_jax.models.spec import ModelSpec
from medic_jax.runtime import devices
from medic_jax.text.taxonomy import CLEVR
from medic_jax.text.vocabulary import Vocabulary
from medic_jax.training.objective import Objective
from medic_jax.training.optimizer import build_optimizer
from medic_jax.training.state import init_state
from medic_jax.training.step import train_step

OPT = {"hidden_size": 2560, "ffn_dim": 10240, "num_hidden_layers": 32, "num_attention_heads": 32}
SPEC = ModelSpec(Vocabulary(()), CLEVR, "", 30, (112, 224, 3), {})


def report(folder: str, dtype: str, batch_sizes: list[int]) -> None:
    chosen = {"backbone": "blip2idc", "dtype": dtype, "blip2": {"checkpoint": folder}}
    settings = freeze({"model": chosen}, Blip2Idc.defaults)
    model: Any = build_model(settings.model, settings.loss, CLEVR, SPEC.vocabulary)
    optimizer = build_optimizer(settings.optimizer, settings.train.steps)
    objective = Objective.build("blip2idc", settings.loss)
    frozen = {"frozen": {"backbone": model.backbone.frozen_shapes()}}
    params = param_shapes(model, SPEC, frozen)
    state = jax.eval_shape(functools.partial(init_state, optimizer), params)
    print(f"{devices.describe()}, {dtype}")
    print(f"frozen: {count_parameters(frozen):,}")
    for name, part in {**params["backbone"], "medic": params["medic"]}.items():
        print(f"trained, {name}: {count_parameters(part):,}")

    step = functools.partial(train_step.lower, model=model, objective=objective)
    for size in batch_sizes:
        images: Any = jax.ShapeDtypeStruct((size, *SPEC.feature_shape), np.float16)
        tokens: Any = jax.ShapeDtypeStruct((size, SPEC.max_length), np.int32)
        labels: Any = jax.ShapeDtypeStruct((size, len(CLEVR.names)), bool)
        batch, start = Batch(images, images, tokens, labels), time.process_time()
        compiled = step(state, frozen, batch, jax.random.key(0), optimizer=optimizer).compile()
        memory: Any = compiled.memory_analysis()
        print(
            f"batch {size}: {memory.argument_size_in_bytes / 1e9:.1f} GB of arguments and "
            f"{memory.temp_size_in_bytes / 1e9:.1f} GB of working memory; compiled in "
            f"{time.process_time() - start:.0f} s of processor time",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--dtype", choices=("bfloat16", "float32"), default="bfloat16")
    parser.add_argument("--batch_sizes", type=int, nargs="+", default=[16, 128])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        config = {"model_type": "blip-2", "text_config": OPT}
        (Path(folder) / "config.json").write_text(json.dumps(config), encoding="utf-8")
        report(folder, args.dtype, args.batch_sizes)


if __name__ == "__main__":
    main()
