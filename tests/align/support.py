"""Running the stage across cards on generated tables."""

import pyarrow as pa

from profetl import readers, schema
from profetl.align import align
from profetl.dataset.process_tables import card_id
from profetl.dataset.read_result import SUMMARISED
from profetl.diagnostics import Diagnostics
from tests.support.clusters import stragglers_of

T0 = 1_760_000_000_000_000_001
SECOND = 10**9
SUBJECTS = {reader.name: reader.subject for reader in readers.installed()}


class Aligned:
    def __init__(self, *parts, method="auto", offsets=None):
        diagnostics = Diagnostics()
        self.recorded = tables = {name: pa.concat_tables(part[name] for part in parts) for name in SUMMARISED}
        self.tables = align(tables, method, offsets or {}, diagnostics, subjects=SUBJECTS)
        self.findings = list(diagnostics)
        self.cards = self.rows("cards")

    def table(self, name):
        if name == "stragglers" and name not in self.tables:
            self.tables[name] = stragglers_of(self.recorded | self.tables)
        return self.tables[name]

    def rows(self, table):
        return self.table(table).to_pylist()

    def column(self, name, table="cards"):
        return self.table(table)[name].to_pylist()

    def found(self, code):
        return [finding for finding in self.findings if finding.code == code]

    @property
    def captures(self):
        """The names of each capture's cards, by capture."""
        return {
            name: [card["name"] for card in self.cards if card["capture"] == name]
            for name in self.column("capture", "captures")
        }

    @property
    def stragglers(self):
        return [(row["rank"], row["cause"]) for row in self.rows("stragglers") if row["is_straggler"]]


def card(name, rank, ops=(), *, start=T0, **facts):
    """The tables of one card. Each op is a name, a group, a start and an end, counted from `start`."""
    own = {"card": card_id(name), "rank": rank}
    row = own | {"name": name, "source": f"/data/{name}", "host_card": own["card"], "form": "db", "status": "ok"}
    if start is not None:
        row |= {"clock": "unix", "device": 0, "start_ns": start, "end_ns": start + max([SECOND, *(o[3] for o in ops)])}
    numbers, collectives = {}, []
    for op, group, began, ended in ops:
        numbers[group] = numbers.get(group, -1) + 1
        times = {"id": len(collectives), "start_ns": start + began, "dur_ns": ended - began, "seq": numbers[group]}
        collectives.append(own | times | {"op_type": f"hcom_{op}_", "comm_group": group})
    rows = {"cards": [row | facts], "collectives": collectives}
    return {table: pa.Table.from_pylist(rows.get(table, []), schema.table(table).arrow) for table in SUMMARISED}
