"""Which part of a dataset a link opens. A browser holds neither a large cluster nor a long capture."""

from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple

from profetl.analysis.blocks import Moment
from profetl.analysis.units import runs, span
from profetl.dataset.card_row import CardRow
from profetl.dataset.reader import Store
from profetl.dataset.selection import EARLIEST, LATEST, Selection, Window

_MOST_CARDS = 16
_MOST_ROWS = 1_000_000  # which Perfetto opens in some seconds
_LEAST_MARGIN_NS = 100_000


class Cut(NamedTuple):
    selection: Selection
    zoom: Window | None  # what is on the screen first, where that is not all of it

    def as_query(self) -> dict[str, Any]:
        """The selection as the command line spells it, so that the page can show it and the user change it."""
        chosen = self.selection
        return {
            "capture": "".join(chosen.captures),
            "ranks": _ranges(chosen.ranks),
            "steps": _ranges(chosen.steps),
            "time": ":".join("" if ns is None else f"{Decimal(ns).scaleb(-6):f}ms" for ns in chosen.time_ns or ()),
            "zoom": list(self.zoom or ()),
        }


def cut(store: Store, selection: Selection, moment: Moment) -> Cut:
    """The moment's cards and step, within a selection of one capture."""
    selected = selection.cards(store)
    cards = [card for card in selected if card["card"] in moment.cards] or selected
    cards = cards[:_MOST_CARDS]
    ranks = [card["rank"] for card in cards if card["rank"] is not None]
    if ranks and len(cards) < len(selected):
        selection = replace(selection, ranks=runs(ranks))
    zoom = _with_margins(moment)
    if moment.step is not None:
        selection = replace(selection, steps=((moment.step, moment.step),))
    elif not selection.time_ns and (zoom or not selection.steps):
        selection = replace(selection, time_ns=_time_that_fits(store, cards, zoom))
    return Cut(selection, zoom and _clipped(zoom, store, selection, cards))


def _time_that_fits(store: Store, cards: list[CardRow], zoom: Window | None) -> tuple[int, int] | None:
    """Around the zoom, or from the start. None if all of the time fits."""
    rows = sum(store.card_rows(card["card"]) for card in cards)
    if rows <= _MOST_ROWS:
        return None
    origin = store.capture_starts.get(cards[0]["capture"] or "") or 0
    length = (max(card["end_ns"] or origin for card in cards) - origin) * _MOST_ROWS // rows
    start = max((zoom.start_ns + zoom.end_ns - length) // 2 - origin, 0) if zoom else 0
    return start, start + max(length, 1)


def _ranges(ranges: tuple[tuple[int, int], ...]) -> str:
    return ",".join(span(first, last) for first, last in ranges)


def _with_margins(moment: Moment) -> Window | None:
    if moment.start_ns is None or moment.end_ns is None:
        return None
    margin = max((moment.end_ns - moment.start_ns) // 2, _LEAST_MARGIN_NS)
    return Window(moment.start_ns - margin, moment.end_ns + margin)


def _clipped(zoom: Window, store: Store, selection: Selection, cards: list[CardRow]) -> Window | None:
    """Perfetto ignores a zoom that reaches outside the trace."""
    windows = [
        Window(max(window.start_ns, card["start_ns"] or EARLIEST), min(window.end_ns, card["end_ns"] or LATEST))
        for card in cards
        for window in selection.windows(store, card)
    ]
    if not windows:
        return None
    start_ns, end_ns = min(window.start_ns for window in windows), max(window.end_ns for window in windows)
    return Window(max(zoom.start_ns, start_ns), min(zoom.end_ns, end_ns))
