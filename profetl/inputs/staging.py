"""A process's files as local, read-only paths, wherever they are stored."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from profetl import limits
from profetl.errors import InputError
from profetl.formats.duplicates import REPEATED, without_copies
from profetl.formats.encoding import decode
from profetl.formats.json import document
from profetl.inputs.process import InputFile, Process
from profetl.storage import compression
from profetl.storage.archives import decompress
from profetl.storage.location import at_once

_TEXT_SUFFIXES = (".csv", ".tsv", ".json")


class Inputs:
    """Remote and compressed files are staged in `scratch` when first asked for. Never write to these paths."""

    def __init__(self, process: Process, scratch: Path) -> None:
        self.process = process
        self.scratch = scratch
        self.findings = list(process.findings)  # what was met while staging
        self.had_read_error = False  # set it on going on after an OSError, so that the next run reads again
        self._paths: dict[str, Path] = {}

    def of_kind(self, *kinds: str) -> list[InputFile]:
        """The files of these kinds, in natural order: `slice_2` before `slice_10`."""
        return self.process.of_kind(*kinds)

    def prefetch(self, files: Iterable[InputFile]) -> None:
        """Download files that are about to be read, all at once."""
        if not self.process.root.local:
            at_once(self.path, set(files))

    def path(self, file: InputFile) -> Path:
        if file.path not in self._paths:
            location = self.process.root / file.path
            if not (path := location.local):
                path = self.scratch / "inputs" / file.path
                location.download(path)
            if compression.is_compressed(file.path):
                packed, path = path, self.scratch / "unpacked" / file.path / file.name
                damage = decompress(packed, file.path, path)
                self.findings += damage
                self.had_read_error |= bool(damage) and not _is_readable(packed)
            once = self.scratch / "once" / file.path / file.name
            if file.name.lower().endswith(_TEXT_SUFFIXES) and (copies := without_copies(path, once)):
                self.findings.append(
                    REPEATED("its content is repeated, and was read once", file=file.path, count=copies)
                )
                path = once
            self._paths[file.path] = path
        return self._paths[file.path]

    def text(self, file: InputFile) -> str:
        """The text of a small file, such as a dictionary or a clock log."""
        if (size := self.path(file).stat().st_size) > limits.MAX_SMALL_FILE_BYTES:
            raise InputError(file.path, f"{size:,} bytes is far too large for this kind of file", "Remove it.")
        return decode(self.path(file).read_bytes())

    def json(self, file: InputFile) -> dict[str, Any]:
        """The object in a small JSON file."""
        try:
            content = document.loose(document.read_text(self.path(file), file.path))
        except ValueError as error:
            raise InputError(file.path, f"it is not valid JSON ({error})", "Copy the file again.") from None
        if not isinstance(content, dict):
            raise InputError(file.path, "it holds no JSON object", "Copy the file again.")
        return content


def _is_readable(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            while file.read(1 << 20):
                pass
    except OSError:
        return False
    return True
