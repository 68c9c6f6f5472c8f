"""Runs pixelmatch and odiff on a folder's pairs, and finds the settings that suit them best."""

import dataclasses
import json
import math
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

PACKAGES = ("pixelmatch@8.0.0", "odiff-bin@4.5.0", "pngjs@7.0.0")
DEFAULTS = {
    "pixelmatch": "threshold 0.1, anti-aliasing ignored",
    "odiff": "threshold 0.1, anti-aliasing counted",
}


@dataclasses.dataclass(frozen=True)
class Verdicts:
    """Whether one tool, at one setting, calls each pair changed."""

    name: str
    changed: np.ndarray
    seconds: float | None
    setting: str = ""


def _comparable_files(folder: Path, pair: dict[str, Any], scratch: Path) -> list[Path]:
    """Returns PNG files of one size, the wider scaled down, or none if their shapes differ."""
    paths = [folder / pair["before"], folder / pair["after"]]
    pictures = [Image.open(x) for x in paths]
    narrow, wide = sorted(pictures, key=lambda x: x.width)
    rounding = 0 if narrow.width == wide.width else 1
    if abs(wide.height * narrow.width / wide.width - narrow.height) > rounding:
        return []
    for side, picture in enumerate(pictures):
        if picture.size != narrow.size or picture.format != "PNG":
            paths[side] = scratch / f"{pair['id']}_{side}.png"
            picture.resize(narrow.size, Image.Resampling.LANCZOS).save(paths[side])
    return paths


def count_pixels(folder: Path, pairs: list[dict[str, Any]]) -> dict[str, Any]:
    """Returns each tool's counts for the pairs it can compare, and keeps them in the folder."""
    if not (cache := folder / "peers.json").exists():
        with tempfile.TemporaryDirectory() as scratch:
            subprocess.run(
                ["npm", "install", "--silent", "--prefix", scratch, *PACKAGES], check=True
            )
            files = {
                x["id"]: y for x in pairs if (y := _comparable_files(folder, x, Path(scratch)))
            }
            script = Path(__file__).with_suffix(".mjs")
            paths = [x for pair in files.values() for x in pair]
            counts = map(
                json.loads, subprocess.check_output(["node", script, scratch, *paths]).splitlines()
            )
            cache.write_text(json.dumps(dict(zip(files, counts, strict=True))))
    return json.loads(cache.read_text())


def verdicts(folder: Path, pairs: list[dict[str, Any]]) -> list[Verdicts]:
    """Judges the pairs as each tool comes, at its best, and at its best after scaling down.

    The best setting is chosen on these very pairs, and any number of pixels may be allowed.
    Pictures of two sizes count as changed.
    """
    counts, found = count_pixels(folder, pairs), []
    truth = np.array([x["changed"] for x in pairs])
    same_ratio = [x["id"] for x in pairs if x["id"] in counts and len(set(x["ratios"])) == 1]
    for tool, default in DEFAULTS.items():
        variants = {"default": same_ratio, "best": same_ratio, "scaled, best": list(counts)}
        for variant, compared in variants.items():
            options = []
            for setting in [default] if variant == "default" else counts[compared[0]][tool]:
                runs = {x: counts[x][tool][setting] for x in compared}
                pixels = np.array(
                    [runs.get(x["id"], {"pixels": math.inf})["pixels"] for x in pairs]
                )
                seconds = float(np.mean([x["seconds"] for x in runs.values()]))
                limits = {0} if variant == "default" else {0, *(x["pixels"] for x in runs.values())}
                options += [
                    Verdicts(f"{tool}, {variant}", pixels > x, seconds, f"{setting}, {x} pixels")
                    for x in sorted(limits)
                ]
            found.append(min(options, key=lambda x: (x.changed != truth).sum()))
    return found
