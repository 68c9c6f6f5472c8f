"""Compiles the train step, searches, extractors and `photos` for a GPU, on a machine with none.

    make gpu-compile ARGS="--only=h100/train/dirl+medic --profile=20 --config.train.batch_size=64"

It needs JAX's CUDA build, but no card or driver. Its figures are compiled, not timed. A train step
takes up to a minute of one core, and all the cases about 40 minutes.
benchmarks/README.md has the method.
"""

import argparse
import collections
import fnmatch
import importlib.util
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import jax
import numpy as np

from benchmarks.gpu_compile import programs
from benchmarks.gpu_compile.cards import CARDS, COMPILER_OPTIONS
from benchmarks.gpu_compile.kernels import list_kernels
from medic_jax.config.settings import DataSettings
from medic_jax.errors import UserError
from medic_jax.inputs.placement import program_bytes
from medic_jax.models.backbones import BACKBONES
from medic_jax.vision.encoders import EXTRACTORS

USABLE_SHARE = 0.75  # JAX takes this much of a card, unless XLA_PYTHON_CLIENT_MEM_FRACTION is set.
SEARCHES = {"greedy": {"eval.beam_size": 1}, "beam": {"eval.beam_size": 3}}
FUSED = {"model.fused_attention": True}  # It is opt-in, and the cases named `unfused` are without.
TRAIN_VARIANTS: dict[str, dict[str, Any]] = {
    "dirl+medic/released": {"model.recipe": "released", **FUSED},
    "dirl+medic/unfused": {},
    "dirl+medic/unfused+remat": {"model.remat": True},
    "dirl+medic/unfused+4_micro_batches": {"train.micro_batches": 4},
    "dirl+medic/2_tuned_blocks": {"features.tuned_blocks": 2},
    "smolvlm+medic/500m": {
        "model.backbone": "smolvlm",
        "model.smolvlm.checkpoint": "HuggingFaceTB/SmolVLM-500M-Instruct",
    },
    "blip2idc+medic/2_micro_batches": {"model.backbone": "blip2idc", "train.micro_batches": 2},
}


class Case(NamedTuple):
    program: str
    settings: dict[str, Any]  # The differences from the defaults, which are the paper's.
    devices: int = 1


def cases() -> Iterator[tuple[str, Case]]:
    for backbone in BACKBONES:
        for suffix in ("+medic", ""):
            model = {"model.backbone": backbone, "model.use_medic": bool(suffix)}
            yield f"train/{backbone}{suffix}", Case("train", model | FUSED)
            for name, search in SEARCHES.items():
                yield f"{name}/{backbone}{suffix}", Case("search", model | search)
    yield "train/dirl+medic/4_devices", Case("train", FUSED, 4)
    yield "train/dirl+medic/unfused+4_devices", Case("train", {}, 4)
    for name, search in SEARCHES.items():
        yield f"{name}/dirl+medic/4_devices", Case("search", search, 4)
    for name, settings in TRAIN_VARIANTS.items():
        yield f"train/{name}", Case("train", settings)
    for name in EXTRACTORS:
        yield f"extract/{name}", Case("extract", {"features.extractor": name})
    for name in ("photos/extract", "photos/locate", "photos/embed"):
        yield name, Case(name, {})


def measure(card_name: str, case: Case, profile: int = 0) -> dict[str, Any]:
    """The figures for one device. `profile` adds that many of the kernels that move the most."""
    card = CARDS[card_name]
    mesh = jax.sharding.Mesh(np.array(card.devices(case.devices)), ("data",))
    with card.as_target():
        lowered = programs.lower(case.program, case.settings, mesh)
    compiled: Any = lowered.compile(COMPILER_OPTIONS)
    length = case.settings.get("data.max_length", DataSettings.max_length)
    kernels = list_kernels(compiled.as_text(), open_loop_trips=length - 1)
    memory = program_bytes(compiled) or 0
    largest = sorted(kernels, key=lambda kernel: -kernel.traffic)[:profile]
    return {
        "memory_gb": memory / 1e9,
        "fits": memory <= USABLE_SHARE * card.memory_bytes,
        "traffic_gb": sum(kernel.traffic for kernel in kernels) / 1e9,
        "kernels": len(kernels),
        "products": collections.Counter(filter(None, (x.product_dtype for x in kernels))),
        "settings": case.settings,
        **({"largest": [kernel._asdict() for kernel in largest]} if profile else {}),
    }


def describe(name: str, result: dict[str, Any]) -> str:
    if "error" in result:
        return f"{name:52} FAILED: {result['error']}"
    products = ", ".join(f"{count} in {dtype}" for dtype, count in result["products"].items())
    row = (
        f"{name:52}{result['memory_gb']:6.1f} GB of memory{result['traffic_gb']:8.1f} GB moved"
        f"{result['kernels']:6} kernels   products: {products}"
        + ("" if result["fits"] else "   TOO LARGE FOR THIS CARD")
    )
    lines = [
        f"{x['traffic'] / 1e6:10.0f} MB  {x['name'][-70:]}  {x['result']}"
        for x in result.get("largest", ())
    ]
    return "\n".join([row, *lines])


def read_overrides(flags: list[str]) -> dict[str, Any]:
    """Reads flags of the form --config.key=value."""
    if not flags:
        return {}
    from medic_jax.config import base  # Without overrides, ml-collections is not needed.
    from medic_jax.config.flags import apply_overrides

    config = apply_overrides(base.get_config(), flags)
    keys = (flag.partition("=")[0].partition(".")[2] for flag in flags if flag.startswith("--"))
    return {key: config[key] for key in keys}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "--only", action="append", help="a case's name, in which * matches any text"
    )
    parser.add_argument("--list", action="store_true", help="name the cases, and compile nothing")
    parser.add_argument("--profile", type=int, default=0, help="show this many largest kernels")
    parser.add_argument("--json", action="store_true")
    args, flags = parser.parse_known_args()
    try:
        overrides = read_overrides(flags)
    except UserError as error:
        parser.error(str(error))
    everything = {f"{card}/{name}": (card, case) for card in CARDS for name, case in cases()}
    names: list[str] = []
    for pattern in args.only or ["*"]:
        if not (matches := fnmatch.filter(everything, pattern)):
            parser.error(f"No case is called {pattern}. --list names them.")
        names += [name for name in matches if name not in names]
    if args.list:
        print("\n".join(names))
        return
    if not importlib.util.find_spec("jax_plugins"):
        parser.error("JAX's CUDA build is missing. `make gpu-compile` installs it and runs this.")

    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    jax.config.update("jax_platforms", "cpu")
    results = {}
    for name in names:
        card, case = everything[name]
        case = case._replace(settings=case.settings | overrides)
        try:
            results[name] = measure(card, case, args.profile)
        except Exception as error:  # One case that fails must not hide the others.
            results[name] = {"error": f"{type(error).__name__}: {error}"}
        print(describe(name, results[name]), file=sys.stderr if args.json else None, flush=True)
        jax.clear_caches()
    if args.json:
        print(json.dumps({"cases": results}, indent=2))
    sys.exit(any("error" in result for result in results.values()))


if __name__ == "__main__":
    main()
