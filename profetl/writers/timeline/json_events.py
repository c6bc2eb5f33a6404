"""Trace Event JSON, as both the Chrome trace and MindStudio Insight's trace hold it.

Every event starts with its comma and ends with `ph`, which Insight needs in order to cut a large file.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import Mask
from profetl.writers.timeline import printing
from profetl.writers.timeline.chunks import distinct
from profetl.writers.timeline.flows import Ends
from profetl.writers.timeline.printing import Part, join, quoted


def string(text: str) -> str:
    return str(quoted(pa.array([text], pa.string()))[0])


def metadata(name: str, pid: int, tid: int, key: str, value: str | int) -> str:
    shown = string(value) if isinstance(value, str) else value
    return f',\n{{"name":"{name}","pid":{pid},"tid":{tid},"args":{{"{key}":{shown}}},"ph":"M"}}'


def slices(
    names: pa.Array, where: pa.Array, ts: Sequence[Part], dur: pa.Array, more: Sequence[Part], args: Sequence[pa.Array]
) -> Iterator[memoryview]:
    """`where` holds the `pid` and `tid` members, `more` any others, and `args` those of `args`."""
    codes, values = distinct(names)
    opening = pa.DictionaryArray.from_arrays(codes, join(',\n{"name":', quoted(values)))
    head = [opening, where, ',"ts":', *ts, ',"dur":', dur, *more]
    always = args[0] if args and _is_never_empty(args[0]) else None
    if always is not None or not args:
        inner = [',"args":{', _without_comma(always), *args[1:], "}"] if args else []
        yield from printing.lines([*head, *inner, ',"ph":"X"}'], len(names))
        return
    for first, count in printing.runs([*head, *args], len(names)):
        inner = [',"args":{', _without_comma(printing.spelt_out(args, first, count)), '},"ph":"X"}']
        yield printing.data(join(printing.spelt_out(head, first, count), *inner))


def flows(ends: Ends, names: pa.Array, opens: Mask, where: pa.Array, ts: Sequence[Part]) -> Iterator[memoryview]:
    """The flow events of a chunk, at the exact start of their slices. Those that open a flow come first."""
    kind, name = printing.member("cat", ends.kind), printing.member("name", names)
    for chosen, phase in ((opens, ',"ph":"s"}'), (~opens, ',"bp":"e","ph":"f"}')):
        at = np.flatnonzero(chosen)
        times = [part if isinstance(part, str) else part.take(ends.row[at]) for part in ts]
        number = pa.array(ends.id[at]).cast(pa.string())
        parts = [',\n{"id":', number, name.take(at), kind.take(at), where.take(ends.row[at]), ',"ts":', *times, phase]
        yield from printing.lines(parts, len(at))


def _is_never_empty(members: pa.Array) -> bool:
    texts = members.dictionary if pa.types.is_dictionary(members.type) else members
    return not members.null_count and pc.min(pc.binary_length(texts)).as_py() > 0


def _without_comma(members: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(members.type):
        return pa.DictionaryArray.from_arrays(members.indices, _without_comma(members.dictionary))
    return pc.binary_replace_slice(members, 0, 1, "")
