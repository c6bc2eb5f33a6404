"""Saying why storage failed, with no secret. Retrying is left to each store's own client."""

import errno
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from profetl.errors import ProfetlError, StorageError

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NO_MEMORY = re.compile(
    "Cannot allocate memory|can't start new thread|Failed to launch worker thread|Resource temporarily unavailable"
    "|failed to map segment|bad_alloc|Out of Memory Error"
)
_SECRET_KEY = re.compile(r"secret|token|pass|key|credential|connection_string|authorization", re.IGNORECASE)
# The `user:password@` of a URL. The second form is for a password with a slash in it.
_LOGIN = re.compile(r"(?<=://)[^\s/]*@|(?<=://)[^\s/:]+:[^\s@]*[^\s@\d/][^\s@]*@")
_AZURE_CONTAINER = re.compile(r"\b(az|abfss?)://[a-z0-9$-]+@$")  # which stands where a login does
_URL_WITH_QUERY = re.compile(r"(://[^\s?]*)\?[^\s\"'=]+=[^\s\"']*")


@contextmanager
def explained_remotely(where: str, options: Mapping[str, Any]) -> Iterator[None]:
    """Turn a remote store's failure into a `StorageError`. That a file is missing, or exists, passes through."""
    try:
        yield
    except ProfetlError:
        raise
    except Exception as error:
        facts = " ".join(f"{type(cause).__name__} {cause}" for cause in _chain(error))
        if re.search("NoSuchBucket|bucket does not exist|ContainerNotFound", facts):
            remedy = "Check its name, or create it."
        elif isinstance(error, (FileNotFoundError, FileExistsError, NotADirectoryError)) or is_disk_full(error):
            raise
        elif isinstance(error, PermissionError) or re.search("Credentials|Authentication|Authorization", facts):
            remedy = "Check the credentials in the environment, and storage_options."
        elif isinstance(error, (TypeError, ValueError)):
            remedy = "Check the URL and its storage_options."
        else:
            remedy = "Check that the server is up and run again: finished cards are not read twice."
        cause = redacted(str(error) or type(error).__name__, options).partition("\n")[0].rstrip(".")
        raise StorageError(f"{where}: {cause}. {remedy}") from None


@contextmanager
def explained() -> Iterator[None]:
    """Turn a failure of the machine into a `ProfetlError`."""
    try:
        yield
    except Exception as error:
        if isinstance(error, BrokenPipeError) or not (
            isinstance(error, OSError) or is_disk_full(error) or is_out_of_memory(error)
        ):
            raise
        raise ProfetlError(explanation(error)) from error


def explanation(error: Exception) -> str:
    if isinstance(error, ProfetlError):
        return str(error)
    where = f"{error.filename}: " if isinstance(error, OSError) and error.filename else ""
    if is_disk_full(error):
        return f"{where}the disk is full. Free some space or choose another output or --scratch, then run again."
    if is_out_of_memory(error):
        return "the system gave no more memory or threads. Raise its limits (see `ulimit -a`), or use fewer --workers."
    if isinstance(error, OSError):
        return redacted(f"{where}{error.strerror or error}. Check the path and its permissions.")
    return redacted(f"{type(error).__name__}: {error}. This is a bug in profetl; PROFETL_DEBUG=1 shows where.")


def is_disk_full(error: BaseException) -> bool:
    """SQLite and DuckDB say so only in words."""
    return any(
        getattr(cause, "errno", None) in _FULL or re.search("No space left|disk is full|File too large", str(cause))
        for cause in _chain(error)
    )


def is_out_of_memory(error: BaseException) -> bool:
    """Or out of threads, whose stacks are memory too. Python, Arrow, DuckDB and the loader each have their words."""
    return any(isinstance(cause, MemoryError) or _NO_MEMORY.search(str(cause)) for cause in _chain(error))


def redacted(text: str, options: Mapping[str, Any] | None = None) -> str:
    """Without the passwords and signatures of URLs, and without the secrets among `options`."""
    for secret in _secrets(options or {}):
        text = text.replace(secret, "***")
    text = _LOGIN.sub(lambda login: login[0] if _AZURE_CONTAINER.search(login.string, 0, login.end()) else "", text)
    return _URL_WITH_QUERY.sub(r"\1", text)


def _secrets(options: Mapping[str, Any]) -> Iterator[str]:
    for key, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and len(value) > 3 and _SECRET_KEY.search(key):
            yield value


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
