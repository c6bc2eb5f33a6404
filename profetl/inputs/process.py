"""One profiled process, as discovery finds it: the unit of work, of failure and of resuming."""

import hashlib
import posixpath
from dataclasses import dataclass, field
from pathlib import Path

from profetl.diagnostics import Diagnostic
from profetl.storage.compression import plain_name
from profetl.storage.location import Location

UNKNOWN = "unknown"  # the kind of a file in a process's folder that no reader knows


@dataclass(frozen=True)
class InputFile:
    """Each reader declares its kinds. A file with no form describes the process, whichever form is read."""

    path: str  # relative to the process's root
    kind: str
    form: str | None
    size: int  # as stored, so perhaps compressed
    stamp: str = ""  # changes when the file does
    parts: tuple[str, ...] = ()  # the names of the processes in it, if it holds several

    @property
    def name(self) -> str:
        """The file's name, without any `.gz` or `.zst`: readers get it unpacked."""
        return plain_name(posixpath.basename(self.path))

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.path)


@dataclass(frozen=True)
class Archive:
    location: Location
    shown_as: str  # differs from `location` inside another archive
    stamp: str
    scratch: Path

    @property
    def key(self) -> str:
        """Changes when the archive does."""
        return hashlib.sha256(ascii((self.shown_as, self.stamp)).encode()).hexdigest()[:24]

    @property
    def folder(self) -> Path:
        """Where its files are, once it is unpacked."""
        return self.scratch / f"archive-{self.key}"


@dataclass(frozen=True)
class Process:
    name: str  # of its card, or the part before `#<device>`
    root: Location
    source: str  # where the user knows it to be; differs from `root` inside an archive
    files: tuple[InputFile, ...]
    given: dict[str, int | str] = field(default_factory=dict)  # `rank`, `label` and `capture` from the pipeline file
    findings: tuple[Diagnostic, ...] = ()  # about the archive that it came in
    archive: Archive | None = None  # the outermost; `root` is in its folder, which `discover.fetch` fills
    part: str | None = None  # which of the processes in its files this is, if they hold several
    form_order: tuple[str, ...] = ()  # the names of all readers, the preferred first

    @property
    def place(self) -> str:
        """The same by whichever link it was found."""
        return Location(self.source).resolved().url

    @property
    def forms(self) -> tuple[str, ...]:
        """Those that it has files of, the preferred first."""
        present = dict.fromkeys(file.form for file in self.files if file.form)
        return tuple(form for form in self.form_order or present if form in present)

    def of_kind(self, *kinds: str) -> list[InputFile]:
        return [file for file in self.files if file.kind in kinds]
