"""`medic serve` starts the web page and the HTTP API."""

import argparse
import contextlib
import json
import logging
import tempfile
from pathlib import Path

from PIL import Image

from medic_jax.api import Captioner, Pair
from medic_jax.commands import arguments
from medic_jax.errors import UserError
from medic_jax.runtime.addresses import is_loopback
from medic_jax.web import examples, server

logger = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> int:
    if args.upload_megabytes < 1:
        raise UserError(f"--upload_megabytes must be at least 1, not {args.upload_megabytes}.")
    if args.memory_megabytes < 500:
        raise UserError(f"--memory_megabytes must be at least 500, not {args.memory_megabytes}.")
    with (
        tempfile.TemporaryDirectory(prefix="medic-serve-") as folder,
        contextlib.suppress(KeyboardInterrupt),
    ):
        _serve(args, Path(folder).resolve())
    return 0


def _serve(args: argparse.Namespace, folder: Path) -> None:
    with server.listen(args.host, args.port) as listener:
        address, port, *_ = listener.getsockname()
        if not (local_only := is_loopback(address)):
            logger.warning(
                "Anyone who can reach %s may use this model. There is no login.", address
            )
        captioner = Captioner.load(args.model, **arguments.captioner_options(args))
        pairs = examples.choose_examples(captioner, args.examples, folder)
        blank = Image.new("RGB", (8, 8))
        # Compile each model that may be used now, so that the first request is fast.
        trials: list[Pair] = [*pairs[-1:], (blank, blank)]
        for outcome in captioner.attempt(trials, batch_size=1, heat_maps=True):
            if isinstance(outcome, UserError):
                logger.warning("%s Until the server is restarted, its pairs are refused.", outcome)
        app = server.build_app(
            captioner,
            pairs,
            most_bytes=args.upload_megabytes * 10**6,
            local_only=local_only,
            memory_bytes=args.memory_megabytes * 10**6,
        )
        url = f"http://{f'[{address}]' if ':' in address else address}:{port}"
        print(json.dumps({"url": url}) if args.json else f"Open {url}. Ctrl-C stops.", flush=True)
        server.serve(app, listener)
