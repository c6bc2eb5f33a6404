"""What a trace format provides, and running it over a projection."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol, TypeVar

import pyarrow as pa

from profetl.writers.timeline.projection import Chunk, Projection, Track

Bytes = bytes | memoryview
Item, Result = TypeVar("Item"), TypeVar("Result")

_MAX_THREADS = 4  # beyond these, reading the next chunk is what takes the time


class Encoder(Protocol):
    def head(self) -> bytes: ...

    def tracks(self, tracks: list[Track], *, are_extra: bool) -> bytes:
        """Declare lanes, and unless they are extra ones, their layers and cards."""

    def chunk(self, chunk: Chunk) -> list[Bytes]:
        """Called from several threads at once."""

    def tail(self) -> bytes: ...


def encoded(projection: Projection, encoder: Encoder, pack: Callable[[Bytes], Bytes] | None = None) -> Iterator[Bytes]:
    """All of a projection, each piece passed through `pack`."""

    def encode(item: list[Track] | Chunk) -> list[Bytes]:
        pieces = encoder.chunk(item) if isinstance(item, Chunk) else [encoder.tracks(item, are_extra=True)]
        return [pack(piece) if pack else piece for piece in pieces if len(piece)]

    declarations = encoder.tracks(projection.tracks, are_extra=False)
    yield pack(declarations) if pack else declarations
    for pieces in in_threads(encode, projection):
        yield from pieces


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, a few items ahead. Arrow and NumPy work outside the interpreter's lock."""
    threads = min(pa.cpu_count(), _MAX_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
