"""Python frames, from the calls and returns that `with_stack` records."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import Ints, Mask, dictionary_array, ints, mask
from profetl.columns.joins import gather, lookup
from profetl.dataset.process_tables import ProcessTables
from profetl.readers.framework.clock import FrameworkClock
from profetl.readers.framework.files import Files, Records, joined
from profetl.readers.framework.ranges import add_ranges
from profetl.readers.framework.torch import layouts

_CALLS, _FUNCTIONS = "torch.python_tracer_func", "torch.python_tracer_hash"
_NAMED_CALLS, _MODULE_CALLS = "torch.python_func_call", "torch.python_module_call"
_MODULE = "######"  # between a module's class and its instance


def read_frames(files: Files, cards: ProcessTables, clock: FrameworkClock) -> None:
    def is_sound(events: Records) -> Mask:
        return clock.is_plausible(events["time"]) & (events["kind"] < 4) & (events["tid"] > 0) & (events["pid"] > 0)

    if events := joined(_named(files, files.flat_records(_CALLS, layouts.CALL, is_sound))):
        _add_frames(cards, clock, events, _CALLS in files.damaged, _FUNCTIONS in files.damaged)
    if events := joined(files.records(_NAMED_CALLS, layouts.NAMED_CALLS, is_sound)):
        events.texts["name"] = _with_modules(events, joined(files.records(_MODULE_CALLS, layouts.MODULE_CALLS)))
        _add_frames(cards, clock, events, _NAMED_CALLS in files.damaged, _MODULE_CALLS in files.damaged)


def _named(files: Files, batches: Iterator[Records]) -> Iterator[Records]:
    """Exchange each key for its function's name. The name of a key that is listed twice is the later one."""
    functions = joined(files.records(_FUNCTIONS, layouts.FUNCTIONS))
    names = functions.texts["name"] if functions else dictionary_array(np.empty(0), [""])
    keys = pa.array(functions["key"][::-1] if functions else [], pa.int64())
    codes = ints(names.indices)[::-1]
    for events in batches:
        found = ints(pc.index_in(events.numbers.pop("key"), keys))
        events.texts["name"] = dictionary_array(gather(codes, found), names.dictionary)
        yield events


def _with_modules(events: Records, modules: Records | None) -> pa.DictionaryArray:
    """Until August 2024 a second file said which calls were modules, by their position in the first."""
    names = events.texts["name"]
    if not modules:
        return names
    kind, address = (modules.texts[part].cast(pa.string()) for part in ("name", "uid"))
    instances = pc.dictionary_encode(pc.binary_join_element_wise(kind, address, _MODULE))
    module = gather(ints(instances.indices), lookup(np.arange(len(events)), modules["call"]))
    codes = np.where((module >= 0) & (events.stretch == 0), len(names.dictionary) + module, ints(names.indices))
    return dictionary_array(codes, pa.concat_arrays([names.dictionary, instances.dictionary]))


def _add_frames(
    cards: ProcessTables, clock: FrameworkClock, events: Records, lacks_calls: bool, lacks_names: bool
) -> None:
    names = events.texts["name"]
    codes, tid = names.indices.fill_null(-1).to_numpy(), events.numbers["tid"]
    is_module = np.append(mask(pc.match_substring(names.dictionary, _MODULE)), False)
    # The frames that were running when profiling began are written last.
    order = np.lexsort((events["time"], tid))
    for thread in np.split(order, np.flatnonzero(np.diff(tid[order])) + 1):
        time = clock.ns(events["time"][thread])
        breaks = (np.diff(events.stretch[thread], prepend=0) != 0) | (np.diff(thread, prepend=0) < 0)
        calls, returns = _replay(events.numbers["kind"][thread] % 2 == 0, np.cumsum(breaks & lacks_calls))
        # A frame still open ends with its thread's last event, unless its return may have been lost.
        end = np.where(returns >= 0, time[returns], time[calls] - 1 if lacks_calls else time[-1])
        at = thread[calls]
        name = _titled(names.dictionary, codes[at], is_module, (events.stretch[at] == 0) & (not lacks_names))
        place = {column: events.numbers[column][at].astype(np.int64) for column in ("pid", "tid")}
        add_ranges(cards, clock, time[calls], end, place["tid"], name, category="python_function", pid=place["pid"])


def _replay(is_call: Mask, stretch: Ints) -> tuple[Ints, Ints]:
    """The position of each call, and of its return or -1. A return from a call before the window closes nothing."""
    # At the same height of the stack, calls and returns alternate.
    height = np.cumsum(np.where(is_call, 1, -1)) + ~is_call
    height -= height.min()
    order = np.argsort(height.astype(np.min_scalar_type(height.max())), kind="stable")
    first, second = order[:-1], order[1:]
    closes = is_call[first] & (height[first] == height[second]) & (stretch[first] == stretch[second])
    returns = np.full(len(order), -1, np.int64)
    returns[first[closes]] = second[closes]
    calls = np.flatnonzero(is_call)
    return calls, returns[calls]


def _titled(texts: pa.Array, codes: Ints, is_module: Mask, is_countable: Mask) -> pa.DictionaryArray:
    """Modules of a class are numbered as they first run. After a loss that order is unknown, so they get no number."""
    used, codes = np.unique(codes, return_inverse=True)
    texts = texts.take(pa.array(used, mask=used < 0))
    modules = np.flatnonzero(is_module[used])
    if not len(modules):
        return dictionary_array(codes, texts)
    instances = dict(zip(modules.tolist(), texts.take(modules).to_pylist(), strict=True))
    first_runs = pc.unique(codes[is_module[used][codes] & is_countable]).to_pylist()
    numbered = _numbered([instances[code] for code in first_runs])
    titles = [numbered.get(text, f"nn.Module: {text.split(_MODULE)[0]}") for text in instances.values()]
    return dictionary_array(codes, pc.replace_with_mask(texts, is_module[used], pa.array(titles, pa.string())))


def _numbered(instances: list[str]) -> dict[str, str]:
    seen: Counter[str] = Counter()
    titles = {}
    for instance in instances:
        kind = instance.split(_MODULE)[0]
        titles[instance] = f"nn.Module: {kind}_{seen[kind]}"
        seen[kind] += 1
    return titles
