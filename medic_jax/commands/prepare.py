"""`medic prepare` builds the dataset and prints its statistics."""

import argparse
import collections
import dataclasses
import itertools
import json
from pathlib import Path

from medic_jax.config.flags import load_config
from medic_jax.config.settings import Settings
from medic_jax.datasets.builder import describe_skipped
from medic_jax.datasets.loading import get_builder, load_dataset
from medic_jax.experiment.resolve import resolve
from medic_jax.inputs.sources import open_stored
from medic_jax.io.table_formats import format_table
from medic_jax.text.vocabulary import count_cut


def run(args: argparse.Namespace) -> int:
    settings = read_settings(args)

    builder = get_builder(settings.data)
    open_stored(builder.sample_feature_file(), settings.features, settings.model)
    dataset = load_dataset(builder, settings.seed)

    skipped = collections.Counter(pair.split for pair in builder.skipped)
    names, splits, rows = builder.taxonomy.names, {}, []
    for name, split in dataset.splits.items():
        labels = [record.labels(dataset.taxonomy) for record in split.records]
        counts, untyped = collections.Counter(itertools.chain(*labels)), labels.count(())
        types = {type_name: counts[type_name] for type_name in names}
        splits[name] = {"pairs": len(split.records), "types": types, "untyped": untyped}
        rows.append([name, len(split.records), *types.values(), untyped, skipped[name]])
    max_words = settings.data.max_length - 2
    captions = [text for record in dataset.splits["train"].records for text in record.captions]
    cut = count_cut(captions, settings.data.max_length, sentences=settings.data.multi_change)

    if args.json:
        left_out = [dataclasses.asdict(pair) for pair in builder.skipped]
        report = {"splits": splits, "skipped": left_out, "truncated_captions": cut}
        print(json.dumps(report | {"unreadable": builder.unreadable}))
        return 0
    print(format_table(["split", "pairs", *names, "unknown", "skipped"], rows))
    if settings.data.multi_change:
        print("\nA pair counts under each of its types.")
    if builder.skipped:
        print(f"\nSkipped:\n{describe_skipped(builder.skipped)}")
    if cut:
        print(
            f"\n{cut:,} of {len(captions):,} training captions are cut to {max_words} words. "
            "Raise data.max_length to keep them whole."
        )
    return 0


def read_settings(args: argparse.Namespace, workdir: Path | None = None) -> Settings:
    return resolve(load_config(args.config, args.overrides), workdir)
