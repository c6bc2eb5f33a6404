"""`profetl export`."""

from typing import Any

import click

import profetl
from profetl.cli.convert import print_insight_hint
from profetl.cli.options import OutputsOption, log_options, scratch_option, selection_options, workers_option
from profetl.cli.terminal import printable


@click.command()
@click.argument("dataset", metavar="OUT")
@click.option("--to", required=True, metavar="LIST", cls=OutputsOption)
@click.option(
    "-o", "--output", "destination", required=True, metavar="DEST", help="A folder, or a name for a lone file."
)
@selection_options
@click.option("--layers", metavar="LIST", default="", help="Only these timeline layers, with commas.")
@click.option("--max-size", metavar="SIZE", help="Split a trace into parts of at most this size: 500MB.")
@click.option("--gzip", is_flag=True, help="Compress traces.")
@click.option("--link-collectives", is_flag=True, help="Draw flows between the members of each collective.")
@workers_option
@scratch_option
@log_options
def export(**arguments: Any) -> None:
    """Write other outputs from a dataset, or from a part of it.

    OUT is a folder or URL that `convert` or `run` wrote.
    """
    written = profetl.export(**arguments)
    for path in written:
        click.echo(printable(f"wrote {path}"))
    print_insight_hint(written)
