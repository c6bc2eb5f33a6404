"""How much device memory was in use at most, what that consisted of, and how it grew."""

from profetl.analysis.blocks import Bars, Block, Column, Facts, Lines, Table, Text, Values
from profetl.analysis.scope import Scope
from profetl.analysis.summary.section import Section
from profetl.analysis.units import percent, written

_CURVES = 4
_POINTS = 400
_NAMED_ON_SCREEN = 2
_NOTABLY_UNUSED = 0.2  # of what is reserved
_NOTABLE_GROWTH = 1 << 20  # over all steps

# The components overlap (`PTA+GE` holds `PTA`), so the largest counts. `APP` is the whole process.
_PEAKS = """
    SELECT card, max(allocated_bytes) FILTER (NOT is_process) AS allocated_bytes,
           max(reserved_bytes) FILTER (NOT is_process) AS reserved_bytes,
           max(greatest(allocated_bytes, reserved_bytes)) FILTER (is_process) AS process_bytes,
           first(component ORDER BY is_process, allocated_bytes DESC NULLS LAST, reserved_bytes DESC, component)
               AS component
    FROM (SELECT *, component IS NOT DISTINCT FROM 'APP' AS is_process FROM memory_peaks WHERE kind <> 'module')
    GROUP BY card"""
# A leak shows in most steps. What a first step sets up, such as an optimiser's state, does not.
_GROWTH = """
    SELECT card, component, min(step) AS first_step, max(step) AS last_step, sum(growth_bytes) AS total_bytes,
           quantile_disc(growth_bytes, 0.5) AS median_bytes
    FROM step_memory WHERE component IS DISTINCT FROM 'APP' GROUP BY ALL HAVING count(growth_bytes) > 0
    ORDER BY median_bytes DESC, total_bytes DESC, card, component LIMIT 1"""
FIGURES = {"allocated_bytes": "allocated", "reserved_bytes": "reserved", "process_bytes": "held by the process"}


def measure(scope: Scope) -> Facts | None:
    if not scope.has("memory_samples") and not scope.has("allocations"):
        return None
    if not (cards := scope.per_card(scope.rows(_PEAKS))):
        return None
    peak = max(cards, key=_height)
    growth = scope.per_card(scope.rows(_GROWTH)) if _has_several_steps(scope) else []
    return {"peak": peak, "cards": cards, "at_peak": _parts(scope, peak), "growth": next(iter(growth), None)}


def _has_several_steps(scope: Scope) -> bool:
    return scope.has("memory_samples") and scope.row("SELECT count(DISTINCT step) AS n FROM steps")["n"] > 1


def _parts(scope: Scope, peak: Facts) -> Facts | None:
    """`held_before_bytes` and `new_bytes` add up to the peak, and `largest` and `other_bytes` to the latter."""
    if not scope.has("allocations"):
        return None
    parts = scope.session.keep("at_peak", f"SELECT * FROM memory_at_peak WHERE card = {peak['card']}")
    if not (held := scope.row(f"SELECT peak_ns, peak_bytes, bytes FROM {parts} WHERE is_held_before")):
        return None
    largest = scope.rows(f"""SELECT name, bytes, allocated_ns, released_ns FROM {parts} WHERE NOT is_held_before
                             ORDER BY bytes DESC, allocated_ns, name LIMIT {scope.top}""")
    new = held["peak_bytes"] - held["bytes"]
    return {"peak_ns": held["peak_ns"], "held_before_bytes": held["bytes"], "new_bytes": new, "largest": largest} | {
        "other_bytes": new - sum(row["bytes"] for row in largest)
    }


def show(facts: Facts) -> list[Block]:
    peak, low = facts["peak"], min(facts["cards"], key=_height)
    text = ", ".join(f"{written(peak[key], 'bytes')} {word}" for key, word in FIGURES.items() if peak[key] is not None)
    if len(facts["cards"]) > 1:
        text += f", on {peak['called']}"
    if _height(low) < 0.95 * _height(peak):
        text += f". The lowest peak is {written(_height(low), 'bytes')}, on {low['called']}"
    blocks: list[Block] = [Text(" ".join([f"{text}.", *_unused(peak)])), *map(Text, _explained(facts["at_peak"]))]
    growth = facts["growth"]
    if growth and growth["median_bytes"] > 0 and growth["total_bytes"] >= _NOTABLE_GROWTH:
        card = f" on {growth['called']}" if len(facts["cards"]) > 1 else ""
        each, total = (written(growth[key], "bytes") for key in ("median_bytes", "total_bytes"))
        steps = f"from step {growth['first_step']} to {growth['last_step']}"
        blocks.append(Text(f"Allocated memory grows by {each} a step{card}: {total} {steps}.", "warning"))
    return blocks


def _explained(parts: Facts | None) -> list[str]:
    if not parts:
        return []
    held, new = (written(parts[key], "bytes") for key in ("held_before_bytes", "new_bytes"))
    if not parts["new_bytes"]:
        return ["All of it was held before the window."]
    named = [f"{written(row['bytes'], 'bytes')} {row['name'] or 'unnamed'}" for row in parts["largest"]]
    before = f"{held} was held before the window, and {new} is new" if parts["held_before_bytes"] else "All is new"
    return [f"{before}; largest: {', '.join(named[:_NAMED_ON_SCREEN])}."]


def _unused(peak: Facts) -> list[str]:
    allocated, reserved = peak["allocated_bytes"], peak["reserved_bytes"]
    if allocated is None or not reserved or (unused := 1 - allocated / reserved) < _NOTABLY_UNUSED:
        return []
    return [f"{percent(unused)} of the reserved memory is never needed."]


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
    if facts["at_peak"]:
        blocks.append(_parts_by_op(scope, peak))
    if growth := facts["growth"]:
        blocks.append(_by_step(scope, growth))
    return blocks


def _parts_by_op(scope: Scope, peak: Facts) -> Table:
    rows = scope.rows(f"""
        SELECT CASE WHEN is_held_before THEN '(held before the window)' WHEN place > {scope.top} THEN '(other ops)'
                    ELSE coalesce(name, '(unnamed)') END AS part,
               sum(count) AS count, max(largest) AS largest, sum(bytes) AS bytes, sum(bytes) / max(peak) AS share
        FROM (
            SELECT is_held_before, name, nullif(count(allocated_ns), 0) AS count, sum(bytes) AS bytes,
                   max(bytes) FILTER (NOT is_held_before) AS largest, nullif(max(peak_bytes), 0) AS peak,
                   row_number() OVER (ORDER BY sum(bytes) DESC, name) AS place
            FROM selection.at_peak GROUP BY is_held_before, name
        ) GROUP BY 1 ORDER BY bytes DESC, part""")
    columns = [Column("part", "allocated by"), Column("count", "count", "count"), Column("largest", "largest", "bytes")]
    columns += [Column("bytes", "size", "bytes"), Column("share", "share", "fraction")]
    return Table(columns, rows, f"What the peak of {peak['called']} consists of")


def _by_step(scope: Scope, growth: Facts) -> Bars:
    rows = scope.rows(
        f"""SELECT step, allocated_bytes, peak_bytes - allocated_bytes AS passing FROM step_memory
            WHERE card = {growth["card"]} AND component IS NOT DISTINCT FROM ? ORDER BY step""",
        growth["component"],
    )
    words = {"allocated_bytes": "allocated at its end", "passing": "more at its peak"}
    series = {word: [row[key] for row in rows] for key, word in words.items()}
    return Bars(f"Memory by step, on {growth['called']}", [str(row["step"]) for row in rows], series, "bytes", "step")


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
