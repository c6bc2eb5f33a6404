"""`profetl view`."""

import socket
import tempfile
from contextlib import suppress
from pathlib import Path

import click

import profetl
from profetl.cli.options import log_options, scratch_option, selection_options
from profetl.cli.terminal import printable


@click.command()
@click.argument("source", metavar="OUT")
@selection_options
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="The default, 0, takes any that is free."
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@scratch_option
@log_options
def view(source: str, port: int, no_browser: bool, scratch: str | None, **chosen: str | None) -> None:
    """Show the report and the timeline in a browser, until Ctrl-C.

    OUT is a folder or URL that `convert` or `run` wrote, or profiler data, which is first converted into a temporary
    folder. Only this machine can connect.
    """
    from profetl.api.dataset import store_of
    from profetl.dataset import manifest
    from profetl.dataset.selection import Selection
    from profetl.formats.file_names import safe_name
    from profetl.storage.location import Location
    from profetl.viewer import perfetto_ui, server

    selection = Selection.parse(**chosen)
    with tempfile.TemporaryDirectory(prefix="profetl-view-", dir=scratch) as folder:
        location = Location.of(source)
        if manifest.load(location):
            dataset = profetl.open(source)
        else:
            click.echo(printable(f"{source} is no dataset yet, so it is converted for this view only."), err=True)
            output = Path(folder, "converted", safe_name(location.name, is_stem=True))  # the report's title
            dataset = profetl.convert(source, output, to="parquet", scratch=folder)
        store, ui = store_of(dataset), perfetto_ui.installed()
        selection.windows(store, selection.cards(store)[0])  # a wrong selection fails here, not in the browser
        listening = server.listen(server.application(store, selection, Path(folder), ui), port)
        address = f"http://{server.HOST}:{listening.port}/"
        _announce(address, f"{listening.port}:{server.HOST}:{listening.port}", is_offline=bool(ui))
        if not no_browser:
            click.launch(address)
        with suppress(KeyboardInterrupt):
            listening.serve_forever()


def _announce(address: str, forwarding: str, *, is_offline: bool) -> None:
    click.echo(f"Open {address} (Ctrl-C ends this).")
    click.echo(printable(f"From another machine, first run: ssh -L {forwarding} {socket.gethostname()}"))
    if not is_offline:
        click.echo(
            "The timeline loads Perfetto from ui.perfetto.dev; the trace stays in your browser."
            " To work offline, install profetl with its `view` extra."
        )
