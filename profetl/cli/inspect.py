"""`profetl inspect`."""

import click

import profetl
from profetl.cli.options import log_options
from profetl.cli.terminal import print_json, print_table, printable


@click.command()
@click.argument("inputs", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array of the cards.")
@log_options
def inspect(inputs: tuple[str, ...], as_json: bool) -> None:
    """List the cards in the inputs, their forms, and what each lacks.

    INPUTS are as for `convert`. No bulk data is read, but archives are unpacked.
    """
    cards = profetl.inspect(inputs)
    if as_json:
        print_json(cards)
        return
    rows = [
        (c["name"], c["rank"], c["device"], ",".join(c["forms"]), f"{c['bytes'] / 1e6:,.1f}", ", ".join(c["lacks"]))
        for c in cards
    ]
    print_table(("card", "rank", "device", "forms", "MB", "lacks"), rows, right=("rank", "device", "MB"))
    for card in cards:
        for problem in card["problems"]:
            click.echo(printable(f"{card['name']}: {problem}"))
