"""A lock on an output folder. Another run may take it once its owner has died, or has not renewed it for a minute.

Some stores refuse a create-only write and some ignore it, so the lock does not rest on one. A run that finds the lock
free writes a ticket of its own, and then lists the tickets. Of two runs, the one that lists later sees both tickets,
so at most one sees only its own. Only that one may write the lock; the others withdraw and try again.
"""

import os
import random
import socket
import threading
import time
import uuid
from concurrent.futures import wait
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec

from profetl.errors import ProfetlError, StorageError
from profetl.storage.location import Location
from profetl.storage.waiting import detached

NAME = ".lock"
LEASE_S = 60
_TICKET = f".{NAME}.ticket_"  # named like a draft of the lock, which no run takes for a user's file
_TRIES = 10
_HURRY_S = 2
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
        _HELD.add(self._token)
        try:
            for attempt in range(_TRIES):
                self._refuse_if_held()
                if self._take():
                    self._renewer.start()
                    return self
                time.sleep(random.uniform(0, 0.1 * (attempt + 1)))
            raise ProfetlError(
                f"{self._folder}: another run is starting here. Wait for it, or choose another output."
                f" The lock of a dead run expires within {LEASE_S} s."
            )
        except BaseException:
            _HELD.discard(self._token)
            raise

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._released.set()
        self._renewer.join(_HURRY_S if failure else None)
        with suppress(ProfetlError, OSError):  # if storage is down, the lease expires by itself
            if not self._renewer.is_alive():
                self.confirm(hurried=bool(failure))
                self._file.unlink()
        _HELD.discard(self._token)

    def confirm(self, *, hurried: bool = False) -> None:
        """Call before changing what is published: a run that stalled for long may have lost its lock.

        After a failure be `hurried`, or a store that has gone away is waited for a second time.
        """
        reading = detached(lambda: _owner_in(self._file))
        if not wait([reading], _HURRY_S if hurried and not self._file.local else None).done:
            raise StorageError(f"{self._file}: the store does not answer.")
        owner = reading.result()
        if owner is None or owner.token != self._token:
            raise ProfetlError(f"{self._folder}: another run has taken over this output, so this one stops.")

    def _refuse_if_held(self) -> None:
        if (owner := _owner_in(self._file)) and not owner.is_gone():
            raise ProfetlError(
                f"{self._folder}: another run (process {owner.pid} on {owner.host}) is writing here."
                f" Wait for it, or choose another output. The lock of a dead run expires within {LEASE_S} s."
            )

    def _take(self) -> bool:
        ticket = self._folder / f"{_TICKET}{self._token}.tmp"
        ticket.create(self._claim())
        names = set(self._folder.children()) - {ticket.name}
        rivals = [_owner_in(self._folder / name) for name in names if name.startswith(_TICKET)]
        owner = _owner_in(self._file)  # read last: a rival writes the lock before it withdraws its ticket
        is_free = all(other is None or other.is_gone() for other in (*rivals, owner))
        if is_free:
            try:
                if NAME in names:
                    self._file.unlink()
                self._file.create(self._claim())
            except FileExistsError:  # NFS may list from a cache, but its exclusive create is exact
                is_free = False
        ticket.unlink()
        return is_free

    def _keep_renewing(self) -> None:
        while not self._released.wait(LEASE_S / 6):
            with suppress(ProfetlError, OSError):
                self.confirm()
                if not self._released.is_set():
                    self._file.write(self._claim())

    def _claim(self) -> bytes:
        owner = _Owner(self._token, socket.gethostname(), _pid_space(), os.getpid(), time.time() + LEASE_S)
        return msgspec.json.encode(owner)


def _owner_in(file: Location) -> _Owner | None:
    try:
        return msgspec.json.decode(file.read(), type=_Owner)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def _pid_space() -> str:
    try:
        return str(Path("/proc/self/ns/pid").readlink())
    except OSError:
        return ""
