"""What to do when storage fails: try again if that may help, else say why, with no secret."""

import errno
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from profetl.errors import ProfetlError, StorageError

Result = TypeVar("Result")

RETRY_PAUSES_S = (0.2, 1.0)  # on top of the retries that the S3, GCS and Azure clients make themselves
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SECRET_KEY = re.compile(r"secret|token|pass|key|credential|connection_string|authorization", re.IGNORECASE)


def attempt(call: Callable[[], Result], where: str, options: Mapping[str, Any]) -> Result:
    """Call a remote store. That a file is missing, or exists, is an answer and passes through."""
    pauses = list(RETRY_PAUSES_S)
    while True:
        try:
            return call()
        except ProfetlError:
            raise
        except Exception as error:
            facts = " ".join(f"{type(cause).__name__} {cause}" for cause in _chain(error))
            if "PreconditionFailed" in facts:
                raise FileExistsError(where) from None
            if re.search("NoSuchBucket|bucket does not exist", facts):
                remedy = "Check its name, or create it."
            elif isinstance(error, (FileNotFoundError, FileExistsError, NotADirectoryError)) or is_disk_full(error):
                raise
            elif isinstance(error, PermissionError) or "Credentials" in facts:
                remedy = "Check the credentials in the environment, and storage_options."
            elif isinstance(error, (TypeError, ValueError)):
                remedy = "Check the URL and its storage_options."
            elif pauses:
                time.sleep(pauses.pop(0))
                continue
            else:
                remedy = "Check that the server is up and run again: finished cards are not read twice."
            cause = redacted(str(error) or type(error).__name__, options).rstrip(".")
            raise StorageError(f"{where}: {cause}. {remedy}") from None


@contextmanager
def explained() -> Iterator[None]:
    """Turn a failure of the machine into a `ProfetlError`."""
    try:
        yield
    except Exception as error:
        if isinstance(error, BrokenPipeError) or not (isinstance(error, OSError) or is_disk_full(error)):
            raise
        raise ProfetlError(explanation(error)) from error


def explanation(error: Exception) -> str:
    if isinstance(error, ProfetlError):
        return str(error)
    where = f"{error.filename}: " if isinstance(error, OSError) and error.filename else ""
    if is_disk_full(error):
        return f"{where}the disk is full. Free some space or choose another output or --scratch, then run again."
    if isinstance(error, MemoryError):
        return "there is not enough memory. Run again with fewer --workers."
    if isinstance(error, OSError):
        return redacted(f"{where}{error.strerror or error}. Check the path and its permissions.")
    return redacted(f"{type(error).__name__}: {error}. This is a bug in profetl; PROFETL_DEBUG=1 shows where.")


def is_disk_full(error: BaseException) -> bool:
    """SQLite and DuckDB say so only in words."""
    return any(
        getattr(cause, "errno", None) in _FULL or re.search("No space left|disk is full|File too large", str(cause))
        for cause in _chain(error)
    )


def redacted(text: str, options: Mapping[str, Any] | None = None) -> str:
    """Without the passwords and signatures of URLs, and without the secrets among `options`."""
    for secret in _secrets(options or {}):
        text = text.replace(secret, "***")
    text = re.sub(r"(?<=://)[^\s/]*@|(?<=://)[^\s/:]+:[^\s@]*[^\s@\d/][^\s@]*@", "", text)
    return re.sub(r"(://[^\s?]*)\?[^\s\"'=]+=[^\s\"']*", r"\1", text)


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
