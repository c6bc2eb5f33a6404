"""`profetl compare`."""

from typing import Any

import click

from profetl.cli.options import selection_options, top_option
from profetl.cli.terminal import printable

_OPS_ON_SCREEN = 8


@click.command()
@click.argument("datasets", metavar="OUT...", nargs=-1, required=True)
@selection_options
@click.option(
    "--by",
    type=click.Choice(["type", "name", "shape", "capture"]),
    default="type",
    show_default=True,
    help="A row for each op type, kernel name, type and input shapes, or whole capture.",
)
@click.option("--op", metavar="GLOBS", default="", help="Only the kernels whose type or name matches: 'MatMul*,Add'.")
@click.option("--warmup", type=int, default=0, metavar="N", help="Leave out the first N steps, iterations or launches.")
@click.option("--iterations", type=int, metavar="N", help="How often each capture ran its work, in place of steps.")
@click.option("--pattern", metavar="TEXT", help="Take parameters from the titles: '{impl}_b{batch}', or a regex.")
@click.option("--pivot", metavar="NAME", help="A column for each value of this parameter, or for each `title`.")
@click.option("--baseline", metavar="WHICH", help="Give ratios to a capture, or to a parameter's value: impl=torch.")
@click.option(
    "--metric",
    type=click.Choice(["median", "mean", "p95", "min", "max", "total", "per_step"]),
    help="What ratios, pivots and the history go by.  [default: per_step with steps, else median]",
)
@click.option("--history", is_flag=True, help="Order the captures by time, and mark where a figure changed.")
@click.option("--min-change", metavar="PERCENT", default="3%", show_default=True, help="The least change to mark.")
@top_option("Ops of each capture.  [default: 8 in a table]")
@click.option("--format", "form", type=click.Choice(["table", "csv", "json"]), default="table", show_default=True)
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@click.option("--report", metavar="FILE", help="Also write it with charts, as one HTML file.")
def compare(datasets: tuple[str, ...], form: str, as_json: bool, **arguments: Any) -> None:
    """Set captures side by side: a sweep, or a nightly history.

    Each OUT is a folder or URL that `convert` or `run` wrote. There is a row for each capture and op.
    """
    from profetl.analysis.comparison.display import brief
    from profetl.api.comparing import comparison
    from profetl.cli.results import PRINTERS
    from profetl.cli.sections import print_sections

    found = comparison(datasets, **arguments)
    if form == "table" and not as_json:
        print_sections(brief(found, arguments["top"] or _OPS_ON_SCREEN))
        return
    for warning in found.warnings:
        click.echo(printable(f"warning: {warning}"), err=True)
    PRINTERS["json" if as_json else form](found.table(arguments["top"]).to_reader())
