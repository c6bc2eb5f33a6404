"""A lock on an output folder. Another run may take it once its owner has died, or has not renewed it for a minute."""

import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec

from profetl.errors import ProfetlError
from profetl.storage.location import Location

NAME = ".lock"
LEASE_S = 60
# The tokens of this process's running jobs. A lock with our process id and another token was left by a job that
# ended while storage was down.
_HELD: set[str] = set()


class _Owner(msgspec.Struct):
    token: str
    host: str
    pid_space: str  # containers on one host may share a name, but not their process ids
    pid: int
    expires: float

    def is_gone(self) -> bool:
        if time.time() > self.expires:
            return True
        if os.name != "posix" or (self.host, self.pid_space) != (socket.gethostname(), _pid_space()):
            return False
        if self.pid == os.getpid():
            return self.token not in _HELD
        try:
            os.kill(self.pid, 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
        with suppress(OSError):  # a zombie: in a container, nothing may ever collect a killed process
            return Path(f"/proc/{self.pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"Z")
        return False


class Lease:
    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._file = folder / NAME
        self._token = uuid.uuid4().hex
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def __enter__(self) -> Self:
        for _ in range(3):
            with suppress(FileExistsError):
                self._file.create(self._claim())
            owner = self._owner()
            if owner is None:  # its owner may be between creating and writing it
                time.sleep(0.5)
                owner = self._owner()
            if owner and owner.token == self._token:
                _HELD.add(self._token)
                self._renewer.start()
                return self
            if owner and not owner.is_gone():
                raise ProfetlError(
                    f"{self._folder}: another run (process {owner.pid} on {owner.host}) is writing here."
                    f" Wait for it, or choose another output. The lock of a dead run expires within {LEASE_S} s."
                )
            self._file.unlink()
        raise ProfetlError(f"{self._file}: the lock could not be taken. Check that no other run uses this output.")

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._renewer.join()
        _HELD.discard(self._token)
        with suppress(ProfetlError, OSError):  # if storage is down, the lease expires by itself
            self.confirm()
            self._file.unlink()

    def confirm(self) -> None:
        """Call before changing what is published: a run that stalled for long may have lost its lock."""
        owner = self._owner()
        if owner is None or owner.token != self._token:
            raise ProfetlError(f"{self._folder}: another run has taken over this output, so this one stops.")

    def _keep_renewing(self) -> None:
        while not self._released.wait(LEASE_S / 6):
            with suppress(ProfetlError, OSError):
                self.confirm()
                self._file.write(self._claim())

    def _claim(self) -> bytes:
        owner = _Owner(self._token, socket.gethostname(), _pid_space(), os.getpid(), time.time() + LEASE_S)
        return msgspec.json.encode(owner)

    def _owner(self) -> _Owner | None:
        try:
            return msgspec.json.decode(self._file.read(), type=_Owner)
        except (FileNotFoundError, msgspec.DecodeError):
            return None


def _pid_space() -> str:
    try:
        return str(Path("/proc/self/ns/pid").readlink())
    except OSError:
        return ""
