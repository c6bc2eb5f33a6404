"""Operators that ran on the CPU. A line is `name;type;start,milliseconds,thread` with a triple for each run."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import dictionary_array, ints, mask
from profetl.dataset.process_tables import ProcessTables
from profetl.readers.framework.files import Files
from profetl.readers.framework.ranges import Ranges, joined_ranges

_LINE = r"^(?P<name>[^;\x00]*);(?P<type>[^;\x00]*);(?:.*;)?(?P<runs>[^;]*)$"
_RUN = r"^(?P<start>[1-8]?\d{1,18}),(?P<ms>\d{1,8}(?:\.\d{0,15})?|\d(?:\.\d{1,8})?e[-+]0[0-7]),(?P<tid>\d{1,18})$"


def read_cpu_ops(files: Files, cards: ProcessTables) -> Ranges:
    parts = []
    for file, lines in files.lines(r"cpu_op_execute_timestamp_\d+\.txt", _LINE):
        runs = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(lines.field("runs")))
        fields = pc.extract_regex(pc.list_flatten(runs), _RUN)
        files.report_damage(file, "runs cannot be read", fields.null_count)
        line, fields = ints(pc.list_parent_indices(runs))[mask(fields.is_valid())], fields.drop_null()
        milliseconds = pc.round(fields.field("ms").cast(pa.decimal128(24, 15)), 6)
        start, dur = ints(fields.field("start")), ints(pc.multiply(milliseconds, pa.scalar(10**6, pa.decimal128(7))))
        name, tid = dictionary_array(line, lines.field("name")), ints(fields.field("tid"))
        columns = {
            "start_ns": start,
            "dur_ns": dur,
            "name": name,
            "layer": dictionary_array(np.zeros(len(line)), ["CPU OP"]),
            "lane": pc.binary_join_element_wise("Thread", fields.field("tid"), " "),
            "category": dictionary_array(line, lines.field("type")),
        }
        parts.append(Ranges(cards.host.append("events", columns), start, start + dur, tid, name))
    # Totals of the same runs.
    while files.take(r"cpu_(op_(type|detail)_info|framework)_\d+\.(csv|txt)"):
        pass
    return joined_ranges(parts)
