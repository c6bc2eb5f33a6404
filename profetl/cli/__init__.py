"""The command line: thin calls into the API. Its modules import only click until a command runs."""

import os
from typing import Any

import click

from profetl import __version__, startup
from profetl.cli import (
    compare,
    convert,
    diff,
    export,
    inspect,
    pipes,
    query,
    schema,
    summary,
    trigger,
    verify,
    view,
    watch,
)
from profetl.cli.stopping import INTERRUPTED, stop_on_lost_thread, stop_on_sigterm
from profetl.cli.terminal import fail
from profetl.errors import ProfetlError
from profetl.storage.failures import explanation


class _Commands(click.Group):
    """Turns every failure into a message and an exit status. PROFETL_DEBUG=1 shows the traceback instead."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        startup.keep_lean()
        pipes.outlive_readers()
        try:
            stop_on_sigterm(ctx)
            stop_on_lost_thread(ctx)
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except ProfetlError as error:
            fail(str(error), error.exit_status)
        except KeyboardInterrupt:
            fail(INTERRUPTED, 130)
        except Exception as error:
            if os.environ.get("PROFETL_DEBUG"):
                raise
            fail(explanation(error), 1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="profetl")
def main() -> None:
    """Convert Huawei Ascend profiler data into Parquet, SQLite and traces, with no CANN, and say what to change.

    Exit status: 0 done; 1 nothing usable, or a difference past its limit; 2 wrong usage; 3 written, but a card is
    partial or failed, or its input was unreachable.
    """


for _command in (
    convert.convert,
    convert.run,
    inspect.inspect,
    export.export,
    query.query,
    summary.summary,
    view.view,
    diff.diff,
    compare.compare,
    verify.verify,
    trigger.trigger,
    watch.watch,
    schema.schema,
):
    main.add_command(_command)
