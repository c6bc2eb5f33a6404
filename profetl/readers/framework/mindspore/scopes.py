"""The Scope layer: for each level of names like `Default/network/Conv2D-op1`, the stretches of time spent in it.

    operator                 time    level 0   level 1
    Default/encoder/MatMul    0-10   Default   encoder
    Default/encoder/Add      12-20
    Default/head/MatMul      25-30             head

That gives `Default` 0-30, `encoder` 0-20 and `head` 25-30. An operator that starts while another runs is left out.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import Ints, dictionary_array, ints, mask
from profetl.columns.graphs import chain
from profetl.columns.joins import gather, lookup
from profetl.dataset.process_tables import ProcessTables
from profetl.readers.framework.files import joined_texts
from profetl.readers.framework.ranges import Ranges, append

_TOP = "^(Default|Gradients|recompute_Default)"


def add_scopes(cards: ProcessTables, cpu_ops: Ranges, launched: Ints, launchers: pa.DictionaryArray) -> None:
    """`launchers` names the range that launched each of the device rows `launched`."""
    starts, ends, names = [cpu_ops.start], [cpu_ops.end], [cpu_ops.name]
    parents = [dictionary_array(np.full(len(cpu_ops.id), -1), [""])]
    last_parts = pc.replace_substring_regex(launchers.dictionary, "(?s).*::", "")
    for card in cards.devices:
        for tasks in card.batches("tasks", ["id", "start_ns", "dur_ns", "name", "is_wrapper"]):
            timed = tasks.filter(mask(tasks["start_ns"].is_valid()) & ~mask(tasks["is_wrapper"]))
            starts.append(ints(timed["start_ns"]))
            ends.append(starts[-1] + ints(timed["dur_ns"], 0))
            names.append(pc.dictionary_encode(timed["name"]))
            parents.append(
                dictionary_array(gather(ints(launchers.indices), lookup(ints(timed["id"]), launched)), last_parts)
            )
    start, end = np.concatenate(starts), np.concatenate(ends)
    path, paths = _paths(joined_texts(names), joined_texts(parents))
    at = np.flatnonzero(path >= 0)
    at = at[np.argsort(start[at], kind="stable")]
    at = at[_one_after_another(start[at], end[at])]
    _add_levels(cards, start[at], end[at], path[at], paths)


def _paths(own: pa.DictionaryArray, parent: pa.DictionaryArray) -> tuple[Ints, pa.ListArray]:
    """The deeper of each row's two paths, as a position in the list of paths. Its last part is no scope."""
    texts = pa.concat_arrays([own.dictionary, parent.dictionary])
    paths = pc.split_pattern(texts, "/")
    depth, is_scope = ints(pc.list_value_length(paths), 1) - 1, mask(pc.match_substring_regex(texts, _TOP))
    first, second = ints(own.indices), ints(parent.indices)
    second = np.where(second < 0, -1, second + len(own.dictionary))
    deeper = np.where(gather(depth, second, 0) > gather(depth, first, 0), second, first)
    has_scope = (gather(is_scope, first, False) | gather(is_scope, second, False)) & (gather(depth, deeper, 0) > 0)
    return np.where(has_scope, deeper, -1), paths


def _one_after_another(start: Ints, end: Ints) -> Ints:
    """The first row, the first to start after its end, and so on."""
    return chain(np.maximum(np.searchsorted(start, end), np.arange(len(start)) + 1))


def _add_levels(cards: ProcessTables, start: Ints, end: Ints, path: Ints, paths: pa.ListArray) -> None:
    edges, parts = ints(paths.offsets), pc.dictionary_encode(paths.values)
    codes, opens, level = ints(parts.indices), np.zeros(len(path), np.bool_), 0
    while len(path):
        name = codes[edges[path] + level]
        opens |= np.append(False, name[1:] != name[:-1])  # a new scope above is a new one here too
        first = np.flatnonzero(np.append(True, opens[1:]))
        same = np.zeros(len(first), np.int32)
        columns = {
            "start_ns": start[first],
            "dur_ns": end[np.append(first[1:], len(path)) - 1] - start[first],
            "name": dictionary_array(name[first], parts.dictionary),
            "layer": dictionary_array(same, ["Scope Layer"]),
            "lane": dictionary_array(same, [f"Thread {level}"]),
        }
        append(cards.host, "events", columns)
        level += 1
        deeper = edges[path] + level < edges[path + 1] - 1
        start, end, path, opens = start[deeper], end[deeper], path[deeper], opens[deeper]
