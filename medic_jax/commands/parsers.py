"""The flags of every command. Nothing here imports JAX, so `--help` answers at once.

Each function is named after the module that runs its command, and its docstring is the help text.
"""

import argparse
from pathlib import Path

from medic_jax.commands import arguments, caption_formats, host_arguments
from medic_jax.commands.arguments import bounded, path
from medic_jax.config.settings import DISCOVER, MAX_ROUTER_NOISE
from medic_jax.evaluation.published import PUBLISHED
from medic_jax.labeling import llm, rules

# The type, lower bound, upper bound and help text of each of `label`'s endpoint flags.
ENDPOINT_FLAGS = {
    "concurrency": (int, 1, 256, "maximum concurrent requests"),
    "timeout": (float, 0.01, 3600, "seconds to wait for an answer"),
    "retries": (int, 0, 20, "retries after a failed request"),
    "temperature": (float, 0, 2, "the sampling temperature"),
}
SLURM_DEFAULTS = {"minutes": 24 * 60, "gpus": 1, "parallel": 64}
ASSUMED_PAIRS = 500
REPORT_NEEDS_A_RUN = (
    "Name a run's folder with --workdir=DIR. For a page of your own captioned pairs, add "
    "--report=changes.html to `medic caption`."
)
_TABLE_FORMATS = ("terminal", "markdown", "latex", "csv")


def train(parser: argparse.ArgumentParser) -> None:
    """Prepare, extract features, train, validate, test and report. Run it again to resume."""
    arguments.add_config(parser)
    arguments.add_preset(parser)
    parser.add_argument(
        "--workdir", type=Path, metavar="DIR", help="the run's folder (default: runs/CONFIG_NAME)"
    )
    arguments.add_callback(parser)
    host_arguments.add_hosts(parser)


def plan(parser: argparse.ArgumentParser) -> None:
    """Estimate a run's disk space, memory and hours, and name settings that make it fit."""
    add = parser.add_argument
    arguments.add_config(parser)
    arguments.add_preset(parser)
    add("--workdir", type=path, metavar="DIR", help="a run to resume (default: a new one)")
    add(
        "--pairs",
        type=bounded(int, 3),
        metavar="N",
        help=f"the size of --config=custom's data, with no manifest (default: {ASSUMED_PAIRS})",
    )
    _add_machine(parser, "another machine (default: this one)")


def _add_machine(parser: argparse.ArgumentParser, title: str) -> None:
    add, size = parser.add_argument_group(title).add_argument, bounded(float, 0.001, 1e9)
    add("--device_memory_gb", type=size, metavar="GB", help="the memory of a GPU, such as 24")
    count = bounded(int, 1)
    add("--devices", type=count, metavar="N", help="how many such GPUs share a run (default: 1)")
    add("--host_memory_gb", type=size, metavar="GB", help="the host's memory")
    add("--disk_gb", type=size, metavar="GB", help="the free space on a disk with no cache yet")


def prepare(parser: argparse.ArgumentParser) -> None:
    """Build and label the dataset, without extracting features."""
    arguments.add_config(parser)


def evaluate(parser: argparse.ArgumentParser) -> None:
    """Score a finished run."""
    add = parser.add_argument
    arguments.add_run(parser)
    arguments.add_beam_size(parser)
    add(
        "--router_noise",
        type=bounded(float, 0, MAX_ROUTER_NOISE),
        default=0.0,
        metavar="SIGMA",
        help="add Gaussian noise to the routers' logits",
    )
    add(
        "--label_leak",
        action="store_true",
        help="give a `released` model the true change label, as the authors' code does; this "
        "measures the leak, and is not a valid score",
    )
    host_arguments.add_hosts(parser)


def caption(parser: argparse.ArgumentParser) -> None:
    """Say what changed between two images, two folders of images, or each pair of a manifest."""
    add = parser.add_argument
    add("before", nargs="?", metavar="BEFORE", help="the earlier image, or a folder of them")
    add("after", nargs="?", metavar="AFTER", help="the later image, or a folder matched by name")
    add("--pairs", type=path, metavar="FILE", help="a manifest of image pairs")
    add("--root", type=path, metavar="DIR", help="the folder that a manifest's paths start from")
    arguments.add_reading(parser)
    arguments.add_model(parser, photos=True)
    add(
        "--format",
        choices=caption_formats.FORMATS,
        help="(default: by --output's suffix, or else text for one pair and jsonl for several)",
    )
    add("--output", type=path, metavar="FILE", help="a new file (default: print)")
    add("--report", type=path, metavar="FILE", help="a new .html page to view and correct them on")
    add("--corrections", type=path, metavar="FILE", help="a manifest that --report starts from")
    add("--heat_maps", type=path, metavar="DIR", help="a new folder for heat map images")
    add("--word_maps", type=path, metavar="FILE", help="a .pdf or .svg of each word's attention")
    add(
        "--ignore",
        action="append",
        metavar="X0,Y0,X1,Y1|MASK",
        help="where changes do not count: a box in pixels of the after image, or a picture that "
        "is white there; may be repeated",
    )
    add(
        "--sensitivity",
        choices=("low", "normal", "strict"),
        default="normal",
        help="low reports only clear changes, and strict every differing pixel (default: normal)",
    )
    add("--exit_code", action="store_true", help="exit with 3 if a pair changed and none failed")
    arguments.add_objects(parser)
    arguments.add_scaling(parser)
    arguments.add_weights(parser)
    arguments.add_beam_size(parser)


def label(parser: argparse.ArgumentParser) -> None:
    """Infer the change types of pairs from their captions."""
    add = parser.add_argument
    add(
        "--captions",
        type=path,
        action="append",
        required=True,
        metavar="FILE",
        help="{id: [caption, ...]}, a CSV with id and caption, or annotations; may be repeated",
    )
    add(
        "--taxonomy",
        required=True,
        metavar="NAME",
        help=f"{', '.join(rules.NAMES)}, or {DISCOVER} to find the types in the captions",
    )
    add("--multi", action="store_true", help="give a pair all of its types")
    add("--truth", type=path, metavar="FILE", help="known types to measure against")
    add("--output", type=path, metavar="FILE", help="save JSON for data.types")
    arguments.add_reading(parser)

    group = parser.add_argument_group(
        "labelling with a language model instead of rules",
        f"The API key, if any, is read from {llm.KEY_VARIABLE}.",
    )
    group.add_argument("--endpoint", metavar="URL", help="the base URL of an OpenAI-compatible API")
    group.add_argument("--model", metavar="NAME", help="the model's name at that endpoint")
    for name, (kind, low, high, about) in ENDPOINT_FLAGS.items():
        about = f"{about} (default: {getattr(llm.Endpoint, name):g})"
        group.add_argument(f"--{name}", type=bounded(kind, low, high), metavar="N", help=about)


def score(parser: argparse.ArgumentParser) -> None:
    """Score any system's captions against references."""
    parser.add_argument(
        "--predictions",
        type=path,
        required=True,
        metavar="FILE",
        help="COCO results, {id: caption}, JSON Lines, or a CSV with id and caption",
    )
    arguments.add_scoring(parser, needs_references=True)
    group = parser.add_argument_group("CLIPScore")
    group.add_argument("--clip", metavar="MODEL", help="a CLIP folder or Hugging Face name")
    group.add_argument("--pairs", type=path, metavar="FILE", help="a manifest: id, before, after")


def compare(parser: argparse.ArgumentParser) -> None:
    """Compare runs or prediction files, with the spread over seeds and significance tests."""
    add = parser.add_argument
    add(
        "sources",
        nargs="+",
        metavar="[NAME=]PATH",
        help="a run or a predictions file; the first is the baseline. Runs that differ only in "
        "seed are one system, and so are paths with one NAME",
    )
    add("--format", choices=_TABLE_FORMATS, default="terminal")
    add("--split", default="test", help="which of the runs' predictions to use (default: test)")
    add("--per_type", action="store_true", help="add CIDEr for each type")
    add("--dataset", choices=PUBLISHED, help="add the paper's results on it (default: the runs')")
    add("--html", type=path, metavar="FILE", help="also write a page with two runs side by side")
    arguments.add_figures(parser)
    arguments.add_scoring(parser, needs_references=False)


def report(parser: argparse.ArgumentParser) -> None:
    """Write a run's report.html again, and on request its plots as PDF or SVG files."""

    def refuse(text: str) -> None:
        raise argparse.ArgumentTypeError(f"cannot take {text}. {REPORT_NEEDS_A_RUN}")

    parser.add_argument("report", nargs="?", type=refuse, help=argparse.SUPPRESS)
    arguments.add_run(parser)
    arguments.add_figures(parser)


def sweep(parser: argparse.ArgumentParser) -> None:
    """Train a results table's runs over several seeds and compare them. Run it again to resume."""
    add = parser.add_argument
    add("table", nargs="?", metavar="TABLE", help="such as s4, or a TOML file; omit to list tables")
    add(
        "--config",
        metavar="FILE",
        help="replaces the table's datasets; change a setting with --config.train.steps=100",
    )
    parser.set_defaults(overrides=[])
    arguments.add_preset(parser)
    add("--seeds", type=arguments.seeds, default=(0, 1, 2), help="(default: 0,1,2)")
    add(
        "--workdir",
        type=path,
        default=Path("runs/sweep"),
        metavar="DIR",
        help="tables in the same folder reuse each other's runs (default: runs/sweep)",
    )
    add("--dry_run", action="store_true", help="only list the commands, and total what they need")
    add("--format", choices=_TABLE_FORMATS, default="terminal")
    add("--metrics", metavar="LIST", help="such as BLEU,ROUGE-L,CIDEr")
    arguments.add_spice(parser)
    _add_machine(parser, "another machine, for --dry_run")

    group = parser.add_argument_group("Slurm")
    group.add_argument("--slurm", action="store_true", help="run as a job array, and wait for it")
    for name, least, about in (
        ("minutes", 5, "time limit after which a job is requeued"),
        ("gpus", 0, "GPUs per run"),
        ("parallel", 1, "maximum concurrent runs"),
    ):
        group.add_argument(
            f"--slurm_{name}",
            type=bounded(int, least),
            metavar="N",
            help=f"{about} (default: {SLURM_DEFAULTS[name]})",
        )
    group.add_argument(
        "--sbatch",
        type=arguments.sbatch_option,
        action="append",
        default=[],
        metavar="OPTION=VALUE",
        help="such as partition=gpu or mem=64G; may be repeated",
    )


def import_checkpoint(parser: argparse.ArgumentParser) -> None:
    """Turn a PyTorch checkpoint of DIRL, MEDIC, SCORER or SMART into a run."""
    add = parser.add_argument
    add("checkpoint", type=path, metavar="CHECKPOINT", help="a .pt or .safetensors file")
    add(
        "--vocabulary",
        type=path,
        required=True,
        metavar="FILE",
        help="the transformer_vocab.json that it was trained with",
    )
    add("--workdir", type=path, required=True, metavar="DIR", help="a new folder")
    add(
        "--config",
        metavar="FILE",
        help="the dataset and the features (default: the dataset that the checkpoint names, and "
        "the published features); change a setting with --config.data.source=DIR",
    )
    add(
        "--types",
        type=lambda text: text.split(","),
        default=[],
        metavar="A,B,C",
        help="the names of MEDIC's change experts, in their order",
    )
    parser.set_defaults(overrides=[])


def extend(parser: argparse.ArgumentParser) -> None:
    """Teach `photos` your corrections, add change types to a trained model, or fine-tune it."""
    add = parser.add_argument
    arguments.add_model(parser)
    add(
        "--config",
        metavar="FILE",
        help="the new data and how to train on it (default: the run's own, with no type left "
        "out); change a setting with --config.train.steps=1000",
    )
    add("--workdir", type=path, metavar="DIR", help="the new run (default: DIR_extended)")
    add("--fine_tune", action="store_true", help="train every weight, the old experts included")
    arguments.add_callback(parser)
    parser.set_defaults(overrides=[])
    host_arguments.add_hosts(parser)


def export(parser: argparse.ArgumentParser) -> None:
    """Write a run's best model as a small folder that can be moved, shared and fine-tuned."""
    arguments.add_model(parser, required=True)
    parser.add_argument("--output", type=path, required=True, metavar="DIR", help="a new folder")
    arguments.add_weights(parser)


def serve(parser: argparse.ArgumentParser) -> None:
    """Serve a web page and an HTTP API that caption uploaded image pairs."""
    add = parser.add_argument
    arguments.add_model(parser, photos=True)
    add("--host", default="127.0.0.1", help="(default: %(default)s, local access only)")
    add("--port", type=int, default=7860, help="0 picks a free port (default: %(default)s)")
    add("--examples", type=path, metavar="FILE", help="a manifest of example pairs for the page")
    add("--upload_megabytes", type=int, default=50, metavar="N", help="(default: %(default)s)")
    add(
        "--memory_megabytes",
        type=int,
        default=1800,
        metavar="N",
        help="the memory for uploads and for captioning them (default: %(default)s)",
    )
    arguments.add_objects(parser)
    arguments.add_scaling(parser)
    arguments.add_weights(parser)


PARSERS = {
    "train": train,
    "plan": plan,
    "prepare": prepare,
    "eval": evaluate,
    "caption": caption,
    "label": label,
    "score": score,
    "compare": compare,
    "report": report,
    "sweep": sweep,
    "import": import_checkpoint,
    "extend": extend,
    "export": export,
    "serve": serve,
}
