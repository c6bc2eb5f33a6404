"""A selection as one SQL condition per table, on the row `t`: its card is selected, and its table's rule holds."""

from dataclasses import replace

from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection
from profetl.dataset.selection_rules import rule
from profetl.formats.sql import literal

# DuckDB checks a list against every row group, to skip some. For a long list, a join is quicker.
_SHORT_LIST = 64


class Conditions:
    def __init__(self, store: Store, selection: Selection, *, whole_collectives: bool = False) -> None:
        """With `whole_collectives`, a selected collective keeps even those of its tasks that lie outside `--time`."""
        self._selection, self._whole_collectives = selection, whole_collectives and selection.time_ns is not None
        self._cards = selection.cards(store) if selection != Selection() else []
        self._cards_in_all = len(store.manifest.cards)
        self._windows = [(card, window) for card in self._cards for window in selection.windows(store, card)]
        windows = [
            f"({card['card']}, {card['host_card'] or card['card']}, {start}, {end})"
            for card, (start, end) in self._windows
        ]
        # The selected time of each card, for queries that cut intervals to it.
        self.setup = (
            "CREATE SCHEMA selection;"
            " CREATE TABLE selection.windows (card BIGINT, host_card BIGINT, start_ns BIGINT, end_ns BIGINT);"
        ) + (f" INSERT INTO selection.windows VALUES {', '.join(windows)};" if windows else "")

    def of(self, table: str) -> str:
        if self._selection == Selection():
            return "true"
        if table == "captures":
            return f"t.capture IN ({', '.join(['NULL', *(literal(c['capture'] or '') for c in self._cards)])})"
        chosen = rule(table)
        if table == "comm_tasks" and self._whole_collectives:
            chosen = replace(chosen, follows=("collectives", "collective_id"))
        conditions = [self._on_card(table), *chosen.selects_sql(self._selection, self._windows)]
        # A flow is kept when both of its ends are, as they always are in a whole capture.
        if table == "flows" and replace(self._selection, captures=()) != Selection():
            source = f"(t.from_id IS NULL OR {_among_slices('t.card', 't.from_id')})"
            conditions += [source, _among_slices("t.to_card", "t.to_id")]
        return " AND ".join(conditions)

    def _on_card(self, table: str) -> str:
        cards = sorted({owner for card in self._cards for owner in (card["card"], *rule(table).owners(card))})
        if len(cards) == self._cards_in_all:
            return "true"
        listed = ", ".join(map(str, cards)) or "NULL"
        among = f"t.card IN ({listed if len(cards) <= _SHORT_LIST else f'SELECT unnest([{listed}])'})"
        return f"(t.card IS NULL OR {among})" if table == "diagnostics" else among


def _among_slices(card: str, row: str) -> str:
    return f"EXISTS (SELECT 1 FROM slices AS s WHERE s.card = {card} AND s.id = {row})"
