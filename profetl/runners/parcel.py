"""What the launcher and Beam's workers hand each other through the output's store.

Each file is signed with a key of the run, so that nothing else in the bucket is ever unpickled.
"""

import hmac
import io
import pickle
from collections.abc import Sequence
from typing import Any

from profetl.errors import ProfetlError
from profetl.storage.location import Location

_SIGNATURE_BYTES = 32


def send(file: Location, payload: bytes, key: bytes) -> None:
    file.write(hmac.digest(key, payload, "sha256") + payload)


def receive(file: Location, key: bytes) -> bytes:
    data = file.read()
    signature, payload = data[:_SIGNATURE_BYTES], data[_SIGNATURE_BYTES:]
    if not hmac.compare_digest(signature, hmac.digest(key, payload, "sha256")):
        raise ProfetlError(f"{file}: this run did not write this. Check what else writes to the output.")
    return payload


def pack(value: object) -> tuple[bytes, list[Any]]:
    """The pickle, and apart from it the locations' options and signed URLs, which must not be written to a store."""
    secrets: list[Any] = []

    def position(secret: object) -> int:
        if secret not in secrets:
            secrets.append(secret)
        return secrets.index(secret)

    class Packer(pickle.Pickler):
        def persistent_id(self, item: object) -> tuple[str | int, int] | None:
            if not isinstance(item, Location):
                return None
            return item.url if str(item) == item.url else position(item.url), position(item.options)

    Packer(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue(), secrets


def unpack(payload: bytes, secrets: Sequence[Any]) -> Any:
    class Unpacker(pickle.Unpickler):
        def persistent_load(self, reference: tuple[str | int, int]) -> Location:
            url, options = reference
            return Location(url if isinstance(url, str) else secrets[url], secrets[options])

    return Unpacker(io.BytesIO(payload)).load()
