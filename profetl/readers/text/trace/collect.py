"""The first pass over a process's traces: their events, by kind, each once however many files repeat it.

One export may hold an event in up to three traces, such as `trace_view.json`, `msprof_*.json` and `step_trace_*.json`.
Events have no ids, so each gets a fingerprint, a hash of its lane, time and name. An event whose fingerprint an earlier
file has is dropped. Equal events within one file are all kept.
"""

import zlib
from collections import defaultdict
from collections.abc import Collection
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend import traces
from profetl.columns.arrays import Ints, ints, mask
from profetl.columns.hashing import row_hash
from profetl.columns.spill import SpillBuffer, release_memory
from profetl.diagnostics import Code, Diagnostics
from profetl.formats.json.events import read_events
from profetl.readers.ascend_layout import device_of
from profetl.readers.text.export import TextExport
from profetl.readers.text.files import ExportedFile, report_duplicates
from profetl.readers.text.trace.events import ClassifiedEvents, classify_events
from profetl.readers.text.trace.lanes import Lanes, number
from profetl.readers.text.trace.one_rank import OneRank, report_unsplit

UNKNOWN_EVENTS = Code(
    "trace.unknown_events",
    "warning",
    "Events of a trace have no phase that draws a slice, counter or flow, or have no readable time.",
    "Slices are kept with a null start, and the others are skipped. Check the file against the original.",
)

_TRIM_EVERY = 32  # batches
_DEVICE_KINDS = ("tasks", "collectives", "comm_tasks", "overlap")
_HOST_KINDS = ("framework_ops", "api_calls", "markers")


class CollectedEvents:
    """The events wait in `buffers`, by kind, since the names of their lanes may come at the very end of a file."""

    def __init__(self, export: TextExport, wanted: Collection[str]) -> None:
        self.lanes = Lanes()
        self.buffers: dict[str, SpillBuffer] = defaultdict(export.new_buffer)
        self.file: str | None = None
        self._export, self._wanted = export, wanted
        self._event_count = self._batch_count = self._latest_ns = 0
        self._has_device_folders = False  # every trace lies in the folder of its device
        self._seen: dict[str, Ints] = {}  # by kind, the sorted fingerprints of the earlier exports' events
        self._remembered: dict[str, int] = defaultdict(int)  # by kind, how many rows `_seen` covers

    def read(self, exports: list[ExportedFile]) -> None:
        # The step trace goes before msprof's timeline, which repeats only a part of it.
        ranks = {"trace_view": 0, "step_trace": 1, "msprof": 2}
        exports = sorted(exports, key=lambda exported: (ranks.get(exported.report, 3), exported.layout))
        self.file = exports[0].path
        self._has_device_folders = all(device_of(exported.parts[0]) >= 0 for exported in exports)
        is_whole = self._read(exports[0], self._wanted)
        whole = exports[:1] if is_whole else []
        # `trace_view.json` holds all of msprof's timeline, but for what level 0 prunes: the calls and some counters.
        lacking = {kind for kind in self._wanted if not self.buffers[kind].rows}
        for exported in exports[1:]:
            is_duplicate = is_whole and exports[0].stem == "trace_view" and exported.stem.startswith("msprof")
            if same := next((it for it in whole if it.report == exported.report and it.layout < exported.layout), None):
                report_duplicates(same, [exported], self._export.cards.report)
            elif not is_duplicate or lacking & {"api_calls", "tasks"}:
                self._remember()
                if self._read(exported, lacking if is_duplicate else self._wanted):
                    whole.append(exported)
        report_unsplit(self.lanes, self._export.cards, self.file)
        self._export.clock.observe(self._latest_ns)

    def _read(self, exported: ExportedFile, wanted: Collection[str]) -> bool:
        """Returns whether the export is whole."""
        export, findings = self._export, Diagnostics()
        for file in exported.parts:
            with export.guarded(findings.add):
                path, convert = export.inputs.path(file), partial(classify_events, wanted=wanted)
                if part := export.inputs.process.part:
                    rank = OneRank(path, part)
                    rank.describe(export.cards, file.path)
                    convert = partial(rank.classify, wanted=wanted)
                for batch in read_events(path, file.path, findings.add, convert):
                    self._add(batch, device_of(file))
                    findings.add(UNKNOWN_EVENTS("events have an unknown phase", file=file.path, count=batch.unknown))
                    findings.add(UNKNOWN_EVENTS("events have no time", file=file.path, count=batch.untimed))
        export.cards.diagnostics.extend(sorted(findings, key=str))
        return all(finding.severity != "error" for finding in findings)

    def _add(self, events: ClassifiedEvents, device: int) -> None:
        numbers = self.lanes.numbers(device, events.lanes)
        for lane, name, value in events.metadata:
            self.lanes.describe(numbers[lane], name, value)
        for kind, batch in events.batches.items():
            local = ints(batch["lane"])
            for lane in numbers[np.flatnonzero(np.bincount(local))]:
                layer = self.lanes.all[lane].layer
                layer.is_on_device |= kind in _DEVICE_KINDS
                layer.is_on_host |= kind in _HOST_KINDS
            batch = batch.set_column(0, "order", pa.array(ints(batch["order"]) + self._event_count))
            batch = batch.set_column(1, "lane", pa.array(numbers[local].astype(np.int32)))
            if len(seen := self._seen.get(kind, ())):
                fingerprints = self._fingerprints(batch)
                batch = batch.filter(np.take(seen, np.searchsorted(seen, fingerprints), mode="clip") != fingerprints)
            self.buffers[kind].add(batch)
        self._event_count += events.count
        self._batch_count += 1
        if self._batch_count % _TRIM_EVERY == 0:
            release_memory()
        self._latest_ns = max(self._latest_ns, events.latest)

    def _remember(self) -> None:
        """Add the events so far to `_seen`. Most exports have one trace, so this waits until a second is read."""
        for kind, buffer in self.buffers.items():
            if buffer.rows > self._remembered[kind]:
                earlier = self._seen.get(kind, np.empty(0, np.int64))
                new = [self._fingerprints(batch) for batch in buffer.since(self._remembered[kind])]
                self._seen[kind] = np.sort(np.concatenate([earlier, *new]), kind="stable")
                self._remembered[kind] = buffer.rows

    def _fingerprints(self, batch: pa.RecordBatch) -> Ints:
        """Equal for the same event in two files. The step trace has a layer of its own in only one of them."""
        lanes, lane, names = self.lanes.all, ints(batch["lane"]), batch.schema.names
        pid = np.array([number(each.layer.pid) for each in lanes], np.int64)[lane]
        # Equal events of two devices are two events, but a trace of all devices has no folder to compare.
        folders = [each.layer.folder_device if self._has_device_folders else -1 for each in lanes]
        place = (np.array([number(each.tid) for each in lanes], np.int64) * 1024 + np.array(folders, np.int64))[lane]
        start = ints(batch["start_ns"])
        if "category" in names:
            in_step_trace = mask(pc.is_in(batch["category"], pa.array(traces.STEP_TRACE_CATEGORIES)))
            pid = np.where(in_step_trace, 0, pid)
        texts = [_hashes(batch[name]) for name in ("name", "key", "instance", "number") if name in names]
        numbers = [ints(batch[name]) for name in ("dur_ns", "is_start") if name in names]
        return row_hash(pid, place, start, *texts, *numbers)


def _hashes(texts: pa.Array) -> Ints:
    encoded = texts if pa.types.is_dictionary(texts.type) else texts.dictionary_encode()
    codes = [zlib.crc32(text) for text in encoded.dictionary.cast(pa.binary()).to_pylist()]
    return np.array([*codes, -1], np.int64)[ints(encoded.indices)]
