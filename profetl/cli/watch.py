"""`profetl watch`."""

from contextlib import suppress

import click

from profetl.cli.options import log_options
from profetl.cli.terminal import printable


@click.command()
@click.argument("pipeline")
@click.option("--once", is_flag=True, help="Exit when no window is left to wait for.")
@log_options
def watch(pipeline: str, once: bool) -> None:
    """Convert each profiling window as a running job finishes it.

    PIPELINE is as for `run`. Each window becomes a dataset in a folder of its name below the output.
    """
    from profetl.pipeline.config import load
    from profetl.storage.location import Location
    from profetl.watch import Watcher

    statuses = {}
    with suppress(KeyboardInterrupt):
        for store in Watcher(load(Location.of(pipeline))).run(once=once):
            click.echo(printable(f"wrote {store.location}"))
            statuses[store.location.name] = {card.status for card in store.manifest.cards}
    if once and any(found != {"ok"} for found in statuses.values()):
        click.get_current_context().exit(3)
