"""`profetl query`."""

import sys
from contextlib import ExitStack
from itertools import chain, takewhile
from typing import TYPE_CHECKING

import click

import profetl
from profetl.cli.pipes import is_being_read

if TYPE_CHECKING:
    import pyarrow as pa

    from profetl.dataset.reader import Store


@click.command()
@click.argument("dataset", metavar="OUT")
@click.argument("sql", metavar="SQL")
@click.option("--format", "form", type=click.Choice(["table", "csv", "json"]), default="table", show_default=True)
def query(dataset: str, sql: str, form: str) -> None:
    """Run one DuckDB query over a dataset's tables and views. It cannot change them.

    OUT is a folder or URL that `convert` or `run` wrote. SQL may be `-`, for standard input. `profetl schema` lists
    what there is.
    """
    from profetl.api.dataset import store_of
    from profetl.cli.results import PRINTERS
    from profetl.formats.encoding import decode

    text = decode(sys.stdin.buffer.read()) if sql == "-" else sql
    session, result = store_of(profetl.open(dataset)).answer(lambda store: _begin(store, text))
    with session:
        PRINTERS[form](result)


def _begin(store: "Store", sql: str) -> tuple[ExitStack, "pa.RecordBatchReader"]:
    """Fetch the result, or the start of a very large one, before any is printed: until then, it can be asked again."""
    import pyarrow as pa

    from profetl import resources
    from profetl.dataset.sql import UserSession

    with ExitStack() as stack:
        result = stack.enter_context(stack.enter_context(UserSession(store)).ask(sql))
        held, room = [], resources.current().spool_bytes
        for batch in result:
            held.append(batch)
            if (room := room - batch.nbytes) < 0:
                break
        batches = takewhile(lambda _: is_being_read(), chain(held, result if room < 0 else ()))
        return stack.pop_all(), pa.RecordBatchReader.from_batches(result.schema, batches)
