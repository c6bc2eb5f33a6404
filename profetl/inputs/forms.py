"""What a reader tells discovery: how its files are recognised, and which of them make up one process."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from profetl.inputs.candidate import Candidate
    from profetl.inputs.process import InputFile, Process


class Layout:
    """How one profiler lays out its files. Provisional: a later release may change this interface.

    In this one, each file is a process of its own. A profiler that writes folders needs a subclass with `group`.
    The forms of one profiler share one instance, so that their files can meet in a process.
    """

    # Patterns, as in `Form.patterns`, of the files that describe a process whichever form is read.
    side_files: Mapping[str, str] = {}
    # Patterns of what the profiler and its tools leave behind. These are passed over without a word.
    litter_files: Sequence[str] = ()
    litter_folders: Sequence[str] = ()
    # What its folders are called, for the message when nothing is found.
    folder_names: Sequence[str] = ()

    def group(self, kinds: Mapping[str, str], folder_name: str) -> dict[str, list[str]]:
        """From each file's kind by path, the paths of each process by its root: a folder, or a lone file.

        Paths are relative to the searched folder, which is called `folder_name` and whose own path is empty. Or they
        are absolute. A file that is left out joins the nearest process above it.
        """
        return {path: [path] for path in kinds}

    def companions(self, name: str) -> list[str]:
        """The names of the files that are read with this one, even if the user lists it alone."""
        return []

    def are_of_one_run(self, files: Mapping[str, InputFile]) -> bool:
        """Whether files that the user listed one by one, and that `group` puts together, may be read together."""
        return True

    def devices(self, process: Process) -> set[int]:
        """The devices that its paths name."""
        return set()

    def devices_with_tasks(self, process: Process) -> int:
        """How many devices ran tasks, as far as its paths show. A form with the tasks of fewer is incomplete."""
        return 0

    def problems(self, process: Process) -> list[str]:
        """What `inspect` should warn of, from the list of files."""
        return []

    def is_finished(self, process: Process) -> bool:
        """Whether the profiler has written all of it. `watch` also waits until no file changes."""
        return True

    def may_lack_files(self, process: Process) -> bool:
        """Whether something is absent that a copy may yet bring, even if it looks finished. `watch` then waits."""
        return False

    def has_grown_after_marks(self, before: Process, now: Process) -> bool:
        """Whether data arrived in a part that was already marked as finished, as in a copy that is out of order."""
        return False


@dataclass(frozen=True, kw_only=True)
class Form:
    """The part of a `Reader` that discovery uses.

    A file's kind is decided by every form's `patterns`, then every form's `sniff`, then every form's `guess`.
    """

    name: str
    # Each kind of file, with a regular expression for the end of its path, from the start of a name and without any
    # `.gz` or `.zst`. The longest match wins. None is for a kind that only its content shows. No two forms share one.
    patterns: Mapping[str, str | None]
    # The kind of a file whose content shows that it is this form's, or None.
    sniff: Callable[[Candidate], str | None] | None = None
    # Likewise, for a file that another form may know better, such as any Trace Event JSON.
    guess: Callable[[Candidate], str | None] | None = None
    # Only files with these endings are opened for `sniff` and `guess`, as each costs a request on remote storage.
    suffixes: Sequence[str] = (".json", ".csv", ".tsv", ".db", ".sqlite", ".sqlite3", ".log", ".txt", ".out")
    # The names of the processes in a file that holds several, such as a trace of many ranks; else none.
    # Each is read by itself, with its name in `Process.part`.
    split: Callable[[Candidate], Sequence[str]] | None = None
    layout: Layout = Layout()  # noqa: RUF009 - it has no state
    version: str = ""  # of a plug-in; the registry sets it


def layouts_of(process: Process, forms: Sequence[Form]) -> list[Layout]:
    """Those to which any of its files belongs."""
    found = (form.layout for form in forms if process.of_kind(*form.patterns, *form.layout.side_files))
    return list(dict.fromkeys(found))
