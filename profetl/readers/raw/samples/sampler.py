"""What the sampled kinds share: their clocks, rates between samples, and rows of `counters`."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from profetl import resources
from profetl.ascend.counters import named
from profetl.columns.arrays import Floats, Ints, combine_chunks, dictionary_array
from profetl.diagnostics import Code
from profetl.readers.raw.column_set import Fields, taken
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.folders import Folder
from profetl.readers.raw.layouts import Layout
from profetl.readers.raw.record_file import RecordChunk

UNKNOWN_SAMPLE = Code(
    "raw.unknown_sample",
    "warning",
    "A file of samples holds records that profetl does not read, or the settings that explain them are absent.",
    "The rest was converted. For this data, export the capture with the vendor's msprof and convert that.",
)

ToUnix: TypeAlias = Callable[[NDArray[Any]], Ints]
Instances: TypeAlias = NDArray[Any] | pa.Array | pa.ChunkedArray | str | None

_HOUR_NS = 3600 * 10**9
_LONGEST_COLLECTION_NS = 30 * 24 * _HOUR_NS


class Sampler:
    """One kind's file in one folder. Its methods named after a clock turn that clock's stamps into Unix time."""

    def __init__(self, prof: ProfDirectory, folder: Folder, kind: str) -> None:
        self.file = folder.file(kind)
        self.card = prof.card(folder)
        self.is_format_2 = folder.info.get("version") == "2.0"
        self._prof = prof
        self._clocks = prof.clocks(folder)

    def device_ticks(self, ticks: NDArray[Any]) -> Ints:
        return self._clocks.device.ns(ticks)

    def host_ticks(self, ticks: NDArray[Any]) -> Ints:
        return self._clocks.host.ns(ticks)

    def unix(self, ns: NDArray[Any]) -> Ints:
        return ns.astype(np.int64)

    def host_monotonic(self, ns: NDArray[Any]) -> Ints:
        return ns.astype(np.int64) + self._clocks.host.epoch_ns

    def monotonic(self, ns: NDArray[Any]) -> Ints:
        """The monotonic clock of the folder's own side."""
        if self.card.device is None:
            return self.host_monotonic(ns)
        return self.since_start(ns.astype(np.int64) - self._clocks.device_monotonic_ns)

    def since_start(self, ns: NDArray[Any]) -> Ints:
        return ns.astype(np.int64) + self._clocks.device.anchor_ns

    def relative_us(self, us: NDArray[Any]) -> Ints:
        """Microseconds since the start. In 32 bits they wrap every 72 minutes."""
        stamps = us.astype(np.int64)
        if us.dtype.itemsize == 4:
            wrapped = (np.diff(stamps, prepend=stamps[:1]) < -(2**32 - 2**28)).cumsum()
            stamps += wrapped << 32
        return self.since_start(stamps * 1000)

    def records(self, layout: Layout, clock: ToUnix) -> Fields:
        """The layout's fields, as `stamped` leaves them."""
        return self.stamped(self.file.gather(layout, fields_of), clock)

    def stamped(self, fields: Fields, clock: ToUnix) -> Fields:
        """Put `time` on the Unix clock, and count as damage the rows whose time is far outside the collection."""
        fields = fields | {"time": clock(fields["time"])}
        if not self._clocks.is_anchored:
            return fields
        start = self._clocks.host.anchor_ns if self._clocks.start_ns is None else self._clocks.start_ns
        end = self._clocks.end_ns or start + _LONGEST_COLLECTION_NS
        is_wild = (fields["time"] < start - _HOUR_NS) | (fields["time"] > end + _HOUR_NS)
        self.file.report_damage(int(is_wild.sum()), "samples are stamped far outside the collection")
        return taken(fields | {"losses": fields.get("losses", 0) + is_wild.cumsum()}, ~is_wild)

    def skip(self, count: int, what: str) -> None:
        self._prof.report(UNKNOWN_SAMPLE(what, file=self.file.path, count=count))

    def add(
        self,
        layer: str,
        time: Ints,
        instance: Instances,
        values: Mapping[str, NDArray[Any]],
        units: Mapping[str, str] | None = None,
    ) -> None:
        """Add a sample of each named series at each time, unless its value is not finite.

        `units` are those of series that no export has, and that `ascend.counters` therefore does not list.
        """
        names = list(values)
        if not names:
            return
        unit_names = [series.unit if (series := named(layer, name)) else (units or {})[name] for name in names]
        instances = _as_labels(instance, len(time))
        for first in range(0, len(time), step := max(1, resources.current().batch_rows // len(names))):
            matrix = np.column_stack([column[first : first + step].astype(np.float64) for column in values.values()])
            row, series_index = np.nonzero(np.isfinite(matrix))
            columns = {
                "ts_ns": time[first + row],
                "layer": layer,
                "name": dictionary_array(series_index, names),
                "instance": instances.take(first + row),
                "unit": dictionary_array(series_index, unit_names),
                "value": matrix[row, series_index],
            }
            self.card.append("counters", columns)


def fields_of(chunk: RecordChunk) -> Fields:
    """A chunk's fields, and for each record how many places before it have lost data."""
    fields = {name: chunk.records[name].copy() for name in chunk.records.dtype.names or ()}
    return fields | {"losses": np.full(len(chunk.records), chunk.losses)}


def previous(*keys: NDArray[Any]) -> Ints:
    """For each row, the row before it that has the same keys, or -1."""
    order = np.lexsort(keys)
    continues = np.logical_and.reduce([key[order][1:] == key[order][:-1] for key in keys])
    found = np.full(len(order), -1, np.int64)
    found[order[1:][continues]] = order[:-1][continues]
    return found


def growth(values: NDArray[Any], before: Ints) -> Floats:
    """How much a running total has grown since the row `before`. NaN with no such row, or if the total fell."""
    change = (values - values[before]).astype(np.float64)
    return np.where((before >= 0) & (values >= values[before]), change, np.nan)


def seconds_counted(samples: Fields, *keys: NDArray[Any]) -> Floats:
    """The time over which each sample counted: since the one before it with these keys. NaN if that may be lost."""
    return growth(samples["time"], previous(samples["losses"], *keys)) / 1e9


def ratio(part: NDArray[Any], total: NDArray[Any] | float, if_none: float = np.nan) -> Floats:
    with np.errstate(all="ignore"):
        return np.where(np.equal(total, 0), if_none, np.true_divide(part, total, dtype=np.float64))


def _as_labels(instance: Instances, rows: int) -> pa.DictionaryArray:
    if instance is None or isinstance(instance, str):
        return dictionary_array(np.zeros(rows, np.int32), [instance])
    if isinstance(instance, pa.DictionaryArray):
        return instance
    encoded = (pa.array(instance) if isinstance(instance, np.ndarray) else combine_chunks(instance)).dictionary_encode()
    return pa.DictionaryArray.from_arrays(encoded.indices, encoded.dictionary.cast(pa.string()))
