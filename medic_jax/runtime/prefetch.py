"""Prefetching on background threads."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import grain

Item = TypeVar("Item")
Result = TypeVar("Result")


def prefetch(
    function: Callable[[Item], Result], items: Sequence[Item], *, ahead: int
) -> Iterator[Result]:
    """Yields `function(item)` for each item, in order, with at most `ahead` results waiting."""
    threads = min(ahead, os.cpu_count() or 1, 16)
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=ahead)
    return iter(grain.MapDataset.source(items).map(function).to_iter_dataset(options))
