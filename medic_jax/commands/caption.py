"""Say what changed between two images."""

import argparse
import json

from medic_jax.commands import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", metavar="BEFORE", help="the earlier image")
    parser.add_argument("after", metavar="AFTER", help="the later image")
    parser.add_argument("--model", required=True, metavar="DIR", help="a run, such as runs/demo")
    arguments.add_beam_size(parser)


def run(args: argparse.Namespace) -> int:
    from medic_jax.images import load_image

    before, after = load_image(args.before), load_image(args.after)

    from medic_jax.api import Captioner

    prediction = Captioner.load(args.model)(before, after, beam_size=args.beam_size)
    if args.json:
        print(json.dumps({"before": args.before, "after": args.after, **vars(prediction)}))
        return 0
    print(prediction.caption)
    if prediction.type_probabilities:
        ranked = sorted(prediction.type_probabilities.items(), key=lambda item: -item[1])
        print("routers:", ", ".join(f"{name} {share:.0%}" for name, share in ranked))
    return 0
