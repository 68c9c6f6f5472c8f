"""`medic extend --model=photos` learns from corrections."""

import argparse
import json
import logging
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from medic_jax.commands import arguments
from medic_jax.config.checks import freeze
from medic_jax.config.flags import apply_overrides
from medic_jax.errors import UserError
from medic_jax.experiment.photos_extension import extend_photos
from medic_jax.io.table_formats import format_table
from medic_jax.models.backbones import get_backbone
from medic_jax.storage.model_folder import ModelFolder

logger = logging.getLogger(__name__)

_USED = (
    *(f"data.{name}" for name in ("source", "root", "types", "columns", "encoding", "strict")),
    *("data.custom.rename", "features.bands", "features.value_range"),
)
_HEADINGS = ("changed or not", "type", "type and object")


def run(args: argparse.Namespace, config: ConfigDict, source: ModelFolder, workdir: Path) -> int:
    if args.fine_tune:
        raise UserError("A model for photographs keeps its weights. Leave out --fine_tune.")
    values = apply_overrides(config, args.overrides).to_dict()
    keys = (x.removeprefix("--config.").partition("=")[0] for x in args.overrides if x[:2] == "--")
    if idle := [key for key in keys if key not in _USED]:
        logger.warning("A model for photographs learns without %s.", " or ".join(idle))
    settings = freeze({x: values[x] for x in ("data", "features")}, get_backbone("dirl").defaults)
    results = extend_photos(source, settings.data, settings.features, workdir)
    if args.json:
        print(json.dumps(results))
        return 0
    for key, title in ("cross_validation", "cross-validated"), ("test", "test"):
        if key in results:
            _print_scores(results[key], title)
    print(f"\nNew types: {', '.join(results['new_types']) or 'none'}")
    print(
        f"Next:      {arguments.program()} caption BEFORE AFTER --model={shlex.quote(str(workdir))}"
    )
    return 0


def _print_scores(scored: Mapping[str, Any], title: str) -> None:
    rows = [[name, *scores.values()] for name, scores in scored["models"].items()]
    heading = f"{scored['count']:,} {title} pairs, % right"
    print(f"\n{format_table([heading, *_HEADINGS], rows)}")
    if scored["helped"] is None:
        print("One pair is too few to tell whether the corrections helped.")
    elif not scored["helped"]:
        print(
            "The corrections did not help with these pairs' types and objects; wording is not "
            "scored.\nCorrect more of the pairs that the model gets wrong, with the same word for "
            "the same thing."
        )
