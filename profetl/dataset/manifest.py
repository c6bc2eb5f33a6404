"""`manifest.json`: the one list of the files that make up a dataset."""

from typing import Any, Literal

import msgspec

from profetl import schema
from profetl.diagnostics import Diagnostic
from profetl.errors import ProfetlError
from profetl.storage.location import Location

NAME = "manifest.json"

# What a form's cards are profiles of: a running program, launches of one operator, or a benchmark with no timeline.
Subject = Literal["job", "single_operator", "benchmark"]
# For the datasets of release 0.1, whose manifests do not say.
_FIRST_SUBJECTS: dict[str, Subject] = {"operator": "single_operator", "horizon": "benchmark"}


class Segment(msgspec.Struct, frozen=True, array_like=True):
    """One card's rows in a file. A row group never holds two cards."""

    card: int
    first_group: int
    groups: int
    rows: int
    bytes: int


class DataFile(msgspec.Struct, frozen=True):
    path: str  # relative to the dataset
    rows: int
    bytes: int
    segments: tuple[Segment, ...] = ()  # none in the small tables that are written across cards


class CardEntry(msgspec.Struct, frozen=True):
    card: int
    name: str
    rank: int | None
    capture: str | None
    status: str
    offset_ns: int
    input_files: int | None = None  # how many its process had, so that a later run sees when some have expired
    was_disturbed: bool = False  # a read error may have cost it data


class Manifest(msgspec.Struct, kw_only=True):
    format: str = "profetl"
    schema_version: int = schema.VERSION
    profetl_version: str
    settings: dict[str, Any]
    cards: list[CardEntry]
    tables: dict[str, list[DataFile]]
    summaries: str | None = None  # what a later run needs in order to skip unchanged inputs
    fingerprint: str | None = None  # of the job and its inputs; set last, when every output is in place
    # By form, as its reader declared it, so that a dataset is understood where that reader is not installed.
    subjects: dict[str, Subject] = msgspec.field(default_factory=_FIRST_SUBJECTS.copy)
    outputs: list[str] = []
    output_diagnostics: list[Diagnostic] = []
    # Every file that a run wrote, with its size and time or ETag then. Empty for one that is about to be written.
    stamps: dict[str, str] = {}
    # The names of the cards that stay from an earlier run, as their input could not be read.
    unreachable: list[str] = []

    def files(self, table: str) -> list[DataFile]:
        """The files that hold rows. A table that is newer than the dataset has none."""
        return [file for file in self.tables.get(table, ()) if file.rows]

    def rows(self, table: str) -> int:
        return sum(file.rows for file in self.files(table))

    def save(self, dataset: Location) -> None:
        (dataset / NAME).write(msgspec.json.format(msgspec.json.encode(self), indent=1))


class _Header(msgspec.Struct):
    format: str
    schema_version: int


def load(dataset: Location) -> Manifest | None:
    """The dataset's manifest, or None if it has none."""
    location = dataset / NAME
    try:
        data = location.read()
        header = msgspec.json.decode(data, type=_Header)
        if header.format != "profetl":
            raise msgspec.ValidationError(f"its format is {header.format!r}")
        if header.schema_version > schema.VERSION:
            raise ProfetlError(
                f"{location}: this dataset has schema version {header.schema_version}, and this profetl reads up to"
                f" version {schema.VERSION}. Upgrade profetl."
            )
        return msgspec.json.decode(data, type=Manifest)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except msgspec.DecodeError as error:
        raise ProfetlError(
            f"{location}: this is no profetl manifest, or it is damaged ({error}). Convert into an empty folder."
        ) from None
