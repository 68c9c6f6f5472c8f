"""Build and label the dataset, without extracting features."""

import argparse
import collections
import json

from medic_jax.commands import arguments
from medic_jax.display import format_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_config(parser)


def run(args: argparse.Namespace) -> int:
    settings = arguments.read_settings(args)

    from medic_jax.datasets.loading import get_builder, load_dataset

    dataset = load_dataset(get_builder(settings.data))
    names, splits, rows = dataset.taxonomy.names, {}, []
    for name, split in dataset.splits.items():
        counts = collections.Counter(record.type for record in split.records)
        types = {type_name: counts[type_name] for type_name in names}
        splits[name] = {"pairs": len(split.records), "types": types, "untyped": counts[None]}
        rows.append([name, len(split.records), *types.values(), counts[None]])
    if args.json:
        print(json.dumps({"splits": splits}))
    else:
        print(format_table(["split", "pairs", *names, "unknown"], rows))
    return 0
