"""The errors that users see. Each names what went wrong and the way out."""

import difflib
from collections.abc import Iterable


class ProfetlError(Exception):
    """A job could not be done. The command line prints the message and exits with `exit_status`."""

    exit_status = 1


class UsageError(ProfetlError):
    """An argument or the pipeline file is wrong."""

    exit_status = 2


class InputError(ProfetlError):
    """An input file cannot be used at all."""

    def __init__(self, file: str, cause: str, remedy: str) -> None:
        super().__init__(file, cause, remedy)
        self.file, self.cause, self.remedy = file, cause, remedy

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}. {self.remedy}"


class StorageError(ProfetlError):
    """A remote store refused or did not answer. No card is to blame, so the run stops."""


def did_you_mean(name: str, known: Iterable[str], otherwise: str, *, quoted: bool = True) -> str:
    """The last sentence of an error about an unknown name: the closest known name, or `otherwise` if none is close."""
    close = difflib.get_close_matches(name, known, n=1)
    if not close:
        return otherwise
    return f"Did you mean {close[0]!r}?" if quoted else f"Did you mean {close[0]}?"
