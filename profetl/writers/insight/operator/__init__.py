"""An operator profile as Insight opens it: a `visualize_data.bin` for each launch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.ascend.operators import BLOCK_HEADER, MARK, PATH_BYTES, VIEWS
from profetl.columns.arrays import dictionary_array, ints, plain
from profetl.dataset.card_row import CardRow
from profetl.dataset.reader import Store
from profetl.diagnostics import Diagnostic
from profetl.formats import printing
from profetl.formats.concat import lines
from profetl.formats.file_names import distinct_stems
from profetl.formats.printing import micros_parts
from profetl.writers import Options, WriteTask
from profetl.writers.insight.operator.views import Launch, launches, views
from profetl.writers.timeline import json_events
from profetl.writers.timeline.encoding import Bytes
from profetl.writers.timeline.lanes import Lane
from profetl.writers.timeline.projection import Chunk, Projection, Style
from profetl.writers.timeline.scope import scopes
from profetl.writers.timeline.sources import SliceSource

_TYPES = {view: kind for kind, view in VIEWS.items()}
_OPENING = b'{"displayTimeUnit":"ns","profilingType":"op","schemaVersion":1,"traceEvents":['


def plan(store: Store, cards: Sequence[CardRow], options: Options, root: str) -> list[WriteTask]:
    """The folders are laid out as `msprof op` lays them out."""
    tasks: list[WriteTask] = []
    folders = distinct_stems(card["name"] for card in cards)
    prefix = "" if all(name.startswith("OPPROF_") for name in folders.values()) else "OPPROF_"
    for card in cards:
        found = launches(store, card)
        operators = distinct_stems(launch.operator for launch in found)
        for launch in found:
            folder = Path(root, prefix + folders[card["name"]])
            if len(found) > 1 or launch.number or (launch.operator and not launch.kernel):
                folder /= f"{operators[launch.operator]}/{launch.number}"
            tasks.append(partial(_write, options, launch, [each.title for each in found], folder))
    return tasks


def _write(
    options: Options, launch: Launch, titles: list[str], place: Path, store: Store, folder: Path, scratch: Path
) -> list[Diagnostic]:
    (scope,) = scopes(store, [launch.card], options.selection, options.layers)

    def of_launch(draw: Callable[..., Lane | None], *keys: object) -> Lane | None:
        lane = draw(*keys)
        owners = (title for title in titles if lane and f"{lane.layer} ".startswith(f"{title} ".lstrip()))
        return lane if max(owners, key=len, default=None) == launch.title else None

    def redraw(sources: list[SliceSource]) -> list[SliceSource]:
        drawn = (source for source in sources if source.table in ("instructions", "events", "counters"))
        return [replace(source, lane=partial(of_launch, source.lane)) for source in drawn]

    projection = Projection(store, scope, Style(extra_lanes=False, redraw=redraw), scratch)
    (path := folder / place / "visualize_data.bin").parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        if projection.count:  # first, as Insight misplaces the end of a large trace that starts late in the file
            _write_block(file, "trace", MARK, _trace(projection, launch))
        for view, version, source, content in views(store, launch):
            name = b"" if source is None else source.encode()[: PATH_BYTES - 1].ljust(PATH_BYTES, b"\0")
            _write_block(file, view, version if file.tell() else MARK, [content.encode() or b"\n"], name)
    if not path.stat().st_size:
        path.unlink()
    return []


def _write_block(file: BinaryIO, view: str, version: int, content: Iterable[Bytes], path: bytes = b"") -> None:
    at = file.tell()
    file.write(bytes(BLOCK_HEADER.size) + path)
    file.writelines(content)
    file.write(bytes(padding := -file.tell() % 4))
    length, kind = file.tell() - at - BLOCK_HEADER.size - len(path), _TYPES.get(view) or int(view.removeprefix("type_"))
    file.seek(at)
    file.write(BLOCK_HEADER.pack(length, kind, padding, version, MARK))
    file.seek(0, 2)


def _trace(projection: Projection, launch: Launch) -> Iterator[Bytes]:
    parts = (part for chunk in projection if isinstance(chunk, Chunk) for part in _events(chunk, launch) if len(part))
    yield _OPENING + bytes(next(parts, b",")).removeprefix(b",")
    yield from parts
    yield b"\n]}"


def _events(chunk: Chunk, launch: Launch) -> Iterator[Bytes]:
    """A process is a core and a thread is a pipe, both by name."""
    lanes = [(track.lane.layer.removeprefix(launch.title).strip() or "Operator", track.lane) for track in chunk.tracks]
    string, rows = json_events.string, chunk.rows
    if chunk.source.value:
        heads = [f',\n{{"name":{string(lane.name)},"pid":{string(core)},"args":{{' for core, lane in lanes]
        keys = dictionary_array(chunk.track, [f"{string(lane.note or 'value')}:" for _, lane in lanes])
        value = rows["value"].fill_null(0).cast(pa.string())
        parts = [dictionary_array(chunk.track, heads), keys, value, '},"ts":', *micros_parts(chunk.start), ',"ph":"C"}']
        yield from lines(parts, len(chunk))
        return
    where = dictionary_array(chunk.track, [f',"pid":{string(core)},"tid":{string(lane.name)}' for core, lane in lanes])
    arguments = {"pc_addr": _hexadecimal(rows.get("address")), "detail": rows.get("detail")}
    if frames := [plain(rows[name]) for name in ("call_stack", "source_line") if name in rows]:
        arguments["code"] = pc.coalesce(*frames)
    members = printing.members(arguments)
    if "extra" in rows:
        members.append(printing.join(",", printing.hide_keywords(pc.utf8_slice_codeunits(plain(rows["extra"]), 1, -1))))
    yield from json_events.slices(chunk.names, where, micros_parts(chunk.start), micros_parts(chunk.dur), [], members)
    if ends := chunk.ends:  # the simulator hangs both ends of a flow on the ends of their slices
        ts = micros_parts((chunk.start + chunk.dur)[ends.row])
        phase = dictionary_array(np.asarray(ends.is_source, np.int32), [',"ph":"t"}', ',"ph":"s"}'])
        head = [',\n{"name":"flow","id":"', pa.array(ends.id).cast(pa.string()), '"', printing.member("cat", ends.kind)]
        yield from lines([*head, where.take(ends.row), ',"ts":', *ts, phase], len(ends.row))


def _hexadecimal(addresses: pa.Array | None) -> pa.Array | None:
    if addresses is None:
        return None
    coded = pc.dictionary_encode(addresses)
    return dictionary_array(ints(coded.indices), [hex(address) for address in coded.dictionary.to_pylist()] or [None])
