"""`profetl query`."""

import sys

import click

import profetl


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
    from profetl.dataset.sql import Session
    from profetl.formats.encoding import decode

    text = decode(sys.stdin.buffer.read()) if sql == "-" else sql
    with Session(store_of(profetl.open(dataset))) as session, session.ask(text) as result:
        PRINTERS[form](result)
