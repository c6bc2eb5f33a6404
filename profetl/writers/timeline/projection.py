"""One process's tables as tracks and as chunks of slices and samples, in time order.

Only the flows, and each row's place and track in one table, are ever held whole.
Names and details are gathered chunk by chunk.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from profetl import schema
from profetl.columns.arrays import Ints, Mask, ints
from profetl.columns.intervals import time_order
from profetl.columns.joins import lookup
from profetl.columns.key_ranges import KeyRanges
from profetl.columns.reorder import ColumnChunk
from profetl.columns.spill import release_memory
from profetl.dataset.joined_rows import joined_rows
from profetl.dataset.reader import Store
from profetl.dataset.selection import ALWAYS
from profetl.writers.timeline import flows
from profetl.writers.timeline.flows import Ends, Flows
from profetl.writers.timeline.lanes import Lane
from profetl.writers.timeline.overflow_lanes import Overflow, Slices
from profetl.writers.timeline.scanning import Scan, ScannedRows
from profetl.writers.timeline.scope import Group, Scope
from profetl.writers.timeline.sources import UNNAMED, SliceSource, sources

_MANY_ROWS = 2_000_000  # laying out so many leaves freed memory that is worth handing back


@dataclass(frozen=True)
class Style:
    """What a format needs of the projection."""

    extra_lanes: bool  # its viewer draws only slices that nest
    binds_by_time: bool = False  # a flow's end finds its slice by time alone
    redraw: Callable[[list[SliceSource]], list[SliceSource]] = list  # leaves tables out, or draws them differently


@dataclass(frozen=True)
class Track:
    """A lane, or one of its extra lanes, as it is written."""

    group: Group
    lane: Lane
    layer_number: int  # the layer's position in the group
    position: int  # the lane's position in the group
    number: int  # unique in the group; the same as `position`, but on an extra lane


@dataclass(frozen=True)
class Chunk:
    """Slices or samples of one table."""

    source: SliceSource
    tracks: list[Track]
    track: NDArray[Any]  # a position in `tracks` for each row
    rows: ColumnChunk  # the columns that have values; a joined table's `extra` is `<table>_extra`
    ends: Ends | None

    def __len__(self) -> int:
        return len(self.track)

    @property
    def start(self) -> Ints:
        return ints(self.rows[self.source.times[0]])

    @property
    def dur(self) -> Ints:
        return np.maximum(ints(self.rows["dur_ns"], 0), 0)

    @property
    def names(self) -> pa.Array:
        names = self.source.name(self.rows)
        return names.cast(pa.string()).fill_null(UNNAMED) if names.null_count else names

    @property
    def details(self) -> ColumnChunk:
        hidden = (*self.source.times, *self.source.implied, *schema.table(self.source.table).instants, "name")
        return {
            name: column
            for name, column in _without_idle_cores(self.rows).items()
            if name not in hidden and not name.endswith("_id") and column.null_count < len(column)
        }


def _without_idle_cores(rows: ColumnChunk) -> ColumnChunk:
    """A vector kernel has a dozen zeros for the cube core, and the reverse."""
    for core in ("aic_", "aiv_"):
        if f"{core}total_cycles" in rows and (idle := pc.equal(rows[f"{core}total_cycles"], 0)).true_count:
            idle = idle.fill_null(False)
            metrics = [name for name in rows if name.startswith(core)]
            rows = rows | {name: pc.if_else(idle, None, rows[name]) for name in metrics}
    return rows


class Projection:
    def __init__(self, store: Store, scope: Scope, style: Style, scratch: Path, links: Flows | None = None) -> None:
        self._store, self._part, self._style, self._scratch, self._links = store, scope.part, style, scratch, links
        owners = [(group, card) for group in scope.groups for card in group.owners]
        self._scans = [
            Scan(store, scope, group, card, source)
            for group, card in owners
            for source in style.redraw(sources(store, card))
        ]
        self.flows = Flows.of_cards(store, scope.groups[0].number + 1, (card for _, card in owners))
        self._used: list[set[int]] = [set() for _ in self._scans]  # each scan's lanes that have rows
        self.count = 0  # slices and samples
        self._survey()
        if self.count > _MANY_ROWS:
            release_memory()
        self._tracks = self._numbered()
        self._next_track = Counter(track.group.number for track in self._tracks.values())  # by group

    @property
    def tracks(self) -> list[Track]:
        """Every lane that has something on it, in the order of display."""
        return list(self._tracks.values())

    def __iter__(self) -> Iterator[list[Track] | Chunk]:
        """The chunks, each table's preceded by the extra lanes that it needs."""
        for number, scan in enumerate(self._scans):
            if self._used[number]:
                yield from self._project(number, scan)

    def starts(self) -> Iterator[Ints]:
        """When the slices and samples of this part start."""
        return (rows.start[self._in_part(rows)] for scan in self._scans for rows in scan)

    def _survey(self) -> None:
        """Find the lanes in use and the flows that have both ends."""
        for scan, used in zip(self._scans, self._used, strict=True):
            for rows in scan:
                if scan.owns_ids:
                    self.flows.mark_drawn(scan.card, rows.id, rows.start)
                if self._part == ALWAYS:
                    self._count(used, rows.lane)
        self.flows.decide(self._part)
        if self._part == ALWAYS:
            return
        # What a part of a split trace holds depends on its flows, so it is counted in a second pass.
        for scan, used in zip(self._scans, self._used, strict=True):
            for rows in scan:
                self._count(used, rows.lane[self._kept(scan, rows)])

    def _count(self, used: set[int], lane: Ints) -> None:
        used.update(np.flatnonzero(np.bincount(lane)).tolist())
        self.count += len(lane)

    def _in_part(self, rows: ScannedRows) -> Mask:
        return (self._part.start_ns <= rows.start) & (rows.start < self._part.end_ns)

    def _kept(self, scan: Scan, rows: ScannedRows) -> Mask:
        """A part repeats the sources of its flows that start in another part."""
        kept = self._in_part(rows)
        if scan.owns_ids and not kept.all():
            kept |= self.flows.holds(scan.card, rows.id)
        return kept

    def _numbered(self) -> dict[tuple[int, int], Track]:
        keys = [(number, code) for number, used in enumerate(self._used) for code in sorted(used)]
        keys.sort(key=lambda key: (self._scans[key[0]].group.number, self._scans[key[0]].lanes[key[1]].order))
        tracks: dict[tuple[int, int], Track] = {}
        last = None
        for number, code in keys:
            group, lane = self._scans[number].group, self._scans[number].lanes[code]
            if last is None or last.group is not group:
                last = Track(group, lane, 0, 0, 0)
            else:
                layer = last.layer_number if lane.layer == last.lane.layer else last.layer_number + 1
                last = Track(group, lane, layer, last.position + 1, last.position + 1)
            tracks[number, code] = last
        return tracks

    def _project(self, number: int, scan: Scan) -> Iterator[list[Track] | Chunk]:
        codes = sorted(self._used[number])
        tracks = [self._tracks[number, code] for code in codes]
        place, track = self._lay_out(scan, codes, tracks)
        if len(place) > _MANY_ROWS:
            release_memory()
        yield tracks[len(codes) :]
        for rows in self._rows(scan, place):
            own, track = np.split(track, [len(rows[scan.source.times[0]])])
            ends = self._ends(scan, ints(rows["id"])) if scan.owns_ids else None
            yield Chunk(scan.source, tracks, own.astype(np.int32), rows, ends)

    def _lay_out(self, scan: Scan, codes: list[int], tracks: list[Track]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Each row's place in time order or -1, and the track of each place. Adds extra lanes to `tracks`."""
        ranges = self._by_time(scan, codes)
        place = np.full(self._store.rows(scan.source.table, scan.card), -1, np.int32)
        track = np.empty(len(ranges), np.min_scalar_type(len(tracks)))
        overflow, placed = Overflow(), 0
        for rows in ranges:
            order = time_order(rows["start"], rows["dur"])
            places = np.arange(placed, placed + len(order))
            place[rows["row"][order]] = places
            track[placed : placed + len(order)] = on_track = rows["track"][order]
            if self._style.extra_lanes and not scan.source.value:
                start = rows["start"][order]
                overflow.add(Slices(places, on_track, start, start + rows["dur"][order], rows["is_linked"][order]))
            placed += len(order)
        for number, places, extra in overflow.extra_lanes():
            track = track.astype(np.min_scalar_type(len(tracks) + int(extra.max())), copy=False)
            track[places] = len(tracks) + extra
            base = tracks[number]
            first = self._next_track[base.group.number]
            self._next_track[base.group.number] = after = first + int(extra.max()) + 1
            tracks += [replace(base, number=number) for number in range(first, after)]
        return place, track

    def _by_time(self, scan: Scan, codes: list[int]) -> KeyRanges:
        """The rows to draw, with what decides their order and their track."""
        ranges, seen = KeyRanges("start", self._scratch), 0
        track_of = lookup(np.arange(len(scan.lanes)), np.array(codes)).astype(np.int32)
        for rows in scan:
            is_kept = self._kept(scan, rows)
            kept = slice(None) if is_kept.all() else is_kept
            row = np.arange(seen, seen + rows.size, dtype=np.int32)[rows.is_selected][kept]
            is_linked = np.zeros(len(row), np.bool_)
            if self._style.binds_by_time and scan.owns_ids:
                for links in filter(None, (self.flows, self._links)):
                    is_linked |= links.holds(scan.card, rows.id[kept])
            times = {"start": rows.start[kept], "dur": rows.dur[kept]}
            ranges.add(times | {"row": row, "track": track_of[rows.lane[kept]], "is_linked": is_linked})
            seen += rows.size
        return ranges

    def _rows(self, scan: Scan, place: NDArray[Any]) -> Iterator[ColumnChunk]:
        """A sample is a time and a value. A slice has every column with a value, from the first table that has it."""
        store, source, card = self._store, scan.source, scan.card
        if source.value:
            return joined_rows(store, card, {source.table: [*source.times, source.value]}, {}, place, self._scratch)
        required = [name for name in (*source.times, "name") if name in schema.table(source.table).arrow.names]
        taken = {"card", "rank", *required}
        details = {}
        for table in (source.table, *source.joined):
            offered = [name for name in schema.table(table).arrow.names if name not in taken]
            details[table] = store.filled_columns(table, card, offered)
            taken.update(name for name in details[table] if name != "extra")
        own = {source.table: [*required, *details.pop(source.table)]}
        return joined_rows(store, card, own, details, place, self._scratch)

    def _ends(self, scan: Scan, ids: Ints) -> Ends | None:
        ends = self.flows.ends(scan.card, ids)
        if self._links and scan.source.table == "collectives":
            ends = flows.merged(ends, self._links.ends(scan.card, ids))
        return ends if len(ends.row) else None


def collective_links(store: Store, scopes: list[Scope]) -> Flows:
    """Flows between the members of each collective that this trace draws."""
    links = Flows.between_collectives(store, [group.card for scope in scopes for group in scope.groups])
    for scope in scopes:
        for group in scope.groups:
            for source in sources(store, group.card["card"]):
                if source.table != "collectives":
                    continue
                for rows in Scan(store, scope, group, group.card["card"], source):
                    inside = (scope.part.start_ns <= rows.start) & (rows.start < scope.part.end_ns)
                    links.mark_drawn(group.card["card"], rows.id[inside], rows.start[inside])
    links.decide(ALWAYS)
    return links
