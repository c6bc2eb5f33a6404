"""`profetl summary`."""

from typing import Any

import click

import profetl
from profetl.cli.options import selection_options
from profetl.cli.terminal import print_json, printable


@click.command()
@click.argument("dataset", metavar="OUT")
@selection_options
@click.option("--find", metavar="NAME", help="Instead, list the ops, calls and ranges whose names contain this.")
@click.option("--top", type=click.IntRange(1, 10**9), metavar="N", help="Rows in a ranking.  [default: 8; --find: 30]")
@click.option("--json", "as_json", is_flag=True, help="Print the exact figures as JSON.")
def summary(dataset: str, as_json: bool, **arguments: Any) -> None:
    """Say what bounds the run, and where its time went.

    OUT is a folder or URL that `convert` or `run` wrote.
    """
    from profetl.analysis.summary import brief
    from profetl.cli.sections import print_sections

    facts = profetl.open(dataset).summary(**arguments)
    if as_json:
        print_json(facts)
        return
    for number, capture in enumerate(facts["captures"]):
        if len(facts["captures"]) > 1:
            if number:
                click.echo()
            click.secho(printable(f"=== Capture {capture['capture']} ==="), bold=True)
        print_sections(brief(capture))
