"""Flags that several commands share."""

import argparse
import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from medic_jax.config.presets import PRESETS
from medic_jax.config.settings import MAX_BEAM_SIZE, Settings
from medic_jax.datasets.records import SPLITS
from medic_jax.io.files import user_path

if TYPE_CHECKING:
    from medic_jax.storage.trained_model import MovedFiles


def path(text: str) -> Path:
    return user_path(text)


def program() -> str:
    """How to call us from this shell, in which `make` has activated no environment."""
    if shutil.which("medic"):
        return "medic"
    return f"{shlex.quote(sys.executable)} -m medic_jax.main"


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        required=True,
        metavar="FILE",
        help="a file, or one of ours by name, such as demo; change a setting with "
        "--config.train.steps=100",
    )
    parser.set_defaults(overrides=[])


def add_preset(parser: argparse.ArgumentParser) -> None:
    about = "settings that beat the paper's on small models; your own overrides win over them"
    parser.add_argument("--preset", choices=PRESETS, help=about)


def read_settings(args: argparse.Namespace, workdir: Path | None = None) -> Settings:
    from medic_jax.config.flags import load_config

    config = load_config(args.config, args.overrides)

    from medic_jax.experiment.resolve import resolve

    return resolve(config, workdir)


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workdir", type=path, required=True, metavar="DIR", help="the run")
    parser.add_argument("--split", choices=SPLITS, default="test", help="(default: test)")
    parser.add_argument("--source", type=path, help="the dataset, if it has moved")
    parser.add_argument("--types", type=path, metavar="FILE", help="data.types, if it has moved")
    add_weights(parser)


def add_model(
    parser: argparse.ArgumentParser, *, required: bool = False, photos: bool = False
) -> None:
    about = "a run such as runs/demo, an exported model, its Hugging Face name, or shapes"
    if photos:
        about += " or photos (default: shapes for CLEVR-like scenes, and photos for all others)"
    elif not required:
        about += ", the bundled model for CLEVR-like scenes (the default)"
    parser.add_argument("--model", required=required, metavar="DIR", help=about)


def add_objects(parser: argparse.ArgumentParser) -> None:
    about = "a text file of the nouns that the model photos may use (default: 1,000 everyday ones)"
    parser.add_argument("--objects", type=path, metavar="FILE", help=about)


def add_weights(parser: argparse.ArgumentParser) -> None:
    about = "the extractor's weights, or BLIP2IDC's checkpoint folder, if they have moved"
    parser.add_argument("--weights", default="", metavar="FILE", help=about)


def read_moved(args: argparse.Namespace) -> "MovedFiles":
    from medic_jax.storage.trained_model import MovedFiles

    source, types = (str(p.absolute()) if p else "" for p in (args.source, args.types))
    return MovedFiles(source, types, args.weights)


def add_beam_size(parser: argparse.ArgumentParser) -> None:
    def beam_size(text: str) -> int:
        if text.isdecimal() and 1 <= int(text) <= MAX_BEAM_SIZE:
            return int(text)
        raise argparse.ArgumentTypeError(f"must be from 1 to {MAX_BEAM_SIZE}, not {text}")

    parser.add_argument(
        "--beam_size", type=beam_size, metavar="N", help="1 is greedy (default: the run's own)"
    )
