"""Discovery with every reader that is installed."""

from collections.abc import Sequence
from pathlib import Path

from profetl import readers
from profetl.diagnostics import Code, Diagnostics
from profetl.errors import ProfetlError
from profetl.inputs.discover import ArchiveCache, InputSpec, IsMissed, find_processes
from profetl.inputs.process import Process
from profetl.storage.location import Location

BROKEN_PLUGIN = Code(
    "input.broken_plugin",
    "warning",
    "A reader that another package adds cannot be used, so its files were not looked for.",
    "Upgrade or uninstall that package. The other forms were read.",
)


def discover(
    specs: Sequence[InputSpec],
    diagnostics: Diagnostics,
    scratch: Path,
    output: Location | None = None,
    cache: ArchiveCache | None = None,
    is_missed: IsMissed | None = None,
) -> list[Process]:
    """See `find_processes`."""
    diagnostics.extend(BROKEN_PLUGIN(str(error)) for error in readers.broken())
    return find_processes(specs, readers.installed(), diagnostics, scratch, output, cache, is_missed)


def nothing_found(specs: Sequence[InputSpec]) -> ProfetlError:
    *others, last = dict.fromkeys(name for reader in readers.installed() for name in reader.layout.folder_names)
    message = (
        f"{', '.join(str(spec.location) for spec in specs)}: no profiler data was found. Give a folder that"
        f" holds {', '.join(others)} or {last} folders, an archive of one, or an exported file."
    )
    return ProfetlError("\nNote that ".join([message, *map(str, readers.broken())]))
