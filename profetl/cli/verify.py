"""`profetl verify`."""

from typing import Any

import click

import profetl
from profetl.cli.options import log_options, scratch_option, workers_option
from profetl.cli.terminal import fail, print_json, print_table, printable


@click.command()
@click.argument("inputs", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array of the comparisons.")
@workers_option
@scratch_option
@log_options
def verify(inputs: tuple[str, ...], as_json: bool, workers: int | None, scratch: str | None) -> None:
    """Compare the raw data with the vendor's export beside it.

    INPUTS are as for `convert`. Run this before you trust profetl with a new toolkit or chip. It exits with 1 if a
    table differs, or if there is nothing to compare.
    """
    results = profetl.verify(inputs, workers=workers, scratch=scratch)
    if as_json:
        print_json(results)
    else:
        _print(results)
    if count := sum(result["result"] == "differs" for result in results):
        fail(f"the raw data and the export differ in {count} {'table' if count == 1 else 'tables'}.", 1)
    if not any(result["result"] == "same" for result in results):
        fail("there is nothing to compare. Run `msprof --export=on --output=DIR` on the PROF_* folder first.", 1)


def _print(results: list[dict[str, Any]]) -> None:
    for card in dict.fromkeys(result["card"] for result in results):
        of_card = [result for result in results if result["card"] == card]
        click.secho(printable(card), bold=True)
        header = ("export", "table", "raw_rows", "export_rows", "compared_rows", "shift_ns", "result")
        if rows := [[result[key] for key in header] for result in of_card if result["table"]]:
            print_table(header, rows, right=header[2:6])
        for kind, word in (("differences", "differs"), ("notes", "note")):
            for result in of_card:
                where = " ".join(filter(None, (result["export"], result["table"])))
                for line in result[kind]:
                    click.echo(printable(": ".join(filter(None, (word, where, line)))))
        click.echo()
