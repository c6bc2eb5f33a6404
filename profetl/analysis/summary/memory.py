"""How much device memory was in use at most, and over time."""

from profetl.analysis.blocks import Block, Column, Facts, Lines, Table, Text, Values
from profetl.analysis.scope import Scope
from profetl.analysis.summary.section import Section
from profetl.analysis.units import written

_CURVES = 4
_POINTS = 400

# The components overlap (`PTA+GE` holds `PTA`), so the largest counts. `APP` is the whole process.
_PEAKS = """
    SELECT card, max(allocated_bytes) FILTER (NOT is_process) AS allocated_bytes,
           max(reserved_bytes) FILTER (NOT is_process) AS reserved_bytes,
           max(greatest(allocated_bytes, reserved_bytes)) FILTER (is_process) AS process_bytes,
           first(component ORDER BY is_process, allocated_bytes DESC NULLS LAST, reserved_bytes DESC, component)
               AS component
    FROM (SELECT *, component IS NOT DISTINCT FROM 'APP' AS is_process FROM memory_peaks WHERE kind <> 'module')
    GROUP BY card"""
FIGURES = {"allocated_bytes": "allocated", "reserved_bytes": "reserved", "process_bytes": "held by the process"}


def measure(scope: Scope) -> Facts | None:
    if not scope.has("memory_samples") and not scope.has("allocations"):
        return None
    cards = scope.per_card(scope.rows(_PEAKS))
    return {"peak": max(cards, key=_height), "cards": cards} if cards else None


def show(facts: Facts) -> list[Block]:
    peak, low = facts["peak"], min(facts["cards"], key=_height)
    text = ", ".join(f"{written(peak[key], 'bytes')} {word}" for key, word in FIGURES.items() if peak[key] is not None)
    if len(facts["cards"]) > 1:
        text += f", on {peak['called']}"
    if _height(low) < 0.95 * _height(peak):
        text += f". The lowest peak is {written(_height(low), 'bytes')}, on {low['called']}"
    return [Text(f"{text}.")]


def detail(scope: Scope, facts: Facts) -> list[Block]:
    cards, peak = facts["cards"], facts["peak"]
    ordered = sorted(cards, key=_height, reverse=True)
    drawn = cards if len(cards) <= _CURVES else [*ordered[: _CURVES - 1], ordered[-1]]
    series = {name: points for card in drawn for name, points in _curves(scope, card, len(cards) > 1).items()}
    title = "Memory over time"
    if len(drawn) < len(cards):
        title += ": the cards with the highest peaks, and the lowest"
    blocks = show(facts)
    if series:
        blocks.append(Lines(title, series, "bytes", "time from the capture's start", "ns", stepped=True))
    if len(cards) > 1:
        columns = [Column("called", "card"), *(Column(key, word, "bytes") for key, word in FIGURES.items())]
        blocks.append(Table(columns, ordered, "Peaks"))
    alive = scope.rows(f"""
        SELECT coalesce(name, '(unnamed)') AS name, count(*) AS count, sum(bytes) AS bytes FROM peak_allocations
        WHERE card = {peak["card"]} GROUP BY 1 ORDER BY bytes DESC, name LIMIT {scope.top}""")
    columns = [Column("name", "allocated by"), Column("count", "count", "count"), Column("bytes", "size", "bytes")]
    return [
        *blocks,
        Table(columns, alive, f"Allocations of this window that were alive at the peak of {peak['called']}"),
    ]


def _height(card: Facts) -> int:
    return next((int(card[key]) for key in FIGURES if card[key] is not None), 0)


def _curves(scope: Scope, card: Facts, named: bool) -> dict[str, tuple[Values, Values]]:
    """The highest and the last value of each stretch of time, so that no peak is lost and none is drawn out."""
    samples = f"""SELECT ts_ns, allocated_bytes, reserved_bytes FROM memory_samples
                  WHERE card = {card["card"]} AND kind <> 'module' AND component IS NOT DISTINCT FROM ?"""
    if not scope.rows(f"{samples} LIMIT 1", card["component"]):
        samples = f"""SELECT allocated_ns, allocated_at_allocation_bytes, reserved_at_allocation_bytes FROM allocations
                      WHERE card = {card["card"]} AND component IS NOT DISTINCT FROM ?"""
    curves: dict[str, tuple[Values, Values]] = {}
    for word in ("allocated", "reserved"):
        points = scope.rows(
            f"""WITH samples (ts, allocated, reserved) AS ({samples}), stretches AS (
                    SELECT ts, {word} AS bytes, (ts - min(ts) OVER ()) // ((max(ts) OVER () - min(ts) OVER ())
                           // {_POINTS} + 1) AS stretch FROM samples WHERE ts NOTNULL AND {word} NOTNULL
                )
                SELECT DISTINCT point[1] - coalesce((SELECT min(start_ns) FROM captures), 0) AS ts, point[2] AS bytes
                FROM (SELECT unnest([list_reverse(max([bytes, ts])), max([ts, bytes])]) AS point
                      FROM stretches GROUP BY stretch)
                ORDER BY ALL""",
            card["component"],
        )
        if points:
            name = f"{card['called']} {word}" if named else word
            curves[name] = [point["ts"] for point in points], [point["bytes"] for point in points]
    return curves


SECTION = Section("memory", "Peak memory", measure, show, detail)
