"""Trace Event JSON, as both the Chrome trace and MindStudio Insight's trace hold it.

Every event starts with its comma and ends with `ph`, which Insight needs in order to cut a large file.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import Mask, distinct
from profetl.formats import printing
from profetl.formats.concat import Part, concat_rows, lines, runs
from profetl.formats.printing import join, quoted
from profetl.writers.timeline.flows import Ends


def string(text: str) -> str:
    return str(quoted(pa.array([text], pa.string()))[0])


def metadata(name: str, pid: int, tid: int, key: str, value: str | int) -> str:
    shown = string(value) if isinstance(value, str) else value
    return f',\n{{"name":"{name}","pid":{pid},"tid":{tid},"args":{{"{key}":{shown}}},"ph":"M"}}'


def slices(
    names: pa.Array,
    where: pa.Array,
    ts: Sequence[Part],
    dur: Sequence[Part],
    more: Sequence[Part],
    args: Sequence[pa.Array],
) -> Iterator[memoryview]:
    """`where` holds the `pid` and `tid` members, `more` any others, and `args` those of `args`."""
    codes, values = distinct(names)
    opening = pa.DictionaryArray.from_arrays(codes, join(',\n{"name":', quoted(values)))
    head = [opening, where, ',"ts":', *ts, ',"dur":', *dur, *more]
    if not args:
        yield from lines([*head, ',"ph":"X"}'], len(names))
    elif _is_never_empty(args[0]):
        yield from lines([*head, ',"args":{', _without_comma(args[0]), *args[1:], '},"ph":"X"}'], len(names))
    else:
        for run, count in runs([*head, *args], len(names)):
            inner = _without_comma(concat_rows(run[len(head) :], count))
            yield from lines([*run[: len(head)], ',"args":{', inner, '},"ph":"X"}'], count)


def flows(ends: Ends, names: pa.Array, opens: Mask, where: pa.Array, ts: Sequence[Part]) -> Iterator[memoryview]:
    """The flow events of a chunk, at the exact start of their slices. Those that open a flow come first."""
    kind, name = printing.member("cat", ends.kind), printing.member("name", names)
    for chosen, phase in ((opens, ',"ph":"s"}'), (~opens, ',"bp":"e","ph":"f"}')):
        at = np.flatnonzero(chosen)
        times = [part if isinstance(part, (str, bytes)) else part.take(ends.row[at]) for part in ts]
        number = pa.array(ends.id[at]).cast(pa.string())
        parts = [',\n{"id":', number, name.take(at), kind.take(at), where.take(ends.row[at]), ',"ts":', *times, phase]
        yield from lines(parts, len(at))


def _is_never_empty(members: pa.Array) -> bool:
    texts = members.dictionary if pa.types.is_dictionary(members.type) else members
    return not members.null_count and pc.min(pc.binary_length(texts)).as_py() > 0


def _without_comma(members: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(members.type):
        return pa.DictionaryArray.from_arrays(members.indices, _without_comma(members.dictionary))
    return pc.binary_replace_slice(members, 0, 1, "")
