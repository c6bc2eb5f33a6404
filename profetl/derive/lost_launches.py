"""Launches that lead to no device work. Only those are lost whose work is absent, and not merely unlinked.

Work runs in the order of its launches. So between two linked launches, the unlinked ones can account for the spare
work between theirs: that which has no link, or shares one.

    launches   a  b  c  d  e  f        linked: a and d
    kernels    a  ?  ?  d  ?           b, c and e are unlinked, and f is lost
"""

import numpy as np

from profetl.columns.arrays import NO_TIME, Ints
from profetl.columns.joins import lookup, occurrence
from profetl.dataset.card_columns import integers, joined, matching, one_of, spans
from profetl.dataset.process_tables import ProcessTables
from profetl.derive.launches import Launches
from profetl.diagnostics import Code

LAUNCH_WITHOUT_TASK = Code(
    "derive.launch_without_task",
    "warning",
    "An operator was launched, but no task of it was recorded: the window closed first, or the device lost records.",
    "Free time is overstated by whatever did run; `steps.lost_launches` says where. Synchronise before stopping the "
    "profiler, or collect a shorter window.",
)
LAUNCH_UNLINKED = Code(
    "derive.launch_unlinked",
    "info",
    "A launch is linked to no task, but device work without a launch of its own ran in its place.",
    "Nothing: the device's figures are whole. The idle time before such work has no cause.",
)
NO_LINKS = Code(
    "derive.no_launch_links",
    "info",
    "The input has kernels and host rows, but nothing that links a kernel to its launch.",
    "Idle causes, lost launches and device time by operator are unknown. Supply the unedited trace, the db or the raw "
    "data, collected at profiler level 1.",
)


def lost_launches(cards: ProcessTables, launches: Launches) -> Ints | None:
    """The times of the lost launches. None if no launch is linked, so that it cannot be told."""
    linked, host = launches.calls.source_id, cards.host
    if not len(linked):
        if not host.rows("flows") or not matching(host, "flows", "kind", one_of("HostToDevice", "async_npu")).any():
            has_host_rows = bool(host.rows("api_calls") or host.rows("framework_ops"))
            kernels = sum(card.rows("kernels") for card in cards.devices)
            cards.report(NO_LINKS("kernels cannot be linked to their launches", count=kernels * has_host_rows))
        return None
    unlinked = matching(host, "api_calls", "name", one_of("launch"))
    unlinked[np.flatnonzero(unlinked)] = lookup(integers(host, "api_calls", "id", unlinked), linked) < 0
    if unlinked.any():
        unlinked &= matching(host, "api_calls", "level", one_of("node"))
    times = np.sort(integers(host, "api_calls", "start_ns", unlinked, NO_TIME))
    lost = _beyond_spare_work(cards, launches, times) if len(times) else times
    cards.report(LAUNCH_WITHOUT_TASK("launches have no device task", count=len(lost)))
    cards.report(LAUNCH_UNLINKED("launches are not linked to their device tasks", count=len(times) - len(lost)))
    return lost


def _beyond_spare_work(cards: ProcessTables, launches: Launches, times: Ints) -> Ints:
    """`times` are those of the unlinked launches, in order."""
    tables = [(card, table) for card in cards.devices for table in ("kernels", "collectives")]
    work = joined(spans(card, table) for card, table in tables)
    is_kernel = np.concatenate([np.full(card.rows(table), table == "kernels") for card, table in tables])
    order = np.flatnonzero(work.timed)
    order = order[np.argsort(work.start[order], kind="stable")]
    launched = launches.calls.time_of(work.id[order])
    is_spare = (launched == NO_TIME) | (occurrence(launches.calls.source_of(work.id[order])) > 0)
    # Collectives run on streams of their own, so only kernels mark the order.
    marks = np.where(~is_spare & is_kernel[order], launched, NO_TIME)
    edges = np.unique(marks[marks != NO_TIME])
    stretch_of_spare = np.searchsorted(edges, np.maximum.accumulate(marks)[is_spare], "right")
    spare_in = np.bincount(stretch_of_spare, minlength=len(edges) + 1)
    stretch = np.searchsorted(edges, times, "right")
    return times[occurrence(stretch) >= spare_in[stretch]]
