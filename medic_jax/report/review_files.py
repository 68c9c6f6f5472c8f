"""How the review page names files: by their contents, and by paths that hide the user's folders."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from medic_jax.io import files

Paths = tuple[Path, Path]


def fingerprint(pair: Paths) -> str:
    """A hash of both files. Browsers and manifests keep corrections under it, so it must stay."""
    digests = list(map(files.file_digest, pair))
    return f"p{files.fingerprint(digests)}"  # A spreadsheet could take bare digits for a number.


def root_of(pairs: Sequence[Paths]) -> Path:
    """The working folder if it holds all the pictures, or else the innermost folder that does."""
    here = Path.cwd()
    shared = Path(os.path.commonpath([_absolute(x).parent for xs in pairs for x in xs] or [here]))
    return here if shared.is_relative_to(here) and here not in Path.home().parents else shared


def relative(path: Path, root: Path) -> str:
    """The path from `root`, or only the file's name if it lies outside."""
    full = _absolute(path)
    return full.relative_to(root).as_posix() if full.is_relative_to(root) else full.name


def model_name(model: str) -> str:
    return relative(Path(model), Path.cwd()) if _leads_out(Path(model)) else model


def without_folders(message: str, pair: Paths, root: Path) -> str:
    """Shortens the paths in an error: those of the pair, and any others near them."""
    for path in (x for x in pair if _leads_out(x) and not x.is_dir()):  # An empty cell is a folder.
        message = message.replace(str(path), relative(path, root))
    inner = root, Path.cwd(), Path.home(), *(x.parent for x in pair if x.is_absolute())
    folders = {str(x) for folder in inner for x in (folder, *folder.parents) if x.name}
    longest_first = "|".join(map(re.escape, sorted(folders, key=len, reverse=True)))
    return re.sub(rf"(?<![\w./])(?:{longest_first})(?:/|(?![\w-]))", "", message)


def _leads_out(path: Path) -> bool:
    return path.is_absolute() or ".." in path.parts


def _absolute(path: Path) -> Path:
    """Keeps the names of links, unless `..` follows one."""
    return path.resolve() if ".." in path.parts else path.absolute()
