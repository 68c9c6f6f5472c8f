"""Change captioning with MEDIC. With no command, it trains: medic --config=configs/demo.py"""

import argparse
import io
import sys
from collections.abc import Sequence

from medic_jax import __version__
from medic_jax.commands import (
    caption,
    compare,
    evaluate,
    extend,
    import_checkpoint,
    label,
    prepare,
    report,
    score,
    sweep,
    train,
)
from medic_jax.errors import UserError
from medic_jax.progress import log_to_stderr

COMMANDS = {
    "train": train,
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
}


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="medic", description=__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"medic-jax {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        about = module.__doc__
        command = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print only JSON")

    if argv and argv[0].startswith("-") and argv[0] not in ("-h", "--help", "--version"):
        argv = ["train", *argv]
    args, rest = parser.parse_known_args(argv or ["--help"])
    if rest and "overrides" not in args:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    args.overrides = rest
    return args


def main(argv: Sequence[str]) -> int:
    """Runs one command, and returns its exit status."""
    args = parse(argv)
    try:
        with log_to_stderr():
            return COMMANDS[args.command].run(args)
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except RuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        remedy = "Lower train.batch_size, eval.batch_size or features.batch_size."
        print(f"error: The device ran out of memory. {remedy}\n{str(error)[:300]}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nInterrupted. The same command resumes from what was saved.", file=sys.stderr)
        return 130


def run() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal may not know every character.
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(main(sys.argv[1:]))


if __name__ == "__main__":
    run()
