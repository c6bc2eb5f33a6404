"""A selection as one SQL condition per table, on the row `t`. A row that reaches into the selection is kept whole."""

from profetl import schema
from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection
from profetl.formats.sql import literal

# These hold a process's host rows, which a selected card brings along from its `host_card`.
_HOST_TABLES = ("api_calls", "framework_ops", "markers", "flows", "cards", "diagnostics")
# DuckDB checks a list against every row group, to skip some. For a long list, a join is quicker.
_SHORT_LIST = 64


class Conditions:
    def __init__(self, store: Store, selection: Selection) -> None:
        self._selection = selection
        self._cards = selection.cards(store) if selection != Selection() else []
        self._cards_in_all = len(store.manifest.cards)
        self._narrows_time = bool(selection.steps or selection.time_ns)
        windows = [
            f"({card['card']}, {card['host_card'] or card['card']}, {start}, {end})"
            for card in self._cards
            for start, end in selection.windows(store, card)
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
        conditions = [self._on_card(table), *(self._in_time(table) if self._narrows_time else ())]
        if table == "flows":
            source = f"(t.from_id IS NULL OR {_among_slices('t.card', 't.from_id')})"
            conditions += [source, _among_slices("t.to_card", "t.to_id")]
        return " AND ".join(conditions)

    def _on_card(self, table: str) -> str:
        keys = ("card", "host_card") if table in _HOST_TABLES else ("card",)
        cards = sorted({card[key] for card in self._cards for key in keys} - {None})
        if len(cards) == self._cards_in_all:
            return "true"
        listed = ", ".join(map(str, cards)) or "NULL"
        among = f"t.card IN ({listed if len(cards) <= _SHORT_LIST else f'SELECT unnest([{listed}])'})"
        return f"(t.card IS NULL OR {among})" if table == "diagnostics" else among

    def _in_time(self, table: str) -> list[str]:
        columns = schema.table(table).arrow.names
        if table == "reported_statistics":  # they cover the whole window, and cannot be cut
            return ["false"]
        if table == "kernel_metrics":
            return ["EXISTS (SELECT 1 FROM kernels AS k WHERE k.card = t.card AND k.id = t.id)"]
        if "collective_id" in columns and "start_ns" not in columns:
            return ["EXISTS (SELECT 1 FROM collectives AS c WHERE c.card = t.card AND c.id = t.collective_id)"]
        conditions = []
        if "step" in columns and self._selection.steps:
            ranges = " OR ".join(f"t.step BETWEEN {first} AND {last}" for first, last in self._selection.steps)
            conditions.append(f"({ranges})")
            if not self._selection.time_ns:
                return conditions
        if table == "allocations":
            span = "coalesce(t.allocated_ns, w.start_ns)", "coalesce(t.released_ns, w.end_ns)"
        elif "ts_ns" in columns:
            span = "t.ts_ns", "t.ts_ns + 1"
        elif "dur_ns" in columns:
            span = "t.start_ns", "t.start_ns + greatest(t.dur_ns, 1)"
        else:
            return conditions
        owners = {"api_calls": ["host_card"], "framework_ops": ["host_card"], "markers": ["card", "host_card"]}
        overlaps = f"{span[0]} < w.end_ns AND {span[1]} > w.start_ns"
        tests = (
            f"EXISTS (SELECT 1 FROM selection.windows AS w WHERE w.{owner} = t.card AND {overlaps})"
            for owner in owners.get(table, ["card"])
        )
        return [*conditions, f"({' OR '.join(tests)})"]


def _among_slices(card: str, row: str) -> str:
    return f"EXISTS (SELECT 1 FROM slices AS s WHERE s.card = {card} AND s.id = {row})"
