"""Flags that several commands share, and functions that parse flag values. None needs JAX."""

import argparse
import ast
import contextlib
import re
import shlex
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from medic_jax.config.presets import PRESETS
from medic_jax.config.settings import MAX_BEAM_SIZE
from medic_jax.datasets.records import SPLITS
from medic_jax.io.files import user_path
from medic_jax.labeling import rules

# The sweep sets these: each run is one task, and submitit controls its time, logs and signal.
_RESERVED = ("array", "error", "nodes", "ntasks", "ntasks_per_node", "output", "signal", "time")


def path(text: str) -> Path:
    return user_path(text)


def program() -> str:
    """Returns the shell command for `medic`, which is not on the path after `make install`."""
    if shutil.which("medic"):
        return "medic"
    return f"{shlex.quote(sys.executable)} -m medic_jax.main"


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        required=True,
        metavar="FILE",
        help="a config file, or a built-in name such as demo; change a setting with "
        "--config.train.steps=100",
    )
    parser.set_defaults(overrides=[])


def add_preset(parser: argparse.ArgumentParser) -> None:
    about = "settings that beat the paper's on small models; --config.KEY flags override them"
    parser.add_argument("--preset", choices=PRESETS, help=about)


def add_plugins(parser: argparse.ArgumentParser) -> None:
    def names(text: str) -> list[str]:
        """Also takes the tuple that any other setting would be given as."""
        if text.startswith(("(", "[")):
            with contextlib.suppress(ValueError, SyntaxError, TypeError):
                value = ast.literal_eval(text)
                return [value] if isinstance(value, str) else list(map(str, value))
        return [name.strip() for name in text.strip("()[]").split(",") if name.strip()]

    parser.add_argument(
        "--plugins",
        "--config.plugins",
        type=names,
        action="extend",
        metavar="FILE.py|MODULE",
        help="import your own expert, loss, backbone, extractor or dataset; may be repeated",
    )


def add_callback(parser: argparse.ArgumentParser) -> None:
    about = "a function(step, metrics) that receives the logged metrics; or MODULE:FUNCTION"
    parser.add_argument("--callback", default="", metavar="FILE.py:FUNCTION", help=about)


def add_figures(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("figures for a paper").add_argument
    add("--figures", type=path, metavar="DIR", help="write each plot as a file in this folder")
    add("--figure_format", choices=("pdf", "svg"), help="(default: pdf)")
    add(
        "--pair",
        action="append",
        default=[],
        metavar="ID",
        help="draw each word's attention on this pair; may be repeated (default: one of each type)",
    )


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workdir", type=path, required=True, metavar="DIR", help="run folder")
    parser.add_argument("--split", choices=SPLITS, default="test", help="(default: test)")
    parser.add_argument("--source", type=path, help="the dataset, if it has moved")
    parser.add_argument("--root", type=path, metavar="DIR", help="data.root, if it has moved")
    parser.add_argument("--types", type=path, metavar="FILE", help="data.types, if it has moved")
    add_weights(parser)


def add_model(
    parser: argparse.ArgumentParser, *, required: bool = False, photos: bool = False
) -> None:
    about = "a run such as runs/demo, an exported model, its Hugging Face name, or shapes"
    if photos:
        about += " or photos (default: shapes for CLEVR-like scenes, and photos for all others)"
    elif not required:
        about += " (the default), or photos"
    parser.add_argument("--model", required=required, metavar="DIR", help=about)


def add_objects(parser: argparse.ArgumentParser) -> None:
    about = "a text file of nouns for the `photos` model (default: 1,000 everyday ones)"
    parser.add_argument("--objects", type=path, metavar="FILE", help=about)


def add_scaling(parser: argparse.ArgumentParser) -> None:
    def bands(text: str) -> tuple[int, ...]:
        return tuple(map(int, text.strip("()[]").split(",")))

    def value_range(text: str) -> tuple[float, ...] | str:
        return text if text == "auto" else tuple(map(float, text.strip("()[]").split(",")))

    about = "a TIFF's red, green and blue bands, such as 4,3,2, or one (default: the model's)"
    parser.add_argument("--bands", type=bands, metavar="R,G,B", help=about)
    about = "black and white in images of over 8 bits, or auto (default: the model's, or auto)"
    parser.add_argument("--value_range", type=value_range, metavar="LOW,HIGH", help=about)


def add_weights(parser: argparse.ArgumentParser) -> None:
    about = "the extractor's weights, or BLIP2IDC's checkpoint folder, if they have moved"
    parser.add_argument("--weights", default="", metavar="FILE", help=about)


def captioner_options(args: argparse.Namespace) -> dict[str, Any]:
    """Returns the keywords of `Captioner.load`, which have the names of their flags."""
    return {name: getattr(args, name) for name in ("weights", "objects", "bands", "value_range")}


def add_beam_size(parser: argparse.ArgumentParser) -> None:
    about = "1 is greedy (default: as in the run)"
    parser.add_argument("--beam_size", type=bounded(int, 1, MAX_BEAM_SIZE), metavar="N", help=about)


def add_reading(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--columns",
        default="",
        metavar="PART=HEADING,...",
        help="your own column names, as in before=old,after=new,caption=note",
    )
    about = "the encoding of files that are not Unicode, such as gbk (default: detected)"
    parser.add_argument("--encoding", default="", metavar="NAME", help=about)


def add_scoring(parser: argparse.ArgumentParser, *, needs_references: bool) -> None:
    parser.add_argument(
        "--references",
        type=path,
        action="append",
        default=[],
        required=needs_references,
        metavar="FILE",
        help="COCO annotations, {id: [caption, ...]}, a CSV or a dataset's file; may be repeated",
    )
    parser.add_argument(
        "--types", type=path, metavar="FILE", help="{type: [id, ...]}, {id: type} or a CSV"
    )
    parser.add_argument(
        "--taxonomy",
        type=lambda text: text.lower().replace("-", "_"),
        choices=rules.NAMES,
        help="the rules that infer a type from a caption (default: those that fit the types)",
    )
    parser.add_argument(
        "--multi_change",
        action="store_true",
        help="score a pair on all its change types, not only the main one",
    )
    parser.add_argument(
        "--metrics", metavar="LIST", help="such as BLEU,ROUGE-L,CIDEr, which need no Java"
    )
    parser.add_argument(
        "--unmatched",
        choices=("error", "zero", "skip"),
        default="error",
        help="for ids in only one file: stop (default), score a missing prediction 0, or skip it",
    )
    add_reading(parser)
    add_spice(parser)


def add_spice(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("SPICE, which is computed only with --spice_jars")
    group.add_argument("--spice_jars", type=path, metavar="DIR", help="Stanford CoreNLP 3.6.0")
    group.add_argument("--spice_java", default="java", metavar="PATH", help="Java 8 or 11")


def bounded(kind: type, low: float, high: float = 2**31 - 1) -> Callable[[str], Any]:
    """Returns a parser of an `int` or a `float` from `low` to `high`."""

    def number(text: str) -> Any:
        with contextlib.suppress(ValueError):
            if low <= kind(text) <= high:
                return kind(text)
        what = "a whole number" if kind is int else "a number"
        raise argparse.ArgumentTypeError(f"must be {what} from {low} to {high}, not {text!r}")

    return number


def seeds(text: str) -> tuple[int, ...]:
    return tuple(sorted(set(map(bounded(int, 0), text.replace(",", " ").split() or [text]))))


def sbatch_option(text: str) -> tuple[str, str | bool]:
    if not (match := re.fullmatch(r"(?:--)?([a-z][a-z_-]+)(?:=([^\r\n]+))?", text)):
        raise argparse.ArgumentTypeError(f"needs a long option, as in partition=gpu: {text!r}")
    if (name := match[1].replace("-", "_")) in _RESERVED:
        hint = "; use --slurm_minutes" * (name == "time")
        raise argparse.ArgumentTypeError(f"the sweep sets {match[1]} itself{hint}")
    return name, match[2] or True
