"""The findings that blame a card, as the `stragglers` table. It is filled once the other tables are published."""

from collections import defaultdict
from typing import Any

import pyarrow as pa

from profetl import schema
from profetl.dataset.card_row import CardRow
from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection
from profetl.errors import ProfetlError


def stragglers_table(store: Store, scratch: str | None = None) -> pa.Table:
    """A verdict on every card of a capture that has several, or should have."""
    captures = defaultdict(list)
    for card in store.cards:
        if store.subject(card) == "job" and store.has_device(card):
            captures[card["capture"]].append(card)
    expected = {row["capture"]: row["cards_expected"] for row in store.read("captures").to_pylist()}
    rows = []
    for capture, cards in captures.items():
        if (size := max(expected.get(capture) or 0, len(cards))) > 1:
            verdicts = _verdicts(store, cards, size, scratch)
            rows += [{"card": card["card"], "rank": card["rank"]} | verdicts[card["card"]] for card in cards]
    return pa.Table.from_pylist(rows, schema.table("stragglers").arrow)


def _verdicts(store: Store, cards: list[CardRow], size: int, scratch: str | None) -> dict[int, dict[str, Any]]:
    reason = "it has no matched collective"
    verdicts: dict[int, dict[str, Any]] = defaultdict(lambda: {"verdict": f"not judged: {reason}"})
    if sum(bool(store.rows("collectives", card["card"])) for card in cards) > 1:
        # Only here, as a run that needs no SQL should not wait for DuckDB to load.
        from profetl.analysis.findings.blame import blame_cards

        try:
            verdicts |= blame_cards(store, Selection(captures=(cards[0]["capture"] or "",)), size, scratch)
        except ProfetlError as error:  # the tables are sound, and must still be published
            reason = str(error)
    return verdicts
