"""Downloads only the tensors that a network uses, from a safetensors file that holds many more."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from huggingface_hub import constants

from medic_jax.io import files
from medic_jax.pretrained import hub
from medic_jax.runtime.progress import progress_bar


class _NoRangesError(Exception):
    """The server sends only whole files, as some mirrors do."""


def locate(source: str, prefixes: tuple[str, ...], remedy: str = hub.EXTRACTOR_REMEDY) -> Path:
    """Like `hub.locate`, but the file may hold only the tensors whose names have the `prefixes`."""
    if not prefixes or source not in hub.PINNED or files.user_path(source).exists():
        return hub.locate(source, remedy)
    if found := cached(source, prefixes):
        return found
    path = hub.snapshot_folder(source) / _name(prefixes)
    with hub.as_user_error(source, remedy), contextlib.suppress(_NoRangesError):
        _download(source, prefixes, path)
        return path
    return hub.locate(source, remedy)


def cached(source: str, prefixes: tuple[str, ...]) -> Path | None:
    return hub.cached(source, [_name(prefixes), hub.WEIGHTS])


def _name(prefixes: tuple[str, ...]) -> str:
    return f"{'+'.join(prefixes)}.safetensors"


def _download(source: str, prefixes: tuple[str, ...], path: Path) -> None:
    """Writes the span from the first wanted tensor to the last. It resumes if interrupted."""
    size = int.from_bytes(b"".join(_read(source, 0, 8)), "little")
    tensors = json.loads(b"".join(_read(source, 8, 8 + size)))
    tensors.pop("__metadata__", None)
    wanted = [x["data_offsets"] for name, x in tensors.items() if name.startswith(prefixes)]
    start, end = min(wanted)[0], max(wanted)[1]
    header = _header(tensors, start, end)

    draft = path.with_name(f".{path.name}.incomplete")
    with files.locked(path.parents[3] / ".locks" / path.parents[2].name):
        if path.exists():  # Another process has made it meanwhile.
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("ab") as file:
            file.write(header[file.tell() :])
            hub.announce(source, end - start)
            with progress_bar(source, end - start, "B", file.tell() - len(header)) as bar:
                while (done := file.tell() - len(header)) < end - start:
                    try:
                        for chunk in _read(source, 8 + size + start + done, 8 + size + end):
                            bar.update(file.write(chunk))
                        break
                    except Exception:  # A connection that brought something is worth another.
                        if file.tell() - len(header) == done:
                            raise
        if draft.stat().st_size != len(header) + end - start:
            draft.unlink()
            raise OSError("the server sent another number of bytes than it announced")
        files.sync(draft)
        draft.replace(path)


def _header(tensors: dict[str, Any], start: int, end: int) -> bytes:
    """The start of a safetensors file that holds the tensors between two offsets."""
    kept = {
        name: entry | {"data_offsets": [offset - start for offset in entry["data_offsets"]]}
        for name, entry in tensors.items()
        if start <= entry["data_offsets"][0] < end
    }
    text = json.dumps(kept).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def _read(source: str, start: int, end: int) -> Iterator[bytes]:
    # Imported here: these load the slow HTTP client, which a cached model does not need.
    from huggingface_hub import get_session, hf_hub_url
    from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

    url = hf_hub_url(source, hub.WEIGHTS, revision=hub.PINNED[source])
    headers = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
    with get_session().stream(
        "GET", url, headers=build_hf_headers() | headers, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT
    ) as response:
        hf_raise_for_status(response)
        if not response.headers.get("Content-Range", "").startswith(f"bytes {start}-{end - 1}/"):
            raise _NoRangesError
        yield from response.iter_bytes()
