"""How the device spent its time: the vendor's Overlap Analysis, and the gap before each operator.

kernels       0-40                  70-90
collectives         30-60
Computing     0-40                  70-90    the union of the kernels
Communication       30-60                    the union of the collectives
... not overlapped     40-60                 communication less computing
Free                         60-70           neither, from the first task to the last
"""

import numpy as np

from profetl.ascend.traces import OVERLAP_NAMES
from profetl.columns.arrays import Mask, dictionary_array, mask, nullable, row_slices
from profetl.columns.intervals import Intervals, subtract, union
from profetl.dataset.card_columns import Spans, joined, like, matching, one_of, spans, time_range
from profetl.dataset.process_tables import CardTables, ProcessTables
from profetl.diagnostics import Code

OUTSIDE_COLLECTIVE = Code(
    "derive.communication_counted_as_free",
    "warning",
    "Kernels that are named like those of a collective ran outside any. By the vendor's rule, their time is free.",
    "Name them with `--comm-kernels REGEX`, and they count as communication.",
)

# Kernels that carry out a collective.
_COMMUNICATING = like("(Aicpu|Aiv)Kernel$")
# Tasks that do not widen the window: the profiler's own, and the shells of kernels.
_PROFILER = ("PROFILING_ENABLE", "PROFILING_DISABLE")
_SHELLS = ("KERNEL_AICORE", "KERNEL_AIVEC", "KERNEL_MIX_AIC", "KERNEL_MIX_AIV", "FFTS_PLUS")


def derive_overlap(cards: ProcessTables, card: CardTables) -> None:
    # Collectives alone, as in a communication summary, say nothing of when the device computed.
    if not card.rows("kernels") and not (card.rows("tasks") and card.rows("collectives")):
        return
    carries_collective = matching(card, "kernels", "name", _COMMUNICATING)
    is_named = np.zeros_like(carries_collective)
    if card.has("kernels", "is_communication"):
        is_named = mask(card.read("kernels", ["is_communication"])["is_communication"])
    computing = _covered_by(spans(card, "kernels", ~carries_collective & ~is_named))
    communication = _covered_by(joined([spans(card, "collectives"), spans(card, "kernels", is_named)]))
    _report_uncovered(cards, spans(card, "kernels", carries_collective), communication)
    busy = computing
    if len(communication.start):
        busy = union(np.append(computing.start, communication.start), np.append(computing.end, communication.end))
    if not len(busy.start):
        return
    tasks = time_range(card, "tasks", _widens_window(card))
    first, last = tasks.min(initial=busy.start[0]), tasks.max(initial=busy.end[-1])
    free = union(np.append(first, busy.end), np.append(busy.start, last))
    exposed = subtract(communication, computing) if len(communication.start) else communication
    _append(card, [computing, communication, exposed, free])


def _report_uncovered(cards: ProcessTables, kernels: Spans, communication: Intervals) -> None:
    begun = np.searchsorted(communication.start, kernels.end, "right")
    ended = np.searchsorted(communication.end, kernels.start, "left")
    count = int(np.count_nonzero(kernels.timed & (begun == ended)))
    cards.report(OUTSIDE_COLLECTIVE("communication kernels ran outside any collective, and count as free", count=count))


def _covered_by(rows: Spans) -> Intervals:
    return union(rows.start, rows.end)


def _widens_window(card: CardTables) -> Mask:
    ignored = matching(card, "tasks", "task_type", one_of(*_PROFILER, *_SHELLS))
    return ~ignored & ~matching(card, "tasks", "name", one_of(*_PROFILER))


def _append(card: CardTables, tracks: list[Intervals]) -> None:
    """One track after another, in batches that may span several."""
    firsts = np.cumsum([0, *(len(track.start) for track in tracks)])
    for batch in row_slices(int(firsts[-1])):
        lows, highs = np.maximum(batch.start - firsts, 0), np.maximum(batch.stop - firsts, 0)
        starts = [track.start[low:high] for track, low, high in zip(tracks, lows, highs, strict=False)]
        ends = [track.end[low:high] for track, low, high in zip(tracks, lows, highs, strict=False)]
        name = dictionary_array(np.repeat(np.arange(len(tracks)), list(map(len, starts))), OVERLAP_NAMES)
        start = np.concatenate(starts)
        card.append("overlap", {"name": name, "start_ns": start, "dur_ns": np.concatenate(ends) - start})


def derive_gaps(card: CardTables, *, overrule: bool) -> None:
    """The vendor's wait time counts from the end of the operator that started last, even if another still runs."""
    if not card.rows("kernels"):
        return
    work = joined(spans(card, table) for table in ("kernels", "collectives"))
    timed = np.flatnonzero(work.timed)
    order = timed[np.argsort(work.start[timed], kind="stable")]
    gap = np.full(len(work.id), -1, np.int64)
    gap[order[:1]] = 0
    gap[order[1:]] = np.maximum(work.start[order[1:]] - work.end[order[:-1]], 0)
    update = card.replace if overrule else card.fill
    update("kernels", gap_ns=nullable(gap[: card.rows("kernels")]))
    update("collectives", gap_ns=nullable(gap[card.rows("kernels") :]))
