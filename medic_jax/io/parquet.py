"""Reads the rows of a Parquet file."""

import hashlib
import re
from pathlib import Path
from typing import Any

from medic_jax.errors import UserError
from medic_jax.io import files

MAX_ROWS = 5_000_000


def read_parquet(path: Path) -> list[dict[str, Any]]:
    """Reads every row. An embedded image is saved in the cache, and replaced by its path there."""
    import pyarrow.parquet  # type: ignore[import-untyped]  # Slow to import.

    rows: list[dict[str, Any]] = []
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            if file.metadata.num_rows > MAX_ROWS:
                raise UserError(f"{path} has over {MAX_ROWS:,} rows, the limit. Use a part of it.")
            for batch in file.iter_batches(batch_size=256):
                rows += map(_without_bytes, batch.to_pylist())
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        if getattr(error, "filename", None):  # Saving an image failed.
            raise
        raise UserError(f"Cannot read {path} as Parquet: {error}") from error
    return rows


def _without_bytes(value: Any) -> Any:
    if isinstance(value, dict) and value.keys() == {"bytes", "path"}:  # A Hugging Face image.
        return _saved(value["bytes"], value["path"] or "") if value["bytes"] else value["path"]
    if isinstance(value, dict):
        return {key: _without_bytes(item) for key, item in value.items()}
    return list(map(_without_bytes, value)) if isinstance(value, list) else value


def _saved(contents: bytes, name: str) -> str:
    digest = hashlib.sha256(contents).hexdigest()[:32]
    name = re.sub(r"[^\w.-]", "_", Path(name).name, flags=re.ASCII)[-100:].lstrip(".")
    path = files.cache_dir() / "embedded" / digest / (name or digest)
    if not path.is_file():
        files.write_bytes(path, contents)
    return str(path)
