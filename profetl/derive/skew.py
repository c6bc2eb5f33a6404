"""How far the host's clock is ahead of a device's. No file says, but cause comes before effect on a true clock.

    host     launch at 141                  synchronisation, 160 to 250
    device   kernel 100 to 200

The kernel cannot have started before its launch, so the host is at least 41 ahead. The synchronisation cannot have
returned before the kernel ended, so it is at most 50 ahead. The view `clock_skews` does the same for older datasets.
"""

import numpy as np

from profetl.columns.arrays import NO_TIME, Ints
from profetl.dataset.card_columns import Spans, integers, joined, like, matching, spans, values_at
from profetl.dataset.process_tables import CardTables, ProcessTables
from profetl.derive.launches import Launches
from profetl.diagnostics import Code

BEFORE_LAUNCH = Code(
    "derive.before_launch",
    "warning",
    "Device work starts before the call that launched it, and no synchronisation confirms that a constant skew between "
    "the host's and the device's clocks is the reason.",
    "Times are kept as recorded. Durations hold; distrust delays between host and device up to the stated lead.",
)
CLOCK_SKEW = Code(
    "derive.clock_skew",
    "info",
    "The host's clock is ahead of the device's by a constant, which launches and synchronisations bound.",
    "Times are kept as recorded. `idle_gaps` and `launch_queue` allow for it; use `clock_skews` in your own queries.",
)

_WAITS_FOR_DEVICE = "(?i)synchronizedevice|devicesynchronize"
_WAITS_FOR_STREAM = "(?i)synchronizestream|streamsynchronize"


def bound_skew(cards: ProcessTables, card: CardTables, launches: Launches) -> None:
    """Set the card's `skew_min_ns` and `skew_max_ns`."""
    if not len(launches.calls.source_id):
        return
    work = joined(spans(card, table) for table in ("kernels", "collectives"))
    call_id, launched = launches.calls.source_and_time_of(work.id)
    is_known = work.timed & (launched != NO_TIME)
    if not is_known.any():
        return
    lead, work_end = (launched - work.start)[is_known], work.end[is_known]
    del work
    call_id, launched = call_id[is_known], launched[is_known]
    least = card.info.skew_min_ns = int(lead.max())
    most = card.info.skew_max_ns = _upper_bound(cards, card, work_end, call_id, launched)
    if least <= 0:
        return
    early = int((lead > 0).sum())
    if most is not None and least <= most:
        cards.report(CLOCK_SKEW(f"the host's clock is {least:,} to {most:,} ns ahead of the device's", count=early))
    else:
        cards.report(BEFORE_LAUNCH(f"kernels start up to {least:,} ns before their launch", count=early))


def _upper_bound(cards: ProcessTables, card: CardTables, work_end: Ints, call_id: Ints, launched: Ints) -> int | None:
    """The least time from the end of all work that was launched before a synchronisation to its return."""
    waits = _synchronisations(cards, card)
    if not len(waits.id):
        return None
    by_call = np.argsort(call_id, kind="stable")
    launch_end = launched.copy()
    launch_end[by_call] += values_at(cards.host, "api_calls", "dur_ns", call_id[by_call], 0)
    del by_call
    order = np.argsort(launch_end, kind="stable")
    finished = np.maximum.accumulate(work_end[order])
    before = np.searchsorted(launch_end[order], waits.start, "right")
    margins = (waits.end - finished[before - 1])[before > 0]
    return int(margins.min()) if len(margins) else None


def _synchronisations(cards: ProcessTables, card: CardTables) -> Spans:
    """No call names its device or stream, so it counts only where there is just one that it can have waited for."""
    streams = integers(card, "tasks", "stream")
    streams = streams[streams >= 0]
    has_one_stream = len(streams) > 0 and streams.min() == streams.max()
    pattern = f"{_WAITS_FOR_DEVICE}|{_WAITS_FOR_STREAM}" if has_one_stream else _WAITS_FOR_DEVICE
    waits = spans(cards.host, "api_calls", matching(cards.host, "api_calls", "name", like(pattern)))
    return waits.where(waits.timed & (waits.end > waits.start) & (len(cards.devices) == 1))
