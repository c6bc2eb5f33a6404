"""How well the cards' clocks agree."""

from collections import Counter
from typing import Final

from profetl.analysis.blocks import Bars, Block, Column, Facts, Points, Table, Text
from profetl.analysis.scope import Scope
from profetl.analysis.summary.cards import axis
from profetl.analysis.summary.section import Section
from profetl.analysis.units import counted, duration

_METHODS = {
    "collectives": "aligned by collectives",
    "weak_collectives": "aligned loosely, by sends or rooted collectives",
    "given": "moved by a given offset",
    "start": "aligned by the first event",
    "island": "aligned to others but not to the reference",
    "unlinked": "not aligned, for lack of a matched collective",
    "none": "left as recorded",
}
_KEYS: Final = ("card", "offset_ns", "align_method", "align_error_ns", "align_anchors", "drift_ppm")


def measure(scope: Scope) -> Facts | None:
    read = [card for card in scope.cards if card["status"] != "failed"]
    cards: list[Facts] = [{key: card[key] for key in _KEYS} for card in list(filter(scope.has_device, read)) or read]
    if not scope.is_timeline or not cards or (len(cards) == 1 and not cards[0]["offset_ns"]):
        return None
    return {
        "methods": dict(Counter(card["align_method"] or "none" for card in cards)),
        "largest_offset_ns": max((card["offset_ns"] or 0 for card in cards), key=abs),
        "largest_error_ns": max({card["align_error_ns"] for card in cards} - {None}, default=None),
        "cards": scope.per_card(cards),
    }


def show(facts: Facts) -> list[Block]:
    methods = facts["methods"]
    parts = [f"{counted(n, 'card')} {_METHODS.get(way, way)}" for way, n in methods.items() if way != "reference"]
    reference = next((card["called"] for card in facts["cards"] if card["align_method"] == "reference"), None)
    text = "; ".join(parts) + (f", against {reference}." if reference else ".")
    if facts["largest_offset_ns"]:
        error = facts["largest_error_ns"]
        text += f" Offsets reach {duration(abs(facts['largest_offset_ns']))}"
        text += "." if error is None else f", with an error of at most {duration(error)}."
    return [Text(text, "warning" if methods.keys() & {"island", "unlinked"} else "plain")]


def detail(scope: Scope, facts: Facts) -> list[Block]:
    cards = facts["cards"]
    if not any(card["offset_ns"] for card in cards):
        return show(facts)
    noun, labels = axis(cards)
    offsets, errors = ([card[key] for card in cards] for key in ("offset_ns", "align_error_ns"))
    columns = [Column("called", "card"), Column("align_method", "method"), Column("offset_ns", "offset", "ns", True)]
    columns += [Column("align_error_ns", "error at most", "ns"), Column("align_anchors", "anchors", "count")]
    blocks = [*show(facts), Points("Offsets, with their errors", labels, offsets, errors, "ns", noun)]
    if any(errors):  # they are mostly too small to be seen beside the offsets
        blocks.append(Bars("The errors alone", labels, {"at most": errors}, "ns", noun))
    return [*blocks, Table([*columns, Column("drift_ppm", "drift (ppm)", "number")], cards, "Offsets")]


SECTION = Section("alignment", "Alignment", measure, show, detail)
