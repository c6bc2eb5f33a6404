"""What reading one process leaves behind: its parts, and the small tables that the stage across cards needs."""

from collections.abc import Iterable, Sequence

import msgspec
import pyarrow as pa

from profetl import schema
from profetl.columns.spill import coalesce_batches
from profetl.dataset.inline import InlinePart
from profetl.dataset.manifest import DataFile
from profetl.dataset.packed_collectives import Block, PackedCollectives
from profetl.diagnostics import Diagnostic

# The stage across cards sees these, of every card at once.
SUMMARISED = ("cards", "collectives", "comm_groups", "comm_links", "comm_link_samples", "steps")

# And it writes these anew on every run. All other tables come from the parts.
ACROSS_CARDS = (
    "captures",
    "cards",
    "collective_arrivals",
    "comm_groups",
    "comm_link_samples",
    "comm_links",
    "diagnostics",
    "stragglers",
)


class StoredPart(msgspec.Struct, frozen=True):
    """One card's rows of one table, in recorded time: a whole Parquet file, within the one file of its process."""

    table: str
    file: DataFile  # its path is that of the process's file
    start: int


class ReadResult(msgspec.Struct):
    fingerprint: str  # of the inputs, the settings and profetl's source
    cards: list[int]
    tables: dict[str, bytes]  # the summarised ones but `collectives`, as Arrow record batches, in recorded time
    diagnostics: list[Diagnostic]
    parts: list[StoredPart]
    is_final: bool = True  # false after a failure that another try may not meet
    is_published: bool = False  # its rows are in the published files rather than in parts
    was_disturbed: bool = False  # by the machine, as by a read error, rather than by what the files hold
    input_files: int | None = None
    inline_parts: list[InlinePart] = []
    collectives: dict[int, list[Block]] = {}  # by card


def pack(batches: Iterable[pa.RecordBatch]) -> bytes:
    return b"".join(batch.serialize() for batch in coalesce_batches(batches))


def summarised(read_results: Sequence[ReadResult]) -> dict[str, pa.Table]:
    """What the stage across cards takes. `collectives` stay packed."""
    by_card = {card: blocks for result in read_results for card, blocks in result.collectives.items()}
    return {table: gather(read_results, table) for table in SUMMARISED} | {"collectives": PackedCollectives(by_card)}


def gather(read_results: Iterable[ReadResult], table: str) -> pa.Table:
    """One of the `tables` of all these processes."""
    arrow = schema.table(table).arrow
    batches = [
        pa.ipc.read_record_batch(message, arrow)
        for result in read_results
        if table in result.tables
        for message in pa.ipc.MessageReader.open_stream(result.tables[table])
    ]
    return pa.Table.from_batches(batches, arrow).combine_chunks()
