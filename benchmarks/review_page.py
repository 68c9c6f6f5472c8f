"""Measures the review page's size and speed: python -m benchmarks.review_page PAIRS.csv

It repeats the manifest's pairs up to --count, with made-up answers, and needs Chromium.
"""

import argparse
import functools
import itertools
import shutil
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

from playwright.sync_api import sync_playwright

from medic_jax.captioning.regions import Region
from medic_jax.datasets.manifest import read_manifest
from medic_jax.io.scaling import Scaling
from medic_jax.report import review
from medic_jax.text.taxonomy import PHOTOS

REGIONS = [Region((20, 20, 120, 120), 1, None).to_json()]
FILTERS = {"changed": "changed", "type": "add", "confidence": "0 70", "order": "doubtful"}
FILTERS |= {"search": "left car"}
# The milliseconds from setting a filter until the frame with the new list has been drawn.
_SET_FILTER = """async ([name, value]) => {
  const form = document.forms.filters, start = performance.now();
  form.reset();
  form.elements[name].value = value;
  form.dispatchEvent(new Event("input"));
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return performance.now() - start;
}"""


def write_page(path: Path, manifest: Path, count: int) -> None:
    entries = read_manifest(manifest, needs_captions=False)
    paths = [entries[row % len(entries)].paths for row in range(count)]
    records = [
        {"id": str(row), "before": "", "after": "", "regions": REGIONS}
        | {"caption": f"a car has {kind} at the left", "confidence": row * 0.618 % 1}
        | {"change_type": kind, "changed": kind in PHOTOS.changes}
        for row, kind in zip(range(count), itertools.cycle(PHOTOS.names))
    ]
    # Each distinct pair is aligned and encoded once, though the page holds every copy.
    encode = functools.partial(review._pictures, regions=REGIONS)
    cached = functools.cache(lambda pair, size: encode(*Scaling().load(*pair), image_bytes=size))
    unread: Any = paths.__getitem__
    with mock.patch.object(review, "_pictures", lambda a, b, _, size: cached((a, b), size)):
        review.write_review(path, records, paths, PHOTOS.names, unread)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--count", type=int, default=2000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        write_page(path := Path(folder, "changes.html"), args.manifest, args.count)
        print(f"{path.stat().st_size / 1e6:.1f} MB")
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        page.goto(path.as_uri(), timeout=0)
        print(f"opened in {time.perf_counter() - start:.1f} s")
        times = [page.evaluate(_SET_FILTER, list(x)) for x in [*FILTERS.items()] * 5]
        print(f"filtered in {statistics.median(times):.0f} ms (median), {max(times):.0f} at most")


if __name__ == "__main__":
    main()
