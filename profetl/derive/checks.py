"""Losses and wrong clocks that show in the tables, whichever form they were read from."""

import numpy as np
import pyarrow as pa

from profetl import schema
from profetl.columns.arrays import Ints, ints, nullable
from profetl.derive.launches import Launches
from profetl.derive.rows import NO_TIME, joined, matching, one_of, spans
from profetl.diagnostics import Code
from profetl.intake.cards import Card, Cards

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
LAUNCH_WITHOUT_TASK = Code(
    "derive.launch_without_task",
    "warning",
    "An operator was launched, but no task of it was recorded: the window closed first, or the device lost records.",
    "Free time is overstated by whatever did run; `steps.lost_launches` says where. Synchronise before stopping the "
    "profiler, or collect a shorter window.",
)
BEFORE_LAUNCH = Code(
    "derive.before_launch",
    "warning",
    "Device work starts before the call that launched it, so the host's and the device's clocks disagree.",
    "Times are kept as recorded. Durations hold; distrust delays between host and device up to the stated lead.",
)

# A counter that reads zero gives the time of booting. Real rows precede the profiler's start by milliseconds.
_LONG_BEFORE_NS = 60 * 10**9
_DEVICE_TABLES = ("tasks", "kernels", "comm_tasks", "collectives")


def earliest_plausible(cards: Cards) -> int:
    """No real row starts before this time."""
    if cards.facts.get("clock") == "simulated":
        return NO_TIME + 1
    began = cards.facts.get("session_start_ns") or cards.host.facts.get("session_start_ns")
    host = joined(spans(cards.host, table) for table in ("api_calls", "framework_ops"))
    ends = host.end[host.end > 0]
    work = joined(spans(card, table) for card in cards.devices for table in ("tasks", "collectives"))
    starts = work.start[work.start > 0]
    if not len(ends) and not len(starts):
        return NO_TIME + 1
    # Bounding it by the bulk of the rows keeps a wrong or different clock from condemning them all.
    bulk = min(int(np.partition(times, len(times) // 2)[len(times) // 2]) for times in (ends, starts) if len(times))
    reference = began or (int(ends.min()) if len(ends) else bulk // 2)
    return max(min(reference, bulk) - _LONG_BEFORE_NS, 1 if bulk > _LONG_BEFORE_NS else 0)


def forget_zero_stamps(cards: Cards, card: Card, earliest: int) -> bool:
    """Null the times that cannot be true. Returns whether there were any."""
    count = 0
    for table in filter(card.rows, _DEVICE_TABLES):
        rows = spans(card, table)
        early = rows.timed & (rows.start < earliest)
        if early.any():
            duration = ints(card.read(table, ["dur_ns"])["dur_ns"], NO_TIME)
            duration = np.where(early & (rows.end >= earliest), NO_TIME, duration)
            start = pa.array(rows.start, mask=early | ~rows.timed)
            card.replace(table, start_ns=start, dur_ns=nullable(duration, NO_TIME))
            count += int(early.sum()) if table in ("tasks", "collectives") else 0
    cards.report(STAMPED_AT_ZERO("device work is stamped at time zero; its start is left null", count=count))
    return count > 0


def keep_origin(cards: Cards, earliest: int) -> None:
    """Start the host's card at its first plausible row."""
    starts, count = [], 0
    for table in filter(cards.host.rows, schema.timed_tables().values()):
        start = ints(cards.host.read(table, ["start_ns"])["start_ns"], NO_TIME)
        count += int(((start != NO_TIME) & (start < earliest)).sum())
        if len(plausible := start[start >= earliest]):
            starts.append(int(plausible.min()))
    if count and starts:
        cards.host.facts["start_ns"] = min(starts)
        cards.report(EARLY_HOST_ROW("rows start long before the profiler; the timeline begins after them", count=count))


def lost_launches(cards: Cards, launches: Launches) -> Ints:
    """The times of the operator launches that lead to no device work."""
    calls, host = launches.calls, cards.host
    if not len(calls.source):
        return np.empty(0, np.int64)  # the input has no links, or no device data, and its reader has said so
    lost = matching(host, "api_calls", "name", one_of("launch"))
    lost[calls.source[calls.source >= 0]] = False
    if lost.any():
        lost &= matching(host, "api_calls", "level", one_of("node"))
    cards.report(LAUNCH_WITHOUT_TASK("launches have no device task", count=int(lost.sum())))
    return calls.sources.start[lost]


def report_early_starts(cards: Cards, card: Card, launches: Launches) -> None:
    work = joined(spans(card, table) for table in ("kernels", "collectives"))
    work = work.where(work.timed)
    launched = launches.calls.time_of(work.id)
    early = launched > work.start
    if early.any():
        lead = int((launched[early] - work.start[early]).max())
        cards.report(BEFORE_LAUNCH(f"kernels start up to {lead:,} ns before their launch", count=int(early.sum())))
