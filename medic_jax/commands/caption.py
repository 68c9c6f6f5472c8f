"""Say what changed between two images, or in each pair of a manifest."""

import argparse
import json

from medic_jax.commands import arguments
from medic_jax.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", nargs="?", metavar="BEFORE", help="the earlier image")
    parser.add_argument("after", nargs="?", metavar="AFTER", help="the later image")
    parser.add_argument(
        "--pairs", type=arguments.path, metavar="FILE", help="a manifest; prints JSON Lines"
    )
    parser.add_argument("--model", required=True, metavar="DIR", help="a run, such as runs/demo")
    arguments.add_weights(parser)
    arguments.add_beam_size(parser)


def run(args: argparse.Namespace) -> int:
    if args.pairs and not args.before:
        return _caption_manifest(args)
    if args.after and not args.pairs:
        return _caption_pair(args)
    raise UserError("Give two images, BEFORE and AFTER, or else --pairs=FILE.")


def _caption_pair(args: argparse.Namespace) -> int:
    from medic_jax.images import load_image

    before, after = load_image(args.before), load_image(args.after)

    from medic_jax.api import Captioner

    prediction = Captioner.load(args.model, weights=args.weights)(
        before, after, beam_size=args.beam_size
    )
    if args.json:
        print(json.dumps({"before": args.before, "after": args.after, **vars(prediction)}))
        return 0
    print(prediction.caption)
    if prediction.type_probabilities:
        ranked = sorted(prediction.type_probabilities.items(), key=lambda item: -item[1])
        print("routers:", ", ".join(f"{name} {share:.0%}" for name, share in ranked))
    return 0


def _caption_manifest(args: argparse.Namespace) -> int:
    from medic_jax.datasets.manifest import read_manifest

    entries = read_manifest(args.pairs, needs_captions=False)

    from medic_jax.api import Captioner

    captioner, status = Captioner.load(args.model, weights=args.weights), 0
    for entry in entries:
        try:
            if not all(entry.names):
                raise UserError(f"{entry.place} does not name both of its images.")
            said = vars(captioner(*entry.paths, beam_size=args.beam_size))
        except UserError as error:
            said, status = {"error": str(error)}, 1
        print(json.dumps({"before": entry.names[0], "after": entry.names[1], **said}), flush=True)
    return status
