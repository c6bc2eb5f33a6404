"""What the parts of the text reader share while one process is read."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from profetl import resources, schema
from profetl.ascend.ids import NO_ID
from profetl.ascend.reports import OTHER_HEADERS
from profetl.columns.arrays import Ints, ints
from profetl.columns.spill import SpillBuffer, coalesce_batches
from profetl.columns.texts import number_in
from profetl.dataset.process_tables import CardTables, ProcessTables
from profetl.diagnostics import Code, Diagnostic
from profetl.errors import InputError
from profetl.formats.csv.columns import CsvRows, header_key
from profetl.formats.csv.reader import read_rows
from profetl.formats.json import table as json_table
from profetl.inputs.process import InputFile
from profetl.inputs.staging import Inputs
from profetl.readers.ascend_layout import device_of, devices_in_paths
from profetl.readers.text import files
from profetl.readers.text.clock import BootClock
from profetl.readers.text.files import ExportedFile

UNREADABLE = Code(
    "text.unreadable",
    "error",
    "A file of an export is empty, is a Git LFS pointer, has no known header, or passes a limit.",
    "Follow the message. The other files were read.",
)
REPLACED = Code(
    "text.replaced",
    "warning",
    "A file of an export is damaged, and another file holds the same rows.",
    "Nothing: the other file was read instead.",
)
ROUNDED = Code(
    "text.rounded_by_spreadsheet",
    "error",
    "A spreadsheet has saved a CSV file, and rounded its times to a few digits, such as 1.69512E+15.",
    "Supply the original file, or `trace_view.json` for the kernels. The times are null, and all else was kept.",
)
NO_DEVICE = Code(
    "text.no_device",
    "warning",
    "A process has several devices, and a report in JSON does not say whose its rows are.",
    "Export the reports as CSV, which has a `Device_id` column, or convert the db or the raw data.",
)

_SAME_REPORTS = {"data_preprocess": "aicpu"}  # the frameworks' name, and msprof's
_FALSE, _TRUE = ["no", "false", "0"], ["yes", "true", "1"]

Convert = Callable[[CsvRows], Mapping[str, pa.Array]]


@dataclass
class Report:
    """The converted rows of one kind of CSV report. Each batch has a `device` column."""

    buffer: SpillBuffer
    file: str = ""
    absent_slices: int = 0
    rounded: str | None = None  # an example of a time that a spreadsheet rounded away
    findings: list[Diagnostic] = field(default_factory=list)

    @property
    def is_whole(self) -> bool:
        return not self.absent_slices and all(finding.severity != "error" for finding in self.findings)

    def drain(self) -> Iterator[pa.RecordBatch]:
        """The rows, for the last time."""
        return coalesce_batches(self.buffer.drain())


class TextExport:
    def __init__(self, inputs: Inputs, cards: ProcessTables) -> None:
        self.inputs, self.cards = inputs, cards
        self.clock = BootClock(inputs, cards)
        self.refusals: list[InputError] = []
        self.named_groups: dict[str, list[Ints]] = {}  # the ids of each group's collectives
        self.group_sizes: dict[str, int] = {}
        self._exports: dict[str, list[ExportedFile]] = {}
        self._other_reports: list[tuple[str, ExportedFile]] | None = None

    def new_buffer(self) -> SpillBuffer:
        """A trace fills about eight buffers at once, so each gets that share of the memory."""
        return SpillBuffer(self.cards.scratch, resources.current().spool_bytes // 8)

    def exports(self, kind: str) -> list[ExportedFile]:
        if kind not in self._exports:
            self._exports[kind] = files.newest(self.inputs.of_kind(kind), self.cards.report)
        return self._exports[kind]

    def alternatives(self, kind: str) -> list[list[ExportedFile]]:
        return files.alternatives(self.exports(kind), kind, self.cards.report)

    def best(self, kind: str) -> list[ExportedFile]:
        return self._first(self.alternatives(kind))

    def _first(self, alternatives: list[list[ExportedFile]]) -> list[ExportedFile]:
        for others in alternatives[1:]:
            files.report_duplicates(alternatives[0][0], others, self.cards.report)
        return alternatives[0] if alternatives else []

    def other_reports(self) -> list[tuple[str, ExportedFile]]:
        """The reports that have no kind of their own, by name. The frameworks copy some of msprof's."""
        if self._other_reports is None:
            by_name = defaultdict(list)
            for exported in self.exports("other_report"):
                by_name[_SAME_REPORTS.get(exported.report, exported.report)].append(exported)
            kept = [exported for same in by_name.values() for exported in self._first(files.by_layout(same))]
            self._other_reports = [(it.report, it) for it in self.exports("other_report") if it in kept]
        return self._other_reports

    @contextmanager
    def guarded(self, report: Callable[[Diagnostic], None] | None = None) -> Iterator[None]:
        """A file that cannot be used costs only itself."""
        try:
            yield
        except InputError as error:
            self.refusals.append(error)
            (report or self.cards.report)(UNREADABLE(f"{error.cause}. {error.remedy}", file=error.file))

    @property
    def named_devices(self) -> list[int]:
        """The devices that a file has named so far."""
        return [card.device for card in self.cards.devices if card.device is not None]

    def by_card(self, devices: Ints) -> list[tuple[CardTables, Ints]]:
        """Each card, and the positions of its rows."""
        return self.cards.by_device(devices, highest_first=True)

    def append(self, table: str, batch: pa.RecordBatch) -> None:
        """Add each row to the card of its `device`."""
        self.cards.append_by_device(table, ints(batch["device"]), columns_of(table, batch), highest_first=True)

    def read_csv(self, kinds: Collection[str], known: Collection[str], convert: Convert) -> Report:
        """The first whole report among files of these kinds, which hold the same rows; else the fullest."""
        tried: list[Report] = []
        candidates = (found for kind in kinds for found in self.alternatives(kind))
        for candidate in candidates:
            tried.append(self.read_exports(candidate, known, convert))
            if tried[-1].is_whole and not tried[-1].rounded:
                if not candidate[0].is_frameworks:
                    files.report_duplicates(candidate[0], itertools.chain(*candidates), self.cards.report)
                break
        if not tried:
            return Report(self.new_buffer())
        best = max(tried, key=lambda report: (report.is_whole, not report.rounded, report.buffer.rows))
        for other in tried:
            if other is not best and (other.rounded or not other.is_whole):
                self.cards.report(REPLACED(f"it is damaged, so {best.file} was read instead", file=other.file))
        self.cards.diagnostics.extend(best.findings)
        return best

    def read_exports(self, candidate: list[ExportedFile], known: Collection[str], convert: Convert) -> Report:
        report = Report(self.new_buffer(), candidate[0].path, sum(exported.absent for exported in candidate))

        is_ambiguous = len(devices_in_paths(self.inputs.process)) > 1 and candidate[0].parts[0].name.endswith(".json")

        def note(finding: Diagnostic) -> None:
            if finding.count:
                report.findings.append(finding)

        for file in (part for exported in candidate for part in exported.parts):
            with self.guarded(note):
                for rows in self.rows(file, known, note):
                    device = _devices(rows, device_of(file))
                    if is_ambiguous and device_of(file) < 0 and not rows.has("Device_id", "Device", "Device Type"):
                        note(NO_DEVICE("its rows name no device, and went to the lowest", file=file.path))
                    report.buffer.add(pa.record_batch({"device": device, **convert(rows)}))
                    report.rounded = report.rounded or rows.layout.rounded_instant
        return report

    def rows(self, file: InputFile, known: Collection[str], report: Callable[[Diagnostic], None]) -> Iterator[CsvRows]:
        """Of a CSV file, or of the JSON file that `--summary-format=json` writes in its place."""
        if file.name.lower().endswith(".json"):
            return json_table.read_rows(self.inputs.path(file), file.path, report)
        return read_rows(self.inputs.path(file), file.path, report, known)

    def report_rounded(self, report: Report) -> None:
        if report.rounded:
            message = f"times read {report.rounded}, so a spreadsheet has rounded them. The other values were kept. "
            self.cards.report(ROUNDED(message + "For the times, supply the original file.", file=report.file))


def columns_of(table: str, batch: pa.RecordBatch | pa.Table) -> dict[str, pa.Array]:
    """Those of a batch's columns that the table has."""
    names = schema.table(table).types
    return {name: batch.column(at) for at, name in enumerate(batch.schema.names) if name in names}


def csv_columns(rows: CsvRows, table: str, headers: Mapping[str, str]) -> dict[str, pa.Array]:
    """A table's columns from the CSV columns that `headers` names, each converted as its type and unit ask."""
    specs = {column.name: column for column in schema.table(table).columns}
    columns = {}
    for name, header in headers.items():
        names, spec = (header, *OTHER_HEADERS.get(header, ())), specs[name]
        if spec.type == "instant":
            columns[name] = rows.instants(*names, unit="ns")  # only the files of 2022 give no unit
        elif spec.unit == "ns":
            columns[name] = rows.ns(*names)
        elif spec.unit == "bytes":
            columns[name] = rows.bytes(*names, unit=header_key(header)[1])
        elif spec.type == "int":
            columns[name] = rows.integers(*names) if spec.unit == "address" else known(rows.integers(*names))
        elif spec.type == "bool":
            columns[name] = flags(rows.text(*names))
        else:
            columns[name] = rows.text(*names)
    return columns


def known(numbers: pa.Array) -> pa.Array:
    """Null for the vendor's two ways to write that there is no number."""
    if numbers.null_count == len(numbers):
        return numbers
    values = ints(numbers)
    return pa.array(values, mask=(values < 0) | (values == NO_ID))


def flags(texts: pa.Array) -> pa.Array:
    """Booleans from their several spellings. Any other text is null."""
    at = pc.index_in(pc.utf8_lower(texts), pa.array(_FALSE + _TRUE))
    return pc.greater_equal(at, len(_FALSE))


def _devices(rows: CsvRows, default: int) -> pa.Array:
    """From `Device_id`, which may be `host`."""
    return number_in(rows.text("Device_id"), r"^(?P<n>\d{1,4})(?:[.,]0*)?\Z").fill_null(default)
