"""A reader turns one input form into rows of the unified tables, and knows no output.

Each is a package here whose `__init__.py` declares a `Reader`; other packages add theirs through the entry point
`profetl.readers`. Declarations import no NumPy or Arrow. `docs/extending.md` shows how to add one.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeAlias

from profetl import plugins
from profetl.errors import InputError, ProfetlError
from profetl.inputs.forms import Form
from profetl.plugins import Plugin

if TYPE_CHECKING:
    from profetl.dataset.manifest import Subject
    from profetl.dataset.process_tables import ProcessTables
    from profetl.inputs.staging import Inputs

ENTRY_POINTS = "profetl.readers"
AUTO = "auto"  # for `--from`: read every form that a process has

Read: TypeAlias = Callable[["Inputs", "ProcessTables"], None]


@dataclass(frozen=True)
class Supplement:
    """Files of a form whose rows link to those of whichever form is the base. They are read if it lacks `table`."""

    kind: str
    table: str
    read: Read


@dataclass(frozen=True)
class ExportOfRaw:
    """Declares that a form is exported from the raw data, so that `verify` compares the two."""

    # Kinds of file that list the same tasks. The reader prefers one, so each is also compared alone.
    rivals: Collection[str] = ()
    # Kinds of file that the reader joins with a rival, which therefore reads differently alone.
    joined: Collection[str] = ()
    # What the reader guesses, and is not compared: columns by table, and the tables of a rival that is read alone.
    guessed_columns: Mapping[str, Collection[str]] = field(default_factory=dict)
    guessed_tables: Mapping[str, Collection[str]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Reader(Form):
    """One input form, as `--from` names it. Provisional: a later release may change this interface.

    `read(inputs, cards)` appends rows to the cards of one process. It raises `InputError` when the form is of no use at
    all, and reports anything less as a diagnostic.
    """

    read: Read
    # For `inspect` and `watch`: sets the cards' devices and info, and returns the tables that `read` would fill, or
    # None if it cannot tell. It reads no bulk data.
    describe: Callable[["Inputs", "ProcessTables"], Collection[str] | None] | None = None
    # For `inspect`: what `read` would refuse or leave out, from the files' names, first bytes and side files.
    refusals: Callable[["Inputs"], Iterable[str]] | None = None
    subject: "Subject" = "job"
    # Where a process has several forms, they are read from the lowest number up, and a tie for the base goes to it.
    order: int = 100
    supplement: Supplement | None = None
    export_of_raw: ExportOfRaw | None = None
    # The codes of its diagnostics that still apply when it only adds to another form's rows.
    caveats: Collection[str] = ()


def choices() -> tuple[str, ...]:
    """The values that `--from` takes. No plug-in is loaded for this."""
    added = [plugin.name for plugin in plugins.installed(ENTRY_POINTS)]
    return tuple(dict.fromkeys([AUTO, *_built_in(), *added]))


def named(name: str) -> Reader:
    if name in _built_in():
        return _built_in()[name]
    loaded, broken = _plugins()
    if name in loaded:
        return loaded[name]
    raise broken.get(name) or ProfetlError(f"no reader of the {name} form is installed here. Install its package.")


def installed() -> list[Reader]:
    """All that work, in their `order`."""
    loaded, _ = _plugins()
    return sorted([*_built_in().values(), *loaded.values()], key=lambda reader: reader.order)


def broken() -> list[ProfetlError]:
    """Why each of the other plug-ins cannot be used."""
    return list(_plugins()[1].values())


@cache
def _built_in() -> dict[str, Reader]:
    return {reader.name: reader for reader in sorted(plugins.built_in(__name__, Reader), key=lambda it: it.order)}


@cache
def _plugins() -> tuple[dict[str, Reader], dict[str, ProfetlError]]:
    loaded: dict[str, Reader] = {}
    errors: dict[str, ProfetlError] = {}
    for plugin in plugins.installed(ENTRY_POINTS):
        try:
            reader = plugin.load(Reader)
            _check(plugin, reader, [*_built_in().values(), *loaded.values()])
            loaded[reader.name] = replace(
                reader,
                version=plugin.version(),
                read=partial(_blaming_plugin, plugin, reader.read),
                describe=partial(_blaming_plugin, plugin, reader.describe) if reader.describe else None,
                refusals=partial(_blaming_plugin, plugin, reader.refusals) if reader.refusals else None,
            )
        except ProfetlError as error:
            errors[plugin.name] = error
    return loaded, errors


def _blaming_plugin(plugin: Plugin, work: Callable[..., Any], inputs: "Inputs", cards: "ProcessTables") -> Any:
    """A plug-in's bug costs only its own form of this process."""
    try:
        return work(inputs, cards)
    except Exception as error:
        if not plugins.is_to_blame(error):
            raise
        cause = f"{plugin} failed on it ({type(error).__name__}: {error})"
        raise InputError(inputs.process.source, cause, "Tell its authors. PROFETL_DEBUG=1 shows where.") from error


def _check(plugin: Plugin, reader: Reader, others: Sequence[Reader]) -> None:
    """Refuse a declaration that would break discovery, or the dataset, for the other forms."""
    layout = reader.layout
    try:
        kinds = {*reader.patterns, *layout.side_files}
        patterns = [
            *reader.patterns.values(),
            *layout.side_files.values(),
            *layout.litter_files,
            *layout.litter_folders,
        ]
        re.compile("|".join(f"(?:{pattern})" for pattern in patterns if pattern))
    except (AttributeError, TypeError, re.error) as error:
        raise plugin.broken(f"its patterns or its layout cannot be used ({error})") from error
    if reader.subject not in ("job", "single_operator", "benchmark"):
        raise plugin.broken(f"its subject is {reader.subject!r}, not 'job', 'single_operator' or 'benchmark'")
    if reader.name == AUTO or any(other.name == reader.name for other in others):
        raise plugin.broken("its name is taken")
    for other in others:
        taken = {*other.patterns} if other.layout is layout else {*other.patterns, *other.layout.side_files}
        if shared := kinds & taken:
            raise plugin.broken(f"the {other.name} reader already has a kind of file called {min(shared)!r}")
