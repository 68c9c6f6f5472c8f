"""Finding a weights file: on the disk, in the Hugging Face cache, or on the Hub."""

import contextlib
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from medic_jax.errors import UserError
from medic_jax.files import user_path

_logger = logging.getLogger(__name__)

_FILE_NAME = "model.safetensors"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".npz")
_REMEDY = (
    f"Fetch its {_FILE_NAME} another way and pass --config.features.weights=FILE.safetensors, "
    "or choose another network, such as --config.features.extractor=resnet50."
)


def locate(source: str) -> Path:
    """The file that `source` means: a file, a folder with model.safetensors, or a Hub name."""
    path = user_path(source)
    try:
        for candidate in (path, path / _FILE_NAME):
            if candidate.is_file():
                return candidate
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    if path.is_dir():
        raise UserError(f"The folder {path} has no {_FILE_NAME}. Name the weights file itself.")
    if not is_name(source):
        raise UserError(
            f"The weights file {source} does not exist. Set --config.features.weights to a "
            ".safetensors file, or to a Hugging Face name such as timm/resnet50.a1_in1k."
        )
    return fetch(source, [_FILE_NAME], _REMEDY)


def is_name(source: str) -> bool:
    """Whether `source` has the form of a repository's name, and not of a file's."""
    return bool(_HUB_NAME.fullmatch(source)) and not source.endswith(_FILE_SUFFIXES)


def fetch(repository: str, names: Sequence[str], remedy: str) -> Path:
    """The first of the files `names` that a repository has. A cached one needs no network."""
    cached = filter(None, (_cached(repository, name) for name in names))
    return next(cached, None) or _download(repository, names, remedy)


def _cached(repository: str, name: str) -> Path | None:
    """Follows the cache's documented layout, as importing the client takes half a second."""
    from huggingface_hub import constants

    folder = Path(constants.HF_HUB_CACHE) / f"models--{repository.replace('/', '--')}"
    try:
        revision = (folder / "refs" / "main").read_text(encoding="utf-8").strip()
    except OSError:
        return None
    path = folder / "snapshots" / revision / name
    return path if path.is_file() else None


def snapshot(repository: str, patterns: list[str], remedy: str) -> Path:
    """A folder with a repository's files that match `patterns`, all from one revision."""
    import huggingface_hub

    with _explaining(repository, remedy):  # Without a network, the client gives the cached one.
        return Path(huggingface_hub.snapshot_download(repository, allow_patterns=patterns))


def _download(repository: str, names: Sequence[str], remedy: str) -> Path:
    import huggingface_hub
    from huggingface_hub.errors import RemoteEntryNotFoundError

    for name in names:
        _logger.info("Downloading %s/%s from the Hub; it is kept for next time.", repository, name)
        with _explaining(repository, remedy), contextlib.suppress(RemoteEntryNotFoundError):
            return Path(huggingface_hub.hf_hub_download(repository, name))
    raise UserError(f"{repository} has no {' or '.join(names)}. {remedy}")


@contextlib.contextmanager
def _explaining(repository: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The client passes on the errors of its HTTP and Xet libraries.
        # It also words a refusal as a connection problem, and keeps the truth in the cause.
        cause = error.__cause__ or error
        first_line = str(cause).strip().partition("\n")[0]
        reason = first_line.rstrip(".").removesuffix(": None") or type(cause).__name__
        raise UserError(
            f"Cannot download {repository} from the Hugging Face Hub ({reason}). {remedy}"
        ) from error
