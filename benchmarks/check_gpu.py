"""Checks the project on a GPU, then holds its speed against the targets for one H100.

    python benchmarks/check_gpu.py [--peer=DIR --peer_python=PYTHON] [--json]

At the paper's size, the GPU's losses, gradients and captions in float32 and bfloat16 must agree
with the CPU's in float32, and the smoke config must run. The speed-ups need a peer, as in
versus_release.py, with PyTorch's CUDA build. It fails if a check does or a target is missed.
"""

import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import jax
import numpy as np
import optax

from benchmarks import versus_release
from benchmarks.speed import driver, ours, table, worker
from benchmarks.speed.workload import CHECKED_PAIRS, SIZES, Inputs, Size
from medic_jax.decoding.generate import generate
from medic_jax.models.captioner import Batch, ChangeCaptioner

# Relative errors of the loss and of the whole gradient, and a gap between two words' logits.
TOLERANCES = {
    "float32": {"loss": 1e-4, "gradient": 5e-3, "words": 1e-3},
    "bfloat16": {"loss": 2e-2, "gradient": 2e-1, "words": 2e-1},
}
MOST_MINUTES = 8


class Check(NamedTuple):
    name: str
    passed: bool | None  # None if it was not measured.
    detail: str


def at_most(name: str, value: float, limit: float, note: str = "") -> Check:
    return Check(name, bool(value <= limit), f"{value:.3g}, at most {limit:g}{note}")


@functools.partial(jax.jit, static_argnames="model")
def _differentiate(model: ChangeCaptioner, params: Any, batch: Batch) -> tuple[jax.Array, Any]:
    def loss(params: Any) -> jax.Array:
        rngs = {"dropout": jax.random.key(0)}  # The masks are the same on any device.
        result: Any = model.apply({"params": params}, batch, train=True, rngs=rngs)
        return ours.OBJECTIVE(result.losses)

    return jax.value_and_grad(loss)(params)


def agreement(size: Size) -> Iterator[Check]:
    """The default device against the CPU.

    Rounding may tip a near tie between two words, and all later words then differ. So the CPU
    reads the device's caption, and each word must be its own choice or all but tied with it.
    """
    cpu, device = jax.devices("cpu")[0], jax.devices()[0]
    inputs, reference = Inputs.draw(size, CHECKED_PAIRS), ours.build(size)
    with jax.default_device(cpu):
        params, batch = ours.seeded_params(size, inputs), jax.device_get(ours.as_batch(inputs))

    def compute(model: ChangeCaptioner, where: Any) -> Any:
        weights, pairs = jax.device_put((params, batch), where)
        # Without this a GPU rounds float32 products to TF32.
        with jax.default_matmul_precision("highest"):
            captions = generate(model, {"params": weights}, *pairs[:2], length=size.length)
            return jax.device_get((*_differentiate(model, weights, pairs), captions.tokens))

    true_loss, true_gradients, _ = compute(reference, cpu)
    for dtype, limits in TOLERANCES.items():
        driver.say(f"Comparing {dtype} with the CPU")
        loss, gradients, ids = compute(ours.build(size, dtype), device)
        with jax.default_device(cpu):
            errors = jax.tree.map(np.subtract, gradients, true_gradients)
            error = float(optax.tree.norm(errors) / optax.tree.norm(true_gradients))
            read = ours.exact_pass(reference, params, jax.device_put(batch._replace(tokens=ids)))
        logits = np.array(read["word_logits"])[:, :-1]
        logits[..., reference.backbone.vocabulary.specials.banned] = -np.inf
        gaps = logits.max(-1) - np.take_along_axis(logits, ids[:, 1:, None], -1)[..., 0]
        same = f"; {np.mean(gaps == 0):.0%} are the CPU's choice"
        yield at_most(f"{dtype} loss, error", abs(loss / true_loss - 1), limits["loss"])
        yield at_most(f"{dtype} gradient, error", error, limits["gradient"])
        yield at_most(f"{dtype} greedy ids, logit gap", gaps.max(), limits["words"], same)


def smoke() -> Check:
    driver.say("Running the smoke config")
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--config=configs/smoke.py", f"--workdir={folder}/run"]
        status = subprocess.call(
            [sys.executable, "-m", "medic_jax.main", *flags],
            stdout=sys.stderr,
            cwd=worker.ROOT,
            env={**os.environ, "MEDIC_CACHE_DIR": f"{folder}/cache"},
        )
    return Check("smoke config", status == 0, f"exit status {status}")


def targets(report: driver.Report) -> Iterator[Check]:
    problems = report["problems"]
    yield Check("benchmark does the full work", not problems, " ".join(problems))
    for name, target in report["targets"].items():
        if name == "run_minutes" and report[name]:
            yield at_most("CLEVR-DC run, minutes of steps", report[name], target)
        elif speedup := report["speedup"].get(name):
            yield Check(f"speed-up, {name}", speedup >= target, f"{speedup:.3g}, at least {target}")
        else:
            yield Check(f"target for {name}", None, "its row or the peer was left out")


def main() -> None:
    start = time.monotonic()
    parser = versus_release.build_parser(__doc__)
    parser.add_argument("--rehearse", action="store_true", help="a toy size, with or without a GPU")
    parser.set_defaults(only=(*driver.COMPARED, "bfloat16"))
    args = parser.parse_args()
    os.environ.update(worker.ENVIRONMENT)  # JAX reads it when it first opens the device.
    if jax.default_backend() != "gpu" and not args.rehearse:
        sys.exit(
            "JAX finds no GPU. On a machine with an NVIDIA GPU, `make install` adds its CUDA "
            "build. To try this script on the CPU, pass --rehearse."
        )

    size = "tiny" if args.rehearse else "paper"
    try:
        peer = versus_release.find_peer(args)
        checks = [*agreement(SIZES[size]), smoke()]
        report = driver.measure(args.only, size, args.rounds, peer)
    except worker.BenchmarkError as error:
        sys.exit(str(error))
    checks += targets(report)
    if not args.rehearse:
        checks.append(
            at_most("this command, minutes", (time.monotonic() - start) / 60, MOST_MINUTES)
        )

    if args.json:
        print(json.dumps({"checks": [check._asdict() for check in checks], **report}, indent=2))
    else:
        print(table.render(report), end="\n\n")
        for name, passed, detail in checks:
            verdict = {True: "ok", False: "FAILED", None: "not run"}[passed]
            print(f"{verdict:8}{name:34}{detail}".rstrip())
    if failed := [check.name for check in checks if check.passed is False]:
        sys.exit(f"Failed: {'; '.join(failed)}.")


if __name__ == "__main__":
    main()
