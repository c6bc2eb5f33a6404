"""`profetl trigger`."""

import click

from profetl.cli.options import log_options, pairs
from profetl.cli.terminal import printable


@click.command()
@click.argument("folder", metavar="DIR")
@click.option("--steps", required=True, metavar="A-B", help="The steps to profile, inclusive.")
@click.option(
    "--framework",
    type=click.Choice(["mindspore", "torch"]),
    help="Whose format to write.  [default: that of the file already there, else mindspore]",
)
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="A profiler option. Repeatable.")
@log_options
def trigger(folder: str, steps: str, framework: str | None, settings: tuple[str, ...]) -> None:
    """Ask a running job to profile some steps.

    DIR is the folder whose profiler_config.json the job's dynamic profiler polls. Other settings in it are kept.
    torch_npu acts on it only if the job is already running, and has not passed the first step.
    """
    from profetl.storage.location import Location
    from profetl.watch import trigger as triggering

    chosen = pairs("--set", settings, "profiler_level=Level1")
    file, framework = triggering.trigger(Location.of(folder), steps, framework, chosen)
    click.echo(printable(f"wrote {file} for {framework}, steps {steps}"))
