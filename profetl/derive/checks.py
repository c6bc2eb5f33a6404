"""Wrong stamps and counters that show in the tables, whichever form they were read from."""

import numpy as np
import pyarrow as pa

from profetl import limits, schema
from profetl.columns.arrays import NO_TIME, nullable
from profetl.columns.joins import gather, lookup
from profetl.dataset.card_columns import integers, pieces, spans, timed_pieces
from profetl.dataset.process_tables import CardTables, ProcessTables
from profetl.diagnostics import Code

STAMPED_AT_ZERO = Code(
    "derive.stamped_at_zero",
    "warning",
    "Device work is stamped at time zero, or long before the profiler started, so its real time was never recorded.",
    "The rows are kept with a null start, and overlap and step figures are computed without them.",
)
EARLY_HOST_ROW = Code(
    "derive.early_host_row",
    "info",
    "A host row starts long before the profiler did, as a call does that was under way when collection began.",
    "The row is kept as recorded, and does not set the card's start. Leave it out of sums of host time.",
)
COUNTERS_OVERRUN = Code(
    "derive.counters_overrun",
    "warning",
    "A kernel's cycle count gives a time on the core that is several times its duration, so its ratios are wrong.",
    "The values are kept as recorded. The report's pipe utilisation leaves these kernels out; do so in your queries.",
)

# A counter that reads zero gives the time of booting. Real rows precede the profiler's start by milliseconds.
_LONG_BEFORE_NS = 60 * 10**9
_DEVICE_TABLES = ("tasks", "kernels", "comm_tasks", "collectives")


def earliest_plausible(cards: ProcessTables) -> int | None:
    """The time before which a stamp cannot be true. None if no row is stamped that early."""
    if cards.info.clock == "simulated":
        return None
    host = [(cards.host, table) for table in ("api_calls", "framework_ops")]
    work = [(card, table) for card in cards.devices for table in ("tasks", "collectives")]
    # The limit never passes the typical row, so a session start on another clock cannot make all rows implausible.
    typical = min(filter(None, (_typical_start(host), _typical_start(work))), default=0)
    if not typical:
        return None
    began = cards.info.session_start_ns or cards.host.info.session_start_ns
    if not began:  # the first host row to end was recorded while the profiler ran
        ends = (start + dur for card, table in host for start, dur in timed_pieces(card, table))
        began = min((int(end[end > 0].min(initial=typical)) for end in ends), default=typical // 2)
    clock_starts_near_zero = typical <= _LONG_BEFORE_NS  # then a stamp of 0 can be true
    earliest = max(min(began, typical) - _LONG_BEFORE_NS, 0 if clock_starts_near_zero else 1)
    tables = [(card, table) for card in cards.devices for table in card.spools if card.has(table, "start_ns")]
    starts = (start for card, table in tables for start in pieces(card, table, "start_ns", earliest))
    return earliest if any(start.min() < earliest for start in starts) else None


def _typical_start(tables: list[tuple[CardTables, str]]) -> int:
    """The median of about a thousand rows that start after zero, or 0."""
    stride = sum(card.rows(table) for card, table in tables) // 1000 + 1
    samples, seen = [np.empty(0, np.int64)], 0
    for card, table in tables:
        for start in pieces(card, table, "start_ns"):
            samples.append(start[-seen % stride :: stride].copy())  # the stride carries on from batch to batch
            seen += len(start)
    sample = np.sort(np.concatenate(samples))
    sample = sample[sample > 0]
    return int(sample[len(sample) // 2]) if len(sample) else 0


def forget_zero_stamps(cards: ProcessTables, card: CardTables, earliest: int) -> bool:
    """Null the times that cannot be true. Returns whether there were any."""
    count = 0
    for table in filter(card.rows, _DEVICE_TABLES):
        rows = spans(card, table)
        early = rows.timed & (rows.start < earliest)
        if early.any():
            duration = integers(card, table, "dur_ns", missing=NO_TIME)
            # With a true end, the duration was measured from the false start, and is false too.
            duration = np.where(early & (rows.end >= earliest), NO_TIME, duration)
            start = pa.array(rows.start, mask=early | ~rows.timed)
            card.replace(table, start_ns=start, dur_ns=nullable(duration, NO_TIME))
            if table in ("tasks", "collectives"):  # the other two tables repeat rows of `tasks`
                count += int(early.sum())
    cards.report(STAMPED_AT_ZERO("device work is stamped at time zero; its start is left null", count=count))
    return count > 0


def keep_origin(cards: ProcessTables, earliest: int) -> None:
    """Start the host's card at its first plausible row."""
    starts, count = [], 0
    for table in filter(cards.host.rows, schema.timed_tables().values()):
        for start in pieces(cards.host, table, "start_ns", NO_TIME):
            count += int(((start != NO_TIME) & (start < earliest)).sum())
            if len(plausible := start[start >= earliest]):
                starts.append(int(plausible.min()))
    if count and starts:
        cards.host.info.start_ns = min(starts)
        cards.report(EARLY_HOST_ROW("rows start long before the profiler; the timeline begins after them", count=count))


def report_overrun_counters(cards: ProcessTables, card: CardTables) -> None:
    if not card.rows("kernel_metrics"):
        return
    on_core = np.maximum(*(integers(card, "kernel_metrics", f"{core}_total_time_ns") for core in ("aic", "aiv")))
    kernel = lookup(integers(card, "kernel_metrics", "id"), integers(card, "kernels", "id"))
    duration = gather(integers(card, "kernels", "dur_ns"), kernel)
    count = np.count_nonzero((duration >= 0) & (on_core / limits.CORE_TIME_FACTOR > duration))
    cards.report(COUNTERS_OVERRUN("kernels count far more cycles than their durations allow", count=int(count)))
