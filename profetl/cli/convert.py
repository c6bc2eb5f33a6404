"""`profetl convert` and `profetl run`."""

import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import profetl
from profetl.analysis.units import counted, listed
from profetl.cli.options import FormChoice, OutputsOption, log_options, pairs, scratch_option, workers_option
from profetl.cli.terminal import print_table, printable
from profetl.errors import UsageError

if TYPE_CHECKING:
    from profetl.dataset.reader import Store

_CARDS_SHOWN = 16
_TITLES_SHOWN = 6


@click.command()
@click.argument("inputs", nargs=-1, required=True)
@click.option("-o", "--output", required=True, metavar="OUT", help="The dataset's folder or URL.")
@click.option("--to", metavar="LIST", default="parquet,sqlite,perfetto", show_default=True, cls=OutputsOption)
@click.option("--from", "form", type=FormChoice(), default="auto", help="Read only this form of the data.")
@click.option(
    "--align",
    type=click.Choice(["auto", "start", "none"]),
    default="auto",
    show_default=True,
    help="Estimate clock offsets from collectives, line up the first events, or leave the clocks.",
)
@click.option(
    "--offset",
    "offsets",
    multiple=True,
    metavar="CARD=NS",
    help="Move a card left by NS nanoseconds. CARD is RANK, CAPTURE:RANK or a card's name. Repeatable.",
)
@click.option("--step-marker", metavar="REGEX", help="Take steps from the ranges, kernels or calls so named.")
@click.option("--infer-steps", is_flag=True, help="Take steps from the passes that repeat in the kernels.")
@click.option("--comm-kernels", metavar="REGEX", help="Count the kernels whose name or type matches as communication.")
@click.option("--peak-tflops", type=float, metavar="N", help="A card's peak at 16 bits, in place of the derived one.")
@click.option(
    "--memory-bandwidth", type=float, metavar="GB/S", help="A card's memory bandwidth, which is not recorded."
)
@workers_option
@scratch_option
@click.option("--strict", is_flag=True, help="Publish nothing if any card is partial, failed or unreachable.")
@click.option("--keep", is_flag=True, help="Never drop a card that OUT holds, even if its input is gone.")
@log_options
def convert(inputs: tuple[str, ...], offsets: tuple[str, ...], **settings: Any) -> None:
    """Convert profiler data into a dataset.

    INPUTS are folders, files, archives, URLs or globs, searched at any depth. A second run into the same output
    reads only what is new or changed.
    """
    offsets_ns = {}
    for card, text in pairs("--offset", offsets, "1=-8000", last=True).items():
        if not re.fullmatch(r"[-+]?\d{1,19}", text):
            raise UsageError(f"--offset {card}={text}: expected whole nanoseconds, such as {card}=-8000.")
        offsets_ns[card] = int(text)
    _finish(profetl.convert(inputs, offsets_ns=offsets_ns, **settings))


@click.command()
@click.argument("pipeline")
@click.option("-o", "--output", metavar="OUT", help="Write here instead of to the file's output.")
@log_options
def run(pipeline: str, output: str | None) -> None:
    """Run the job in a pipeline file.

    PIPELINE is a YAML file with `inputs`, `output` and the other settings of `convert`.
    """
    _finish(profetl.run(pipeline, output))


def _finish(dataset: "profetl.Dataset") -> None:
    from profetl.api.dataset import store_of

    store = store_of(dataset)
    _print_cards(store)
    click.echo()
    _print_outputs(store)
    if len(store.titles) > 1:
        click.echo("`profetl summary` shows the captures, and `profetl compare` sets their ops side by side.")
    if not dataset.is_complete:
        click.get_current_context().exit(3)


def _print_cards(store: "Store") -> None:
    diagnostics = [
        (row["card"], row["severity"]) for row in store.read("diagnostics", ["card", "severity"]).to_pylist()
    ]
    cards = store.cards
    is_sweep = len(cards) > _CARDS_SHOWN and len(store.titles) > _TITLES_SHOWN
    if is_sweep:  # only the cards that need a look
        cards = [card for card in cards if card["status"] != "ok"][:_TITLES_SHOWN]
    elif len(cards) > _CARDS_SHOWN:
        cards = sorted(cards, key=lambda card: card["status"] == "ok")[:_CARDS_SHOWN]
    has_captures = len({card["capture"] for card in store.cards}) > 1
    rows = [
        (
            *([store.title(card["capture"])] if has_captures else []),
            card["rank"],
            card["form"],
            card["status"],
            f"{store.card_rows(card['card']):,}",
            f"{card['offset_ns'] or 0:,}" + (f" ±{card['align_error_ns']:,}" if card["align_error_ns"] else ""),
            sum(owner == card["card"] and severity == "warning" for owner, severity in diagnostics),
            card["name"],
        )
        for card in cards
    ]
    header = ["rank", "form", "status", "rows", "offset_ns", "warnings", "card"]
    if has_captures:
        header.insert(0, "capture")
    if rows:
        print_table(header, rows, right=("rank", "rows", "offset_ns", "warnings"))
    if is_sweep:
        titles = list(store.titles.values())
        click.echo(printable(f"{len(titles):,} captures: {listed(titles, _TITLES_SHOWN)}"))
    elif hidden := len(store.cards) - len(cards):
        click.echo(f"and {hidden:,} more")
    statuses = [card["status"] for card in store.cards]
    totals = [counted(len(statuses), "card"), counted(sum(map(store.rows, store.manifest.tables)), "row")]
    totals += [f"{statuses.count(status):,} {status}" for status in ("partial", "failed") if status in statuses]
    if unreachable := len(store.manifest.unreachable):
        totals.append(f"{unreachable:,} unreachable")
    severities = [severity for _, severity in diagnostics] + [it.severity for it in store.manifest.output_diagnostics]
    if errors := severities.count("error"):
        totals.append(counted(errors, "error"))
    totals.append(counted(severities.count("warning"), "warning"))
    click.echo(", ".join(totals))


def _print_outputs(store: "Store") -> None:
    for name in ("parquet", *store.manifest.outputs):
        click.echo(printable(f"wrote {store.location / name}"))
    print_insight_hint([str(store.location / name) for name in store.manifest.outputs])
    click.echo(printable(f"To see it, run: profetl view {shlex.quote(str(store.location))}"))


def print_insight_hint(paths: list[str]) -> None:
    for path in paths:
        if not path.endswith(("/insight", "/insight-db")):
            continue
        is_operator = [entry.name.startswith("OPPROF_") for entry in Path(path).glob("*")]
        if any(is_operator):
            click.echo(printable(f"In MindStudio Insight, import a visualize_data.bin below {path}, as a file."))
        if not is_operator or not all(is_operator):
            click.echo(printable(f"In MindStudio Insight, import {path} (not the folder above it)."))
