"""Change captioning with MEDIC. With no command, it trains: medic --config=demo"""

import argparse
import contextlib
import gc
import importlib
import io
import signal
import sys
import traceback
from collections.abc import Sequence

from medic_jax import __version__, plugins
from medic_jax.commands import arguments, host_arguments
from medic_jax.commands.parsers import PARSERS
from medic_jax.config.presets import PRESETS
from medic_jax.errors import UserError
from medic_jax.runtime import exhaustion
from medic_jax.runtime.allocator import (
    collect_rarely,
    fixed_gpu_memory,
    gpu_memory_on_demand,
    keep_freed_memory,
)
from medic_jax.runtime.compilation_cache import compilation_cache
from medic_jax.runtime.progress import log_to_stderr
from medic_jax.runtime.stopping import Stopped, stop_on_sigterm

_RESUMABLE_COMMANDS = ("train", "extend", "sweep", "eval", "label")
_MODEL_FREE_COMMANDS = ("label", "score", "compare")
# Only the other commands come near a GPU's limit, where preallocation prevents fragmentation.
_ON_DEMAND_COMMANDS = ("caption", "serve", "score", "report", "export", "import")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="medic", description=__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"medic-jax {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, add_flags in PARSERS.items():
        about = add_flags.__doc__
        command = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        add_flags(command)
        command.set_defaults(plugins=None)
        if name not in _MODEL_FREE_COMMANDS:
            arguments.add_plugins(command)
        command.add_argument("--json", action="store_true", help="print only JSON")

    if argv and argv[0].startswith("-") and argv[0] not in ("-h", "--help", "--version"):
        argv = ["train", *argv]
    args, rest = parser.parse_known_args(argv or ["--help"])
    takes_overrides = "overrides" in args
    if rest and not takes_overrides:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    preset = getattr(args, "preset", None)
    args.overrides = [*PRESETS[preset], *rest] if preset else rest
    if takes_overrides and args.plugins is not None:
        args.overrides.append(f"--config.plugins={tuple(args.plugins)!r}")
    return args


def main(argv: Sequence[str]) -> int:
    """Runs one command, and returns its exit status."""
    args = parse(argv)
    only_plans = args.command == "plan" or getattr(args, "dry_run", False)  # These write nothing.
    on_demand = only_plans or args.command in _ON_DEMAND_COMMANDS
    memory = gpu_memory_on_demand if on_demand else fixed_gpu_memory
    cache = contextlib.nullcontext if only_plans else compilation_cache
    try:
        with stop_on_sigterm(), log_to_stderr(), cache(), memory():
            host_arguments.join_hosts(args)
            plugins.load(args.plugins or ())
            # Only the chosen command is imported, because most of them load JAX.
            module = f"medic_jax.commands.{PARSERS[args.command].__name__}"
            return importlib.import_module(module).run(args)
    except KeyboardInterrupt as interrupt:
        stop = interrupt if isinstance(interrupt, Stopped) else Stopped(signal.SIGINT)
        saved = f"step {stop.step}" if stop.step else "what was saved"
        advice = (
            f" The same command resumes from {saved}."
            if args.command in _RESUMABLE_COMMANDS
            else ""
        )
        print(f"\nStopped by {stop.signal.name}.{advice}", file=sys.stderr)
        return 128 + stop.signal
    except Exception as error:
        if (explanation := _explain(error)) is None:
            raise
        print(f"error: {explanation}", file=sys.stderr)
        return 2


def _explain(error: Exception) -> str | None:
    """Returns the error's cause and remedy for the user, or None if it is a bug."""
    if isinstance(error, UserError):
        return str(error)
    if exhaustion.full_disk(error):
        return exhaustion.explain_full_disk(error)
    if exhaustion.out_of_memory(error):
        return (
            "Memory ran out. Set model.remat=True or train.features_on_device=never, or lower "
            "eval.batch_size or features.batch_size. In a new --workdir, you can also raise "
            f"train.micro_batches or lower train.batch_size.\n{str(error)[:300]}"
        )
    plain = str(error) if isinstance(error, OSError) else None
    return exhaustion.explain_unusable_cache(error) or plain


def run() -> None:
    collect_rarely()
    keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal may not support Unicode.
        sys.stdout.reconfigure(errors="backslashreplace")
    exhaustion.hide_repeated_tracebacks()
    try:
        status = main(sys.argv[1:])
    except Exception:
        traceback.print_exc()
        status = 1
    host_arguments.leave_hosts(status)
    gc.freeze()  # Python would otherwise spend 0.2 s collecting garbage as it exits.
    sys.exit(status)


if __name__ == "__main__":
    run()
