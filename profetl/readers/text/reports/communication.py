"""`communication.json` and `communication_matrix.json`: step, then kind, then `<name>@<group>`, then its figures."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
import pyarrow as pa

from profetl import limits, resources
from profetl.ascend.groups import TIME_PARTS
from profetl.columns import decimals
from profetl.errors import InputError
from profetl.formats.json import document
from profetl.inputs.process import InputFile
from profetl.readers import comm_summary
from profetl.readers.ascend_layout import device_of
from profetl.readers.text.export import TextExport

Place = tuple[str, str | None, str | None, str | None]  # name, group, step and kind

_TABLES = ("collectives", "comm_transfers", "comm_packets", "comm_links", "comm_link_samples", "comm_groups")
_TIME_KEYS = ("Start Timestamp(us)", *(f"{part.title()} Time(ms)" for part in TIME_PARTS))
_KEY = re.compile(r'"(?:(?P<step>step\d*)|(?P<kind>p2p|collective)|(?P<op>[^"\0]+@[^"\0]+))"\s*:\s*(?=\{)|\0+')


def read_summaries(export: TextExport) -> None:
    if not export.cards.wants(*_TABLES):
        return
    for file in _files(export, "communication"):
        with export.guarded():
            times, bandwidths = _Rows(comm_summary.TIMES), _Rows(comm_summary.BANDWIDTHS)
            for place, entry in _entries(export, file):
                _add_collective(place, entry, times, bandwidths)
            card = export.cards.card_for(device_of(file))
            comm_summary.add_summary(
                export.cards, card, times=times.table(), bandwidths=bandwidths.table(), file=file.path
            )
    for file in _files(export, "communication_matrix"):
        with export.guarded():
            matrix = _Rows(comm_summary.MATRIX)
            for place, entry in _entries(export, file):
                for pair, link in _objects(entry):
                    source, _, target = pair.partition("-")
                    route = (source, target, link.get("Transport Type"), link.get("Op Name") or None)
                    matrix.add(*place, *route, link.get("Transit Size(MB)"), link.get("Transit Time(ms)"))
            card = export.cards.card_for(device_of(file))
            comm_summary.add_summary(export.cards, card, matrix=matrix.table(), file=file.path)


class _Rows:
    """Rows of a schema, from values of any JSON type."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self._rows: list[tuple[Any, ...]] = []
        self._batches: list[pa.RecordBatch] = []

    def add(self, *row: Any) -> None:
        self._rows.append(row)
        if len(self._rows) >= resources.current().batch_rows:
            self._flush()

    def table(self) -> pa.Table:
        self._flush()
        return pa.Table.from_batches(self._batches, self._schema)

    def _flush(self) -> None:
        if self._rows:
            columns = zip(zip(*self._rows, strict=True), self._schema.types, strict=True)
            self._batches.append(pa.record_batch([_column(values, kind) for values, kind in columns], self._schema))
        self._rows = []


def _files(export: TextExport, kind: str) -> list[InputFile]:
    return [part for exported in export.best(kind) for part in exported.parts]


def _entries(export: TextExport, file: InputFile) -> Iterator[tuple[Place, Any]]:
    text = document.read_text(export.inputs.path(file), file.path, limits.MAX_SUMMARY_BYTES)
    try:
        steps = _by_step(text, file.path)
    except InputError:
        if not (salvaged := list(_salvaged(text))):
            raise
        export.cards.report(document.DAMAGED("it is cut off or damaged; whole entries were kept", file=file.path))
        yield from salvaged
        return
    for step, kinds in steps.items():
        for kind, entries in kinds.items():
            for key, entry in entries.items():
                name, _, group = key.partition("@")
                yield (name, group or None, step, kind), document.parse(bytes(entry).decode(), file.path)


def _by_step(text: str, file: str) -> dict[str | None, dict[str | None, dict[str, msgspec.Raw]]]:
    """msprof's own files, in `analyze/`, list the collectives with no step or kind above them."""
    is_flat = re.match(r'\s*\{\s*"(Total|[^"]*@|hcom)', text)
    entries = dict[str, msgspec.Raw]
    found = document.parse(text, file, entries if is_flat else dict[str, dict[str, dict[str, msgspec.Raw]]])
    return {None: {None: found}} if is_flat else found


def _salvaged(text: str) -> Iterator[tuple[Place, Any]]:
    """After a run of zeros the step and the kind are unknown, until the file names them again."""
    step = kind = None
    at = 0
    while found := _KEY.search(text, at):
        at = found.end()
        if found["step"]:
            step, kind = found["step"], None
        elif found["kind"]:
            kind = found["kind"]
        elif not found["op"]:  # zeros
            step = kind = None
        elif value := document.value_at(text, at):
            name, _, group = found["op"].partition("@")
            yield (name, group, step, kind), value[0]
            at = value[1]


def _add_collective(place: Place, entry: Any, times: _Rows, bandwidths: _Rows) -> None:
    parts = dict(_objects(entry))
    time = parts.get("Communication Time Info", {})
    times.add(*place, *map(time.get, _TIME_KEYS))
    for link, figures in _objects(parts.get("Communication Bandwidth Info")):
        shared = (figures.get(key) for key in ("Transit Size(MB)", "Transit Time(ms)", "Large Packet Ratio"))
        row, sizes = (*place[:3], link, *shared), figures.get("Size Distribution")
        if not sizes or not isinstance(sizes, dict):
            bandwidths.add(*row, None, None, None)
            continue
        for size, packets in sizes.items():
            # The value is a count and a duration, or the count alone.
            count, duration = (*packets, None, None)[:2] if isinstance(packets, list) else (packets, None)
            bandwidths.add(*row, size, count, duration)


def _objects(parent: Any) -> list[tuple[str, dict[str, Any]]]:
    """The members of a JSON object that are objects themselves."""
    if not isinstance(parent, dict):
        return []
    return [(key, child) for key, child in parent.items() if isinstance(child, dict)]


def _column(values: tuple[Any, ...], kind: pa.DataType) -> pa.Array:
    try:
        return pa.array(values, kind)
    except (pa.ArrowException, OverflowError, UnicodeError):
        texts = pa.array(
            [None if value is None else str(value).encode(errors="replace") for value in values], pa.string()
        )
        return texts if pa.types.is_string(kind) else decimals.floats(texts)
