"""Feeds pairs to any model in batches, page by page where a file has several."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from medic_jax.captioning.exact import make_strict, without_maps
from medic_jax.captioning.interface import Options, Outcome, PairCaptioner
from medic_jax.captioning.paging import caption_pages
from medic_jax.captioning.pair import ImagePair
from medic_jax.captioning.result import Result
from medic_jax.errors import UserError
from medic_jax.io.pages import Pages
from medic_jax.io.sources import Named


class _Ready(NamedTuple):
    """A pair of single pages, and what the model has loaded of it."""

    pair: ImagePair
    loaded: Any


def caption_pairs(
    model: PairCaptioner[Any],
    given: Iterable[Any],
    read: Callable[[Any], ImagePair],
    options: Options,
) -> Iterator[Outcome]:
    """Yields an outcome for each of `given`, which `read` turns into a pair."""
    remaining = iter(given)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:

        def start(item: Any) -> Any:
            pair = read(item)
            masks = [area for area in pair.ignore if isinstance(area, Named)]
            if all(map(_is_file, (pair.before, pair.after, *masks))):
                return pool.submit(_attempt, _prepare, model, pair, options)
            # The caller may reuse images in memory, so they are copied or captioned at once.
            ready = _prepare(model, pair, options)
            return ready if isinstance(ready, _Ready) else _by_page(model, pair, options)

        while started := [
            _attempt(start, item) for item in itertools.islice(remaining, options.batch_size)
        ]:
            batch = [x.result() if isinstance(x, Future) else x for x in started]
            outcomes = model([x.loaded for x in batch if isinstance(x, _Ready)], options)
            for item in batch:
                if isinstance(item, _Ready):
                    yield _attempt(_finish, model, item.pair, next(outcomes), options)
                elif isinstance(item, ImagePair):
                    yield _attempt(_by_page, model, item, options)
                else:
                    yield item


def _prepare(model: PairCaptioner[Any], pair: ImagePair, options: Options) -> _Ready | ImagePair:
    """Loads single pages, and leaves a pair with more of them as it is."""
    if max(map(len, pair.open())) > 1:
        return pair

    def kept(image: Any) -> Any:
        is_borrowed = isinstance(image, Named) and not _is_file(image)
        return Pages(image, keep_bands=bool(pair.scaling.bands))[1] if is_borrowed else image

    pair = dataclasses.replace(
        pair, before=kept(pair.before), after=kept(pair.after), ignore=tuple(map(kept, pair.ignore))
    )
    # Two models may read a pair. Only a batch of one can afford to keep it in between.
    read = functools.cache(pair.pictures) if options.batch_size == 1 else pair.pictures
    return _Ready(pair, model.load(read))


def _by_page(model: PairCaptioner[Any], pair: ImagePair, options: Options) -> Result:
    def caption(page: ImagePair) -> Result:
        (outcome,) = model(
            [model.load(functools.cache(page.pictures))], options._replace(batch_size=1)
        )
        return _finish(model, page, outcome, options)

    result = caption_pages(pair, caption, model.types)
    result = dataclasses.replace(result, model=result.model or model.names[0])
    return result if options.heat_maps else without_maps(result)


def _finish(
    model: PairCaptioner[Any], pair: ImagePair, outcome: Outcome, options: Options
) -> Result:
    if isinstance(outcome, UserError):
        raise outcome
    is_strict = options.sensitivity == "strict"
    return make_strict(outcome, pair.differences(), model.types) if is_strict else outcome


def _attempt(step: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return step(*arguments)
    except UserError as error:
        return error


def _is_file(image: Named) -> bool:
    return isinstance(image.source, str | bytes | os.PathLike)
