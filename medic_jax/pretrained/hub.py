"""Finds a model's files: on the disk, in the Hugging Face cache, or on the Hub.

A source is a folder, a Hub name such as `owner/model`, or `owner/model@revision`. A file that is in
the cache is used with no network access. With `HF_HUB_OFFLINE=1`, nothing is downloaded.
"""

import contextlib
import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants

from medic_jax.errors import UserError
from medic_jax.io.files import user_path

_logger = logging.getLogger(__name__)

WEIGHTS = "model.safetensors"

# The revision used when a source gives none, so that a new upload cannot change results.
PINNED = {
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    # This commit adds the safetensors file that the main branch lacks.
    "openai/clip-vit-base-patch32": "d15b5f29721ca72dac15f8526b284be910de18be",
    "Salesforce/blip2-opt-2.7b": "59a1ef6c1e5117b3f65523d1c6066825bcf315e3",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
}

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@\w[\w.-]*(/\w[\w.-]*)*)?")
_FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".npz")
EXTRACTOR_REMEDY = (
    f"Fetch its {WEIGHTS} another way and pass --config.features.weights=FILE.safetensors, "
    "or choose another network, such as --config.features.extractor=resnet50."
)


def is_name(source: str) -> bool:
    """Whether `source` looks like a Hub repository name rather than a file name."""
    return bool(_HUB_NAME.fullmatch(source)) and not source.endswith(_FILE_SUFFIXES)


def locate(source: str, remedy: str = EXTRACTOR_REMEDY) -> Path:
    """Returns a source's weights file, downloading it if needed. `source` may be the file."""
    path = user_path(source)
    if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a name that is too long.)
        return path
    if not (os.path.isdir(path) or is_name(source)):  # noqa: PTH112
        raise UserError(
            f"The weights file {source} does not exist. Give a .safetensors file, or a Hugging "
            "Face name such as timm/resnet50.a1_in1k."
        )
    return fetch(source, [WEIGHTS], remedy)


def fetch(repository: str, names: Sequence[str], remedy: str) -> Path:
    """Returns the first of `names` that a source has. `remedy` is appended to any error."""
    if os.path.isdir(folder := user_path(repository)):  # noqa: PTH112
        if found := [folder / name for name in names if (folder / name).is_file()]:
            return found[0]
    elif not is_name(repository):
        raise UserError(f"{repository!r} is not a folder or a Hugging Face name. {remedy}")
    elif path := cached(repository, names) or _download(repository, names, remedy):
        return path
    raise UserError(f"{repository} has no {' or '.join(names)}. {remedy}")


def snapshot(repository: str, patterns: list[str], remedy: str) -> Path:
    """A folder with a repository's files that match `patterns`, all from one revision."""
    name, revision = _split_revision(repository)
    with as_user_error(repository, remedy):  # Offline, the client returns the cached copy.
        folder = huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=patterns)
    return Path(folder)


def _split_revision(source: str) -> tuple[str, str]:
    repository, _, revision = source.partition("@")
    return repository, revision or PINNED.get(repository, "main")


def snapshot_folder(source: str) -> Path:
    """Follows the cache's documented layout, because loading the Hub client is slow."""
    repository, revision = _split_revision(source)
    folder = Path(constants.HF_HUB_CACHE) / f"models--{repository.replace('/', '--')}"
    with contextlib.suppress(OSError):  # Only a branch or a tag has such a file.
        revision = (folder / "refs" / revision).read_text(encoding="utf-8").strip()
    return folder / "snapshots" / revision


def cached(source: str, names: Sequence[str]) -> Path | None:
    folder = snapshot_folder(source)
    return next(filter(os.path.isfile, (folder / name for name in names)), None)


def _download(source: str, names: Sequence[str], remedy: str) -> Path | None:
    """Downloads the first of `names` that exists, after logging its size."""
    # Imported here: these load the slow HTTP client, which a cached model does not need.
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    repository, revision = _split_revision(source)
    for name in names:
        with as_user_error(source, remedy), contextlib.suppress(RemoteEntryNotFoundError):
            size = hf_hub_download(repository, name, revision=revision, dry_run=True).file_size
            announce(f"{repository}/{name}", size or 0)
            return Path(hf_hub_download(repository, name, revision=revision))
    return None


def announce(name: str, size: int) -> None:
    message = "Downloading %s (%.1f MB) from the Hub; it is kept for next time."
    _logger.info(message, name, size / 1e6)


@contextlib.contextmanager
def as_user_error(repository: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The client lets errors from its HTTP and Xet libraries through.
        raise UserError(f"{_explain(repository, error)} {remedy}") from error


def _explain(source: str, error: BaseException) -> str:
    """The client reports a refusal as another kind of error, with the real one as its cause."""
    from huggingface_hub import errors

    name, revision = _split_revision(source)
    cause, login = error.__cause__ or error, "`hf auth login` or set HF_TOKEN"
    refusal = next((x for x in (error, cause) if isinstance(x, errors.HfHubHTTPError)), None)
    is_unauthorized = refusal is not None and refusal.response.status_code == 401
    if isinstance(refusal, errors.GatedRepoError):
        return f"{name} is gated. Ask for access at https://huggingface.co/{name}, and run {login}."
    if isinstance(refusal, errors.RevisionNotFoundError):
        return f"{name} has no revision {revision}. Name another as {name}@REVISION."
    if is_unauthorized and "Invalid credentials" in str(refusal):
        return f"The Hugging Face Hub refused your token for {name}. Run {login}."
    if is_unauthorized or isinstance(refusal, errors.RepositoryNotFoundError):
        return (
            f"There is no folder {name}, and the Hugging Face Hub shows no model of that name. "
            f"Check the spelling. If the model is private, run {login}."
        )
    first_line = str(cause).strip().partition("\n")[0]
    reason = first_line.rstrip(".").removesuffix(": None") or type(cause).__name__
    return f"Cannot download {source} from the Hugging Face Hub ({reason})."
