"""Where the device's time went: computing, exposed communication and free, by step and by card."""

from collections.abc import Sequence

from profetl.analysis.blocks import Bars, Block, Column, Facts, Table, Text
from profetl.analysis.scope import Scope
from profetl.analysis.summary.cards import axis
from profetl.analysis.summary.section import Section
from profetl.analysis.units import counted, duration, listed, spans
from profetl.dataset.card_row import CardRow

_PARTS = {"computing_ns": "computing", "exposed_communication_ns": "exposed communication", "free_ns": "free"}
_MEANS = ", ".join(f"round(sum({key}) / count(*))::BIGINT AS {key}" for key in ("device_ns", *_PARTS))

_FIGURES = [Column("device_ns", "device time", "ns"), *(Column(key, title, "ns") for key, title in _PARTS.items())]
_LEAST_UNCOUNTED_SHARE = 0.05  # of the device time; less is not worth a line

# A step's figures start at its first op, and end at the next step's unless the device marks its steps itself.
_UNCOUNTED = """
    SELECT round(avg(lead_in_ns))::BIGINT AS lead_in_ns, round(avg(between_ns))::BIGINT AS between_steps_ns FROM (
        SELECT first(preparing_ns ORDER BY step) AS lead_in_ns, sum(gap_ns) AS between_ns
        FROM (
            SELECT card, step, preparing_ns, CASE WHEN lead(step) OVER later = step + 1
                THEN lead(device_start_ns) OVER later - device_start_ns - device_ns END AS gap_ns
            FROM {periods} JOIN (
                SELECT card, step, min(device_start_ns) AS device_start_ns, min(preparing_ns) AS preparing_ns
                FROM steps GROUP BY ALL
            ) USING (card, step)
            WINDOW later AS (PARTITION BY card ORDER BY step)
        ) GROUP BY card
    )"""
_STEPS_ON_SCREEN = 5
_EXTREMES = 6


def measure(scope: Scope) -> Facts | None:
    periods = f"{scope.periods} WHERE is_counted"
    if not (cards := scope.per_card(scope.rows(f"SELECT card, {_MEANS} FROM {periods} GROUP BY card"))):
        return None
    steps = f"SELECT step, count(*) AS cards, {_MEANS} FROM {periods} AND step NOTNULL GROUP BY 1 ORDER BY 1"
    left_out = scope.rows(f"SELECT DISTINCT step FROM {scope.periods} WHERE NOT is_counted ORDER BY step")
    return {
        "per": _period(scope),
        "mean": scope.row(f"SELECT {_MEANS} FROM {periods}"),
        "steps": scope.rows(steps),
        "cards": cards,
        "steps_left_out": [row["step"] for row in left_out],
        "cards_left_out": _left_out(scope, {card["card"] for card in cards}),
        "uncounted": _uncounted(scope),
    }


def _uncounted(scope: Scope) -> Facts:
    """The time from the first step's start to the last one's end that is in no step's figures, on the mean card."""
    found = scope.row(_UNCOUNTED.format(periods=scope.periods))
    if scope.narrows_time:  # the wait for a later step's first op counts for the step before it
        found["lead_in_ns"] = None
    return found


def _left_out(scope: Scope, included: set[int]) -> list[Facts]:
    """The cards that are in no figure here, and why. Failed ones are named with what is missing."""
    others = [card for card in scope.cards if card["card"] not in included and card["status"] != "failed"]
    steps = scope.session.store.read("steps", ["card", "step", "computing_ns"]).to_pylist() if others else []
    timed = {row["card"] for row in steps if row["computing_ns"] is not None}
    numbered = {row["card"] for row in steps if row["step"] is not None}

    def reason(card: CardRow) -> str:
        if card["card"] not in timed:
            return "no timed work" if scope.has_device(card) else "no device"
        return "no steps" if scope.has_steps and card["card"] not in numbered else "nothing in the selection"

    return [scope.identity(card["card"]) | {"reason": reason(card)} for card in others]


def _period(scope: Scope) -> str:
    if scope.has_steps:
        return "step"
    return "selection" if scope.selection.time_ns else "window"


def show(facts: Facts) -> list[Block]:
    steps = facts["steps"]
    if len(steps) > _STEPS_ON_SCREEN:
        ordered = sorted(steps, key=lambda row: row["device_ns"])
        picked = {"fastest": ordered[0], "median": ordered[len(ordered) // 2], "slowest": ordered[-1]}
        steps = [row | {"step": f"{row['step']} ({word})"} for word, row in picked.items()]
    if len(steps) != 1:
        steps = [*steps, facts["mean"] | {"step": f"mean of {len(facts['steps']):,}" if steps else facts["per"]}]
    table = Table([Column("step", "step" if facts["steps"] else ""), *_FIGURES], steps)
    return [_by_card(facts), table, *_notes(facts)]


def _by_card(facts: Facts) -> Bars:
    cards = facts["cards"]
    title, labels = axis(cards)
    return Bars(f"{_per(facts)}, by {title}", labels, _series(cards), "ns", title, horizontal=len(cards) < 3)


def _per(facts: Facts) -> str:
    return "Mean step" if facts["steps"] else f"The {facts['per']}"


def detail(scope: Scope, facts: Facts) -> list[Block]:
    cards, steps = facts["cards"], facts["steps"]
    blocks: list[Block] = [_by_card(facts)]
    if len(cards) > 4 * _EXTREMES:
        cards = sorted(cards, key=lambda row: -row["computing_ns"])
        ends = [*cards[:_EXTREMES], *cards[-_EXTREMES:]]
        subject = f"The {_EXTREMES} cards that compute longest, and the {_EXTREMES} that compute least"
        blocks.append(Bars(subject, axis(ends)[1], _series(ends), "ns", axis(cards)[0]))
    if len(steps) > 1:
        numbers = [str(row["step"]) for row in steps]
        blocks.append(Bars("Each step, as a mean over the cards", numbers, _series(steps), "ns", "step"))
    return [*blocks, Table([Column("called", "card"), *_FIGURES], cards, _per(facts)), *_notes(facts)]


def _series(rows: Sequence[Facts]) -> dict[str, list[float | None]]:
    return {title: [row[key] for row in rows] for key, title in _PARTS.items()}


def _notes(facts: Facts) -> list[Block]:
    notes: list[Block] = []
    if len(cards := facts["cards"]) > 1:
        ordered = sorted(cards, key=lambda row: row["computing_ns"])
        least, most = (f"{duration(row['computing_ns'])} on {row['called']}" for row in (ordered[0], ordered[-1]))
        notes.append(Text(f"Mean of {counted(len(cards), 'card')}. Computing ranges from {least} to {most}.", "note"))
    least_ns = _LEAST_UNCOUNTED_SHARE * facts["mean"]["device_ns"] * len(facts["steps"])
    places = {"lead_in_ns": "from the first step's start to its first op", "between_steps_ns": "between steps"}
    uncounted = {place: facts["uncounted"][key] or 0 for key, place in places.items()}
    if parts := [f"{duration(ns)} {place}" for place, ns in uncounted.items() if ns > least_ns]:
        notes.append(Text(f"Not in these figures: {', and '.join(parts)}.", "note"))
    if left_out := facts["steps_left_out"]:
        notes.append(Text(f"Left out on the cards where it lost device tasks: step {spans(left_out)}.", "warning"))
    for reason in dict.fromkeys(card["reason"] for card in facts["cards_left_out"]):
        called = [card["called"] for card in facts["cards_left_out"] if card["reason"] == reason]
        notes.append(Text(f"Left out, having {reason}: {listed(called)}.", "warning"))
    return notes


SECTION = Section("time", "Time on the device", measure, show, detail)
