"""A model folder's record of the plug-in code that it was trained with, and a copy of that code.

A folder may come from anyone. It makes us import a file without being asked only if this user has
trained with that very code at that very path, which a marker in the cache folder attests.
"""

import shlex
from collections.abc import Collection
from pathlib import Path
from typing import Any

from medic_jax import plugins
from medic_jax.config.settings import Settings
from medic_jax.errors import UserError
from medic_jax.io import files
from medic_jax.plugins.code import Code
from medic_jax.plugins.registry import REGISTRIES

MODEL_PARTS = ("model.backbone", "model.medic.experts", "features.extractor")
WITH_DATA = (*MODEL_PARTS, "data.name")


class PluginRecord:
    def __init__(self, folder: Path, *, is_export: bool) -> None:
        self.folder, self._is_export = folder, is_export
        self.path, self.copies = folder / "plugins.json", folder / "plugin_code"

    def write(self, settings: Settings) -> None:
        """An export keeps no path, and only the code that captioning needs."""
        entries = []
        for (setting, name), origin in settings.origins().items():
            if self._is_export and setting not in MODEL_PARTS:
                continue
            code = origin.code
            for path, source in code.sources.items():
                files.write_bytes(self.copies / path, source)
            entry = {"setting": setting, "name": name, "digest": code.digest}
            entry |= {
                "copy": code.name.as_posix(),
                "file": "" if self._is_export else str(code.file),
            }
            entries.append(entry)
            if not (self._is_export or origin.is_script):
                files.write_text(_marker(entry), entry["file"])
        if entries:
            files.write_json(self.path, {"format_version": 1, "entries": entries})
        else:
            self.path.unlink(missing_ok=True)

    def read(self) -> list[dict[str, str]]:
        stored = files.read_own_json(self.path) if self.path.exists() else {"entries": []}
        try:
            keys = "setting", "name", "digest", "copy", "file"
            return [{key: str(entry[key]) for key in keys} for entry in stored["entries"]]
        except (KeyError, TypeError) as error:
            raise UserError(f"{self.path} is damaged ({error!r}). Restore it.") from error

    def require(self, settings: Collection[str] = MODEL_PARTS) -> None:
        """Makes sure that what these `settings` chose is registered, and has the recorded code."""
        entries = [entry for entry in self.read() if entry["setting"] in settings]
        for entry in entries:
            if not _is_registered(entry) and self._is_trusted(entry):
                plugins.load(entry["file"])
        flags = self.flags(settings)
        remedy = f"run `medic` with {flags}, or give `Captioner.load` the same as `plugins`"
        for entry in entries:
            if not _is_registered(entry):
                edited = self._is_known(entry) * f" {entry['file']} has changed or moved since."
                raise UserError(
                    f"{self.folder} needs a plug-in for {entry['setting']} {entry['name']!r}."
                    f"{edited} The folder has a copy of that code, which runs only if you ask. If "
                    f"you trust it, {remedy}."
                )
        if edit := self.describe_edit(settings):
            raise UserError(f"{edit} To use the old code, {remedy}. {self.how_to_accept}")

    def flags(self, settings: Collection[str] = MODEL_PARTS) -> str:
        """The flags that import the folder's copy of the code."""
        copies = {self.copies / x["copy"] for x in self.read() if x["setting"] in settings}
        return shlex.join(f"--plugins={path}" for path in sorted(copies))

    def describe_edit(self, settings: Collection[str] | None = None) -> str:
        """Says which registered code differs from the recorded code, or returns ""."""
        for entry in self.read():
            origin = plugins.origin_of(entry["setting"], entry["name"])
            is_wanted = settings is None or entry["setting"] in settings
            if is_wanted and (origin and origin.code.digest) != entry["digest"]:
                where = f", in {origin.code.file} or a file that it imports," if origin else ""
                return (
                    f"The code of {entry['name']!r}{where} is not the code that {self.folder} was "
                    f"trained with, which is kept in {self.copies}."
                )
        return ""

    @property
    def how_to_accept(self) -> str:
        return f"If the edit changes nothing that this model computes, delete {self.path}."

    def _is_known(self, entry: dict[str, str]) -> bool:
        return not self._is_export and _marker(entry).exists()

    def _is_trusted(self, entry: dict[str, str]) -> bool:
        try:
            return (
                self._is_known(entry) and Code.read(Path(entry["file"])).digest == entry["digest"]
            )
        except (OSError, SyntaxError):
            return False


def _is_registered(entry: dict[str, str]) -> bool:
    return entry["name"] in REGISTRIES.get(entry["setting"], ())


def _marker(entry: dict[str, Any]) -> Path:
    return files.cache_dir() / "plugins" / files.fingerprint([entry["file"], entry["digest"]])
