"""Python frames, from the calls and returns that `with_stack` records.

A return does not say which call it ends. Replaying a stack would take a step per event, so the events are sorted by the
height of the stack instead: at one height, calls and returns alternate.

    event   call f   call g   return   call h   return   return   return
    height  1        2        2        2        2        1        0

g and h end at the returns that follow them at height 2, and f at the one at height 1. The last return is from a call
before the window, and closes nothing.
"""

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
        _add_frames(cards, clock, events, lacks_calls=_CALLS in files.damaged, lacks_names=_FUNCTIONS in files.damaged)
    if events := joined(files.records(_NAMED_CALLS, layouts.NAMED_CALLS, is_sound)):
        events.texts["name"] = _with_modules(events, joined(files.records(_MODULE_CALLS, layouts.MODULE_CALLS)))
        lacks_calls, lacks_names = _NAMED_CALLS in files.damaged, _MODULE_CALLS in files.damaged
        _add_frames(cards, clock, events, lacks_calls=lacks_calls, lacks_names=lacks_names)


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
    cards: ProcessTables, clock: FrameworkClock, events: Records, *, lacks_calls: bool, lacks_names: bool
) -> None:
    """`lacks_calls` and `lacks_names` say that the file of the events, or of their names, is damaged."""
    names = events.texts["name"]
    codes, tid = names.indices.fill_null(-1).to_numpy(), events.numbers["tid"]
    is_module = np.append(mask(pc.match_substring(names.dictionary, _MODULE)), False)
    # The frames that were running when profiling began are written last.
    order = np.lexsort((events["time"], tid))
    for thread in np.split(order, np.flatnonzero(np.diff(tid[order])) + 1):
        time = clock.ns(events["time"][thread])
        is_call = events.numbers["kind"][thread] % 2 == 0
        if lacks_calls:
            # Events may be lost where the stretch changes, and where the thread jumps back in the file.
            breaks = (np.diff(events.stretch[thread], prepend=0) != 0) | (np.diff(thread, prepend=0) < 0)
            calls, returns = _replay(is_call, np.cumsum(breaks))
            end_if_open = time[calls] - 1  # unknown, as its return may be lost
        else:
            calls, returns = _replay(is_call, np.zeros(len(thread), np.int64))
            end_if_open = time[-1]
        end = np.where(returns >= 0, time[returns], end_if_open)
        at = thread[calls]
        before_any_loss = np.zeros(len(at), np.bool_) if lacks_names else events.stretch[at] == 0
        name = _titled(names.dictionary, codes[at], is_module, before_any_loss)
        place = {column: events.numbers[column][at].astype(np.int64) for column in ("pid", "tid")}
        add_ranges(cards, clock, time[calls], end, place["tid"], name, category="python_function", pid=place["pid"])


def _replay(is_call: Mask, stretch: Ints) -> tuple[Ints, Ints]:
    """The position of each call, and of its return or -1. The two must be in one stretch."""
    height = np.cumsum(np.where(is_call, 1, -1))
    height += ~is_call  # a return counts at the height that it leaves
    height -= height.min()
    # NumPy sorts narrow integers by radix, which is faster.
    order = np.argsort(height.astype(np.min_scalar_type(height.max())), kind="stable")
    first, second = order[:-1], order[1:]
    closes = is_call[first] & (height[first] == height[second]) & (stretch[first] == stretch[second])
    returns = np.full(len(order), -1, np.int64)
    returns[first[closes]] = second[closes]
    calls = np.flatnonzero(is_call)
    return calls, returns[calls]


def _titled(texts: pa.Array, codes: Ints, is_module: Mask, before_any_loss: Mask) -> pa.DictionaryArray:
    """Modules of a class are numbered as they first run. After a loss that order is unknown, so they get no number."""
    used, codes = np.unique(codes, return_inverse=True)
    texts = texts.take(pa.array(used, mask=used < 0))
    modules = np.flatnonzero(is_module[used])
    if not len(modules):
        return dictionary_array(codes, texts)
    instances = dict(zip(modules.tolist(), texts.take(modules).to_pylist(), strict=True))
    first_runs = pc.unique(codes[is_module[used][codes] & before_any_loss]).to_pylist()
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
