"""`profetl diff`."""

import sys
from typing import Any

import click

import profetl
from profetl.cli.terminal import print_json, printable


@click.command()
@click.argument("before", metavar="OUT_A")
@click.argument("after", metavar="OUT_B")
@click.option("--fail-above", metavar="PERCENT", help="Exit 1 if device or kernel time per step grew by more: 5%.")
@click.option("--capture-a", metavar="NAMES", help="Only these captures of OUT_A, with commas.")
@click.option("--capture-b", metavar="NAMES", help="Only these captures of OUT_B.")
@click.option("--ranks", metavar="LIST", help="Only these ranks, on both sides: 0-7,12.")
@click.option("--top", type=click.IntRange(1, 10**9), metavar="N", help="Rows in a ranking.  [default: 10]")
@click.option("--json", "as_json", is_flag=True, help="Print the exact figures as JSON.")
def diff(before: str, after: str, as_json: bool, **arguments: Any) -> None:
    """Say what changed from one dataset to another, per step.

    OUT_A is the baseline. Both are folders or URLs that `convert` or `run` wrote.
    """
    facts = profetl.open(before).diff(profetl.open(after), **arguments)
    if as_json:
        print_json(facts)
    else:
        _print(facts["comparisons"], facts["fail_above"])
    if facts["failed"]:
        sys.exit(1)


def _print(comparisons: list[dict[str, Any]], fail_above: float | None) -> None:
    from profetl.analysis.diff import brief
    from profetl.cli.sections import print_sections

    for number, comparison in enumerate(comparisons):
        if number:
            click.echo()
        if len(comparisons) > 1:
            old, new = (comparison[side]["captures"][0] for side in ("before", "after"))
            click.secho(printable(f"=== Capture {old} -> {new} ==="), bold=True)
        print_sections(brief(comparison, fail_above))
