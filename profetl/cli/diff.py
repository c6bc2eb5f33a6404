"""`profetl diff`."""

import sys
from typing import Any

import click

import profetl
from profetl.cli.options import top_option
from profetl.cli.terminal import print_json


@click.command()
@click.argument("before", metavar="OUT_A")
@click.argument("after", metavar="OUT_B")
@click.option("--fail-above", metavar="PERCENT", help="Exit 1 if device or kernel time grew by more: 5%.")
@click.option("--capture-a", metavar="NAMES", help="Only these captures of OUT_A: titles, names or globs, with commas.")
@click.option("--capture-b", metavar="NAMES", help="Only these captures of OUT_B.")
@click.option("--ranks", metavar="LIST", help="Only these ranks, on both sides: 0-7,12.")
@click.option("--ranks-a", metavar="LIST", help="Only these ranks of OUT_A.")
@click.option("--ranks-b", metavar="LIST", help="Only these ranks of OUT_B.")
@click.option("--steps", metavar="LIST", help="Only these steps, on both sides: 3-4.")
@click.option("--steps-a", metavar="LIST", help="Only these steps of OUT_A.")
@click.option("--steps-b", metavar="LIST", help="Only these steps of OUT_B.")
@click.option("--iterations", metavar="N[,N]", help="How often both sides ran their work, or each, in place of steps.")
@top_option("Rows in a ranking.  [default: 10]")
@click.option("--full", is_flag=True, help="Show every pair of captures. Otherwise more than three get a row each.")
@click.option("--report", metavar="FILE", help="Also write it with charts, as one HTML file.")
@click.option("--json", "as_json", is_flag=True, help="Print the exact figures as JSON.")
def diff(before: str, after: str, as_json: bool, full: bool, **arguments: Any) -> None:
    """Say what changed from one dataset to another, per step.

    OUT_A is the baseline. Both are folders or URLs that `convert` or `run` wrote. To compare two ranks, steps or
    captures of one dataset, give it twice.
    """
    facts = profetl.open(before).diff(profetl.open(after), **arguments)
    if as_json:
        print_json(facts)
    else:
        _print(facts, full)
    if facts["failed"]:
        sys.exit(1)


def _print(facts: dict[str, Any], full: bool) -> None:
    from profetl.analysis.blocks import Text
    from profetl.analysis.diff.display import brief, laid_out
    from profetl.cli.sections import print_capture_title, print_sections

    layout = laid_out(facts, brief)
    if layout.is_long and not full:
        hint = Text("--capture-a and --capture-b open one pair, and --full all.", "note")
        print_sections([("", [*layout.unpaired, *layout.overview, hint])])
        return
    print_sections([("", layout.unpaired)])
    for number, (title, sections) in enumerate(layout.pairs):
        if number:
            click.echo()
        if layout.overview:
            print_capture_title(title)
        print_sections(sections)
