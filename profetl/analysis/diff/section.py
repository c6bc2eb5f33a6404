"""One topic of a diff."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import NamedTuple

from profetl.analysis.blocks import Block, Column, Facts
from profetl.analysis.diff.basis import Side
from profetl.analysis.units import Unit, ratio


class Gate(NamedTuple):
    """A time that `--fail-above` keeps from growing."""

    name: str
    before_ns: int
    after_ns: int
    noise_ns: int | None = None  # a change that the scatter of the steps explains


@dataclass(frozen=True)
class Section:
    key: str  # of its facts in `diff --json`
    title: str
    compare: Callable[[Side, Side], Facts | None]  # None where nothing differs
    show: Callable[[Facts], list[Block]]
    gates: Callable[[Side, Side], list[Gate]] = lambda before, after: []


def change(before: float, after: float, suffix: str = "_ns") -> Facts:
    """One figure on both sides. `suffix` is the unit that ends the keys."""
    figures = {"before": before, "after": after, "change": after - before}
    return {key + suffix: value for key, value in figures.items()} | {"change_ratio": ratio(after - before, before)}


def change_columns(unit: Unit = "ns", suffix: str = "_ns") -> list[Column]:
    return [
        *(Column(word + suffix, word, unit, signed=word == "change") for word in ("before", "after", "change")),
        Column("change_ratio", "", "fraction", signed=True),
    ]


def status_of(key: object, before: Container[object], after: Container[object]) -> str:
    if key not in before:
        return "appeared"
    return "changed" if key in after else "vanished"
