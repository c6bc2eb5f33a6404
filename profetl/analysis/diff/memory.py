"""The change in the highest memory peak of any card."""

from profetl.analysis.blocks import Block, Column, Facts, Table
from profetl.analysis.diff.section import Section, change, change_columns
from profetl.analysis.scope import Scope
from profetl.analysis.summary.memory import FIGURES, measure


def compare(old: Scope, new: Scope) -> Facts | None:
    before, after = _peaks(old), _peaks(new)
    return {
        key.removesuffix("_bytes"): change(before[key], after[key], "_bytes")
        for key in before
        if after.get(key, before[key]) != before[key]
    } or None


def _peaks(scope: Scope) -> dict[str, int]:
    cards = (measure(scope) or {}).get("cards", [])
    return {key: max(peaks) for key in FIGURES if (peaks := {card[key] for card in cards} - {None})}


def show(facts: Facts) -> list[Block]:
    rows = [row | {"name": FIGURES[f"{key}_bytes"]} for key, row in facts.items()]
    return [Table([Column("name", "peak"), *change_columns("bytes", "_bytes")], rows)]


SECTION = Section("memory", "Memory", compare, show)
