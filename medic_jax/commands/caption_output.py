"""The files that `medic caption` writes, and the journal from which a killed batch resumes."""

import argparse
import contextlib
import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

from medic_jax import __version__
from medic_jax.datasets.archives import file_stamp
from medic_jax.errors import UserError
from medic_jax.io import files
from medic_jax.runtime import exhaustion
from medic_jax.storage.drafts import exclusive

_JOURNAL, _LOCK = ".medic-journal", ".medic-lock"


class Journal:
    """The records of an unfinished batch, in a file that is deleted when the batch ends.

    The first line identifies the command. Each other line holds a record and its key, which
    changes when the pair's images, its masks or the model do. Without a `path`, nothing is kept.
    """

    def __init__(self, path: Path | None, args: argparse.Namespace) -> None:
        self._path = path
        formatting = ("format", "json", "output", "heat_maps", "word_maps", "report", "exit_code")
        flags = {name: str(value) for name, value in vars(args).items() if name not in formatting}
        self._command = files.fingerprint(flags)
        lines = path.read_bytes().split(b"\n")[:-1] if path and path.exists() else []
        self.is_resumed = lines[:1] == [self._command.encode()]
        self._records: dict[str, dict[str, Any]] = {}
        for line in lines[1:] if self.is_resumed else ():
            with contextlib.suppress(ValueError, TypeError):  # A damaged record is made again.
                key, record = json.loads(line)
                self._records[key] = record

    def resume(self, keys: Iterable[str]) -> dict[str, dict[str, Any]]:
        """Returns the finished records among `keys`. Drops the others, with their pictures."""
        if self._path is None:
            return {}
        wanted, kept = set(keys), {}
        for key, record in self._records.items():
            picture = "picture" in record and self._path.with_name(Path(record["picture"]).name)
            if key in wanted and (not picture or picture.is_file()):
                kept[key] = record
            elif picture:
                picture.unlink(missing_ok=True)
        lines = [self._command, *map(json.dumps, kept.items())]
        files.write_text(self._path, "".join(f"{line}\n" for line in lines))
        return kept

    def add(self, key: str, record: dict[str, Any]) -> None:
        if self._path:
            with exhaustion.writing_to(self._path.parent), self._path.open("a") as file:
                print(json.dumps([key, record]), file=file)


@contextlib.contextmanager
def claim(args: argparse.Namespace) -> Iterator[Journal]:
    """Keeps other processes from the outputs, which must be new or unfinished."""
    output, folder, path = args.output, args.heat_maps, None
    with contextlib.ExitStack() as stack:
        for flag, file in (("--report", args.report), ("--output", output)):
            if file:
                _check_absent(file, flag)
                stack.enter_context(exclusive(_hidden(file, _LOCK), file, flag))
                _check_absent(file, flag)  # Another process may just have finished it.
                path = _hidden(file, _JOURNAL)
        if folder:
            if not folder.is_dir():
                files.check_vacant(folder, "--heat_maps")
            stack.enter_context(exclusive(folder / _LOCK, folder, "--heat_maps"))
            path = folder / _JOURNAL
        journal = Journal(path, args)
        if folder and not journal.is_resumed:
            # Our own locks are there, and the files may be in a subfolder.
            ours = {x for file in (output, args.report) if file for x in file.resolve().parents}
            if any(not _is_scratch(x) and x.resolve() not in ours for x in folder.iterdir()):
                raise UserError(
                    f"{folder} is already in use. Name a new folder with --heat_maps, or repeat "
                    "the command that began it if that was interrupted."
                )
        yield journal
        if path:
            path.unlink(missing_ok=True)


@contextlib.contextmanager
def open_output(path: Path | None, form: str) -> Iterator[TextIO]:
    """Opens stdout, or a `.partial` file that is renamed to `path` once it is complete."""
    if path is None:
        yield sys.stdout
        return
    # Without a byte order mark, Excel reads UTF-8 as Windows-1252.
    encoding = "utf-8-sig" if form == "csv" else "utf-8"
    with (
        exhaustion.writing_to(path),
        partial(path).open("w", encoding=encoding, errors="backslashreplace") as file,
    ):
        yield file
    _check_absent(path, "--output")
    partial(path).rename(path)


def partial(output: Path) -> Path:
    return output.with_name(f"{output.name}.partial")


def model_stamp(args: argparse.Namespace) -> str:
    """Returns a hash that changes when the model is trained further or its files are replaced."""
    from medic_jax.storage.locating import locate_model  # Loads JAX.

    folder = locate_model(args.model).path
    paths = [*sorted(folder.glob("model.*")), *sorted(folder.glob("checkpoints/*"))]
    paths.append(folder / "calibration.json")
    paths += map(files.user_path, filter(None, (args.weights, args.objects)))
    return files.fingerprint([__version__, stamps(paths)])


def stamps(paths: Iterable[Path]) -> list[object]:
    """Returns each file's size and times, or None for a file that cannot be found."""
    found: list[object] = []
    for path in paths:
        try:
            found.append(file_stamp(path))
        except (OSError, ValueError):
            found.append(None)
    return found


def _hidden(output: Path, suffix: str) -> Path:
    return output.with_name(f".{output.name}{suffix}")


def _is_scratch(path: Path) -> bool:
    """Recognises a lock, or the draft of a journal that a killed process was writing."""
    return path.name.endswith(_LOCK) or path.name.startswith(f".{_JOURNAL}")


def _check_absent(output: Path, flag: str) -> None:
    if output.exists():
        raise UserError(f"{output} exists. Delete it, or name another with {flag}.")
