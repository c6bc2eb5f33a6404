"""Users' marks and ranges: `msproftx` on the host, and those that mstx also stamps on a stream, in `ts_track`."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from profetl.columns.arrays import Ints, Mask, dictionary_array
from profetl.columns.joins import combined_key, gather, lookup, occurrence
from profetl.diagnostics import Code
from profetl.formats.printing import objects
from profetl.readers.raw.column_set import Fields, taken
from profetl.readers.raw.device.ts_track import tagged, with_tag
from profetl.readers.raw.directory import ProfDirectory
from profetl.readers.raw.folders import Folder
from profetl.readers.raw.layouts import HASH, HOST_MAGIC, Field, Layout, Likely, Magic, Within, layout
from profetl.readers.raw.samples.sampler import Sampler
from profetl.readers.raw.samples.texts import lengths, strings
from profetl.readers.raw.task_ids import NARROW_STREAM
from profetl.readers.raw.versions import fitting

RANGE_CUT = Code(
    "raw.range_cut",
    "warning",
    "An mstx range on a device has only one of its ends, as when it was open while the collection began or ended.",
    "Its host side was kept. End every range before the profiler stops.",
)

_SMALL = Likely(Within(0, 255))


def _mark_fields(at: int) -> dict[str, Field]:
    """What has stayed the same, from the process id on."""
    return {
        "pid": (at, "<u4"), "tid": (at + 4, "<u4"), "category": (at + 8, "<u4"), "kind": (at + 12, "<u4"),
        "payload_type": (at + 16, "<i4"), "payload": (at + 20, "<u8"),
        "time": (at + 28, "<i8"), "end": (at + 36, "<i8"),
    }  # fmt: skip


_MARK: dict[str, Field] = {"is_mstx": (24, "<u2", Within(0, 1)), **_mark_fields(36), "mark": (80, "<i8")}
MARKS = (
    layout(
        256, HOST_MAGIC, **_MARK, segment=(26, "<u2"), domain=(88, "<u8", HASH), message_type=(96, "<i4", _SMALL),
        message=(100, ("u1", 156)),
    ).never_equal(),
    # Until February 2025.
    layout(256, HOST_MAGIC, **_MARK, message_type=(88, "<i4", _SMALL), message=(92, ("u1", 128))).never_equal(),
)  # fmt: skip
# Until August 2024 the two sorts of mark had a file each. Until that April, a call stack made the record 256 bytes.
_FIRST_MAGIC = Magic(0, 0x5A5A, lambda record: record[2] == 120)
FIRST_MARKS = tuple(
    layout(size, _FIRST_MAGIC, **_mark_fields(4), message=(52, ("u1", 128))).never_equal() for size in (180, 256)
)
FIRST_MSTX = layout(
    176, Magic(0, 0x5A5A), kind=(2, "<u2"), pid=(8, "<u4"), tid=(12, "<u4"), time=(24, "<i8"), end=(32, "<i8"),
    mark=(40, "<i8"), message=(48, ("u1", 128)),
).never_equal()  # fmt: skip
STAMP = tagged(mark=(16, "<i8"), stream=(32, "<u2"), point=(36, "<u2"))
STAMP_V6 = tagged(mark=(16, "<i8"), point=(32, "<u2"), stream=(34, "<u2"))
KINDS = ("marker", "push/pop", "start/end", "marker_ex")
STEP_TRACE, POINT, RANGE_END = 10, 11, 12


def read_marks(prof: ProfDirectory, folder: Folder) -> None:
    """The host's marks, and then each device's, which take their names from them."""
    if prof.cards.wants("markers"):
        sampler = Sampler(prof, folder, "msproftx")
        form = fitting(sampler.file, MARKS, prof.texts)
        records, messages = _read(sampler, form)
        _add_plain(prof, taken(records, records["is_mstx"] == 0), messages)
        _add_mstx(prof, taken(records, records["is_mstx"] != 0), messages, sampler.file.integrity(form).is_incomplete)


def read_first_marks(prof: ProfDirectory, folder: Folder) -> None:
    sampler = Sampler(prof, folder, "Msprof.msproftx")
    _add_plain(prof, *_read(sampler, fitting(sampler.file, FIRST_MARKS, prof.texts)))


def read_first_mstx(prof: ProfDirectory, folder: Folder) -> None:
    _add_mstx(prof, *_read(Sampler(prof, folder, "Msprof.msproftx_ex"), FIRST_MSTX), has_losses=False)


def _read(sampler: Sampler, form: Layout) -> tuple[Fields, NDArray[np.uint8]]:
    """The marks, each with its `row` of the messages, which are too wide to be copied with every choice of rows."""
    records = sampler.file.gather(form)
    messages = records.pop("message")
    records = sampler.stamped(records | {"row": np.arange(len(messages))}, sampler.host_ticks)
    dur = np.maximum(sampler.host_ticks(records["end"]) - records["time"], 0)
    return records | {"dur": np.where(records["end"] > 0, dur, 0)}, messages


def _add_plain(prof: ProfDirectory, marks: Fields, messages: NDArray[np.uint8]) -> None:
    extra = objects(category=marks["category"], payload_type=marks["payload_type"], payload=marks["payload"])
    prof.cards.host.append("markers", _columns(marks) | {"name": strings(messages[marks["row"]]), "extra": extra})


def _add_mstx(prof: ProfDirectory, marks: Fields, messages: NDArray[np.uint8], has_losses: bool) -> None:
    if "segment" in marks:
        marks, names = _joined_segments(marks, messages, has_losses)
    else:
        marks = taken(marks, np.lexsort((marks["mark"], marks["pid"])))
        names = strings(messages[marks["row"]]).cast(pa.string())
    domain = prof.texts.named(marks.get("domain", np.zeros(len(names), np.uint64)))
    described = pa.table(_columns(marks) | {"name": names, "domain": domain})
    ids = prof.cards.host.append("markers", described)
    for device in prof.devices:
        _add_stamps(prof, device, described.select(["name", "domain", "kind"]), marks["mark"], ids)


def read_unnamed_stamps(prof: ProfDirectory, folder: Folder) -> None:
    if not prof.host.file("msproftx") and not prof.host.file("Msprof.msproftx_ex"):
        nothing = pa.table(dict.fromkeys(("name", "domain", "kind"), pa.array([], pa.string())))
        _add_stamps(prof, folder, nothing, np.empty(0, np.int64), np.empty(0, np.int64))


def _columns(marks: Fields) -> dict[str, pa.Array | np.ndarray]:
    kind = dictionary_array(np.where(marks["kind"] < len(KINDS), marks["kind"].astype(np.int64), -1), KINDS)
    return {"start_ns": marks["time"], "dur_ns": marks["dur"], "kind": kind, "pid": marks["pid"], "tid": marks["tid"]}


def _joined_segments(segments: Fields, messages: NDArray[np.uint8], has_losses: bool) -> tuple[Fields, pa.Array]:
    """One row for each mark, with its whole message or none."""
    segments = taken(segments, np.lexsort((segments["segment"], segments["mark"], segments["pid"])))
    mark = combined_key(segments["pid"], segments["mark"])
    first = np.flatnonzero(np.diff(mark, prepend=-1))
    is_cut = np.bincount(mark, segments["segment"] != occurrence(mark)) > 0
    if has_losses:  # a full last segment may have had another after it
        last = np.flatnonzero(np.diff(mark, append=-1))
        is_cut |= lengths(messages[segments["row"][last]]) >= messages.shape[1] - 1
    names = strings(messages[segments["row"]], first).cast(pa.string())
    return taken(segments, first), pc.if_else(is_cut, None, names)


def _add_stamps(prof: ProfDirectory, folder: Folder, described: pa.Table, mark_ids: Ints, row_ids: Ints) -> None:
    if prof.chip.scheduler in (None, "ts"):
        return
    sampler = Sampler(prof, folder, "ts_track")
    stamps = with_tag(prof, folder, STEP_TRACE, STAMP_V6 if prof.chip.is_v6 else STAMP)
    stamps = taken(stamps, np.isin(stamps["point"], (POINT, RANGE_END)))
    stamps = sampler.stamped(stamps | {"time": stamps["ticks"]}, sampler.device_ticks)
    stamps = taken(stamps, np.lexsort((stamps["time"], stamps["point"], stamps["mark"])))
    host = lookup(stamps["mark"], mark_ids)
    kinds = described["kind"].cast(pa.string()).take(pa.array(host, mask=host < 0))
    if _tells_ranges_apart(str(prof.stated("cannVersion"))):
        is_range = stamps["point"] == RANGE_END
        starts, ends = _alternate(stamps["mark"], is_range, sampler.file.integrity(STAMP).is_incomplete)
        lone = int(is_range.sum()) - 2 * int((starts != ends).sum())
    else:
        starts = np.flatnonzero(np.diff(stamps["mark"], prepend=stamps["mark"][:1] - 1))
        ends = np.flatnonzero(np.diff(stamps["mark"], append=stamps["mark"][-1:] + 1))
        is_whole = (starts != ends) | ~np.asarray(pc.is_in(kinds, pa.array(KINDS[1:3])))[starts]
        starts, ends, lone = starts[is_whole], ends[is_whole], int((~is_whole).sum())
    prof.report(RANGE_CUT("ranges have one end only", file=sampler.file.path, count=lone))

    host = host[starts]
    columns = dict(zip(described.column_names, described.take(pa.array(host, mask=host < 0)).columns, strict=True))
    columns |= {"start_ns": stamps["time"][starts], "dur_ns": stamps["time"][ends] - stamps["time"][starts]}
    streams = stamps["stream"][starts] & (0xFFFF if prof.chip.is_v6 or prof.packing.has_wide_streams else NARROW_STREAM)
    ids = sampler.card.append("markers", columns | {"stream": streams})
    links = {"from_id": gather(row_ids, host)[host >= 0], "to_id": ids[host >= 0], "kind": "MsTx"}
    prof.cards.host.append("flows", links)


def _tells_ranges_apart(cann_version: str) -> bool:
    """From CANN 9.1 the ends of a range have a point of their own, and a replayed graph can repeat them."""
    version = re.match(r"(\d{1,9})\.(\d{1,9})", cann_version)
    return version is not None and (int(version[1]), int(version[2])) >= (9, 1)


def _alternate(mark: Ints, is_range: Mask, has_losses: bool) -> tuple[Ints, Ints]:
    """The first and last stamp of each mark and range, where a range's stamps alternate between start and end."""
    group = combined_key(mark, is_range)
    place, size = occurrence(group), np.bincount(group)[group]
    opens = is_range & (place % 2 == 0) & (place + 1 < size)
    if has_losses:  # one lost stamp would pair each later end with the next start
        opens &= size % 2 == 0
    starts = np.flatnonzero(opens | ~is_range)
    return starts, np.where(is_range[starts], starts + 1, starts)
