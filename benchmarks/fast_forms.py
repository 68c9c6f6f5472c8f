"""Measures what each form in `models/fast/` saves, by timing DIRL+MEDIC without it.

python -m benchmarks.fast_forms [--rounds=7]
"""

import argparse
import dataclasses
import statistics
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax

from benchmarks.speed import ours, workload
from medic_jax.decoding import generate
from medic_jax.io.table_formats import format_table
from medic_jax.models.fast import FAST
from medic_jax.models.kernels import PLAIN
from medic_jax.runtime.allocator import keep_freed_memory
from medic_jax.training.optimizer import build_optimizer
from medic_jax.training.state import init_state
from medic_jax.training.step import train_step

SIZE = workload.SIZES["paper"]
WITHOUT = {
    "nothing": FAST,
    "the factored readout": dataclasses.replace(FAST, factored_outputs=None),
    "the convolutions": dataclasses.replace(FAST, convolve=PLAIN.convolve),
    "the thin products": dataclasses.replace(FAST, project=PLAIN.project),
}


def compile_cases(params: Any, inputs: workload.Inputs, model: Any) -> list[Callable[[], Any]]:
    """Compiles a train step, and captioning at batch 1 and 16."""
    batch = ours.as_batch(inputs)
    optimizer = build_optimizer(ours.ADAM, workload.RUN_STEPS)
    state = init_state(optimizer, jax.tree.map(jax.numpy.array, params))
    arguments: Any = ({}, batch, jax.random.key(0))
    static: Any = {"model": model, "objective": ours.OBJECTIVE, "optimizer": optimizer}
    step = train_step.lower(state, *arguments, **static).compile()

    def train() -> Any:
        nonlocal state
        state, _ = step(state, *arguments)
        return state

    def captioner(size: int) -> Callable[[], Any]:
        arrays = jax.device_put({"params": params}), batch.before[:size], batch.after[:size]
        compiled = generate.generate.lower(model, *arrays, length=SIZE.length).compile()
        return lambda: compiled(*arrays)

    return [train, captioner(1), captioner(16)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    keep_freed_memory()
    inputs, cases = workload.Inputs.draw(SIZE, 16), {}
    params = ours.seeded_params(SIZE, inputs)
    for name, kernels in WITHOUT.items():
        with mock.patch("medic_jax.models.captioner.FAST", kernels):
            cases[name] = compile_cases(params, inputs, ours.build(SIZE))
    cases["all of them"] = compile_cases(params, inputs, ours.build(SIZE).clone(fast=False))

    rows: dict[str, list[Any]] = {name: [name] for name in cases}
    for case in range(3):
        seconds: dict[str, list[float]] = {name: [] for name in cases}
        for _ in range(1 + rounds):  # The variants take turns. The first round warms them up.
            for name, calls in cases.items():
                start = time.perf_counter()
                jax.block_until_ready(calls[case]())
                seconds[name].append(time.perf_counter() - start)
        medians = {name: statistics.median(times[1:]) for name, times in seconds.items()}
        for name, median in medians.items():
            rows[name].append(f"{1000 * median:,.0f} ms ({median / medians['nothing'] - 1:+.0%})")
    header = ["Without", "Training, batch 16", "Captioning, batch 1", "Captioning, batch 16"]
    print(format_table(header, list(rows.values())))


if __name__ == "__main__":
    main()
