"""Flags that several commands share."""

import argparse
from pathlib import Path

from medic_jax.config.settings import MAX_BEAM_SIZE, Settings
from medic_jax.datasets.records import SPLITS


def path(text: str) -> Path:
    return Path(text).expanduser()


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        required=True,
        metavar="FILE",
        help="a file such as configs/demo.py; change a setting with --config.train.steps=100",
    )
    parser.set_defaults(overrides=[])


def read_settings(args: argparse.Namespace) -> Settings:
    from medic_jax.config.flags import load_config

    config = load_config(args.config, args.overrides)

    from medic_jax.resolve import resolve

    return resolve(config)


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workdir", type=path, required=True, metavar="DIR", help="the run")
    parser.add_argument("--split", choices=SPLITS, default="test", help="(default: test)")
    parser.add_argument("--source", metavar="DIR", help="where the dataset is, if it has moved")


def add_beam_size(parser: argparse.ArgumentParser) -> None:
    def beam_size(text: str) -> int:
        if text.isdecimal() and 1 <= int(text) <= MAX_BEAM_SIZE:
            return int(text)
        raise argparse.ArgumentTypeError(f"must be from 1 to {MAX_BEAM_SIZE}, not {text}")

    parser.add_argument(
        "--beam_size", type=beam_size, metavar="N", help="1 is greedy (default: the run's own)"
    )
