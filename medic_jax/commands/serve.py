"""`medic serve` starts the web page and the HTTP API."""

import argparse
import contextlib
import json
import logging
import tempfile
from pathlib import Path

from medic_jax.api import Captioner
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
    if (least := 2 * args.upload_megabytes) > args.memory_megabytes:
        raise UserError(
            f"Uploads are held in memory, so --upload_megabytes={args.upload_megabytes} needs "
            f"--memory_megabytes={least} or more."
        )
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
        pairs, error = examples.warm_up(captioner, pairs)
        if error:
            logger.warning("%s Until the server is restarted, its pairs are refused.", error)
        app = server.build_app(
            captioner,
            pairs,
            most_bytes=args.upload_megabytes * 10**6,
            local_only=local_only,
            memory_bytes=args.memory_megabytes * 10**6,
            photos_error=error,
        )
        url = f"http://{f'[{address}]' if ':' in address else address}:{port}"
        print(json.dumps({"url": url}) if args.json else f"Open {url}. Ctrl-C stops.", flush=True)
        server.serve(app, listener)
