"""`profetl summary`."""

import shlex
from typing import Any

import click

import profetl
from profetl.cli.options import selection_options, top_option
from profetl.cli.terminal import print_json


@click.command()
@click.argument("dataset", metavar="OUT")
@selection_options
@click.option("--find", metavar="NAME", help="Instead, list the ops, calls and ranges whose names contain this.")
@top_option("Rows in a ranking.  [default: 8; --find: 30]")
@click.option("--full", is_flag=True, help="Summarise every capture. Otherwise more than three get a row each.")
@click.option("--json", "as_json", is_flag=True, help="Print the exact figures as JSON.")
def summary(dataset: str, as_json: bool, full: bool, **arguments: Any) -> None:
    """Say why a step is slow, what to change, and where the time went.

    OUT is a folder or URL that `convert` or `run` wrote.
    """
    from profetl.analysis.summary import brief
    from profetl.cli.sections import print_capture_title, print_sections

    opened = profetl.open(dataset)
    if not (as_json or full or arguments["find"] is not None) and _print_listing(opened, dataset, arguments):
        return
    facts = opened.summary(**arguments)
    if as_json:
        print_json(facts)
        return
    for number, capture in enumerate(facts["captures"]):
        if len(facts["captures"]) > 1:
            if number:
                click.echo()
            print_capture_title(capture["title"])
        print_sections(brief(capture))


def _print_listing(dataset: "profetl.Dataset", spelt: str, arguments: dict[str, Any]) -> bool:
    """Returns False, and prints nothing, if the captures are few enough to be summarised."""
    from profetl.analysis.blocks import Text
    from profetl.analysis.scope import by_capture
    from profetl.analysis.summary import list_captures
    from profetl.analysis.summary.listing import MOST_IN_FULL
    from profetl.api.dataset import store_of
    from profetl.cli.sections import print_sections
    from profetl.dataset.selection import Selection
    from profetl.formats.natural_order import in_natural_order

    store = store_of(dataset)
    selection = Selection.parse(*(arguments[key] for key in ("capture", "ranks", "steps", "time")))
    if len(captures := by_capture(store, selection)) <= MOST_IN_FULL:
        return False
    out, first = shlex.quote(spelt), shlex.quote(min(map(store.title, captures), key=in_natural_order))
    hints = [f"Open one: profetl summary {out} --capture {first}", f"Compare their ops: profetl compare {out}"]
    blocks = store.answer(lambda latest: list_captures(latest, selection))
    print_sections([("", [*blocks, *(Text(hint, "note") for hint in hints)])])
    return True
