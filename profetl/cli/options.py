"""Options that several commands share."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import click

from profetl.errors import UsageError

Command: TypeAlias = Callable[..., Any]


class OutputsOption(click.Option):
    """`--to`. Its help lists the writers, which are looked for only when that help is shown."""

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        from profetl import writers

        self.help = f"Any of {', '.join(writers.names())}."
        return super().get_help_record(ctx)


class FormChoice(click.Choice[str]):
    """`--from`. The readers are looked for only when the choices are needed, so `profetl --help` stays quick."""

    def __init__(self) -> None:
        self.case_sensitive = True

    @functools.cached_property
    def choices(self) -> Sequence[str]:  # type: ignore[override]
        from profetl import readers

        return readers.choices()


workers_option = click.option(
    "--workers", type=int, metavar="N", help="Cores to use.  [default: what the CPU and memory limits allow]"
)
scratch_option = click.option(
    "--scratch", metavar="DIR", help="Folder for temporary files.  [default: the system's temporary folder]"
)


def top_option(text: str) -> Command:
    """`--top`. The range is checked apart from the type, as the help would show it as a formula."""
    rows = click.IntRange(1, 10**9)
    return click.option("--top", type=int, metavar="N", help=text, callback=lambda ctx, flag, n: rows(n, flag, ctx))


def selection_options(command: Command) -> Command:
    """Adds `capture`, `ranks`, `steps` and `time`, for `Selection.parse`."""
    for option in (
        click.option("--time", metavar="START:END", help="Only this time, from the capture's start: 1.5s:2s."),
        click.option("--steps", metavar="LIST", help="Only these steps: 3-4."),
        click.option("--ranks", metavar="LIST", help="Only these ranks: 0-7,12."),
        click.option("--capture", metavar="NAMES", help="Only these captures: titles, names or globs, with commas."),
    ):
        command = option(command)
    return command


def log_options(command: Command) -> Command:
    """Adds `--log-format` and `--quiet`, and shows the run's progress and diagnostics accordingly."""

    @click.option("--log-format", type=click.Choice(["text", "json"]), default="text", help="Format of standard error.")
    @click.option("-q", "--quiet", is_flag=True, help="Print only errors on standard error.")
    @functools.wraps(command)
    def logged_command(log_format: str, quiet: bool, **arguments: Any) -> Any:
        from profetl.cli.logs import logged

        click.get_current_context().meta["log_format"] = log_format
        with logged(log_format, quiet=quiet):
            return command(**arguments)

    return logged_command


def pairs(flag: str, texts: tuple[str, ...], example: str, *, last: bool = False) -> dict[str, str]:
    """`KEY=VALUE` options. `last` splits at the last `=`, for keys that may hold one."""
    found: dict[str, str] = {}
    for text in texts:
        key, sign, value = text.rpartition("=") if last else text.partition("=")
        if not sign or not key:
            raise UsageError(f"{flag} {text}: expected the form {example}.")
        if found.setdefault(key, value) != value:
            raise UsageError(f"{flag} {text}: {key} was already given as {found[key]}. Give it once.")
    return found
