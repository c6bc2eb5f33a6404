"""What a trace format provides, and running it over a projection."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Protocol, TypeVar

from profetl import resources
from profetl.columns.threads import map_ahead
from profetl.writers.timeline.projection import Chunk, Projection, Track

Bytes = bytes | memoryview
Item = TypeVar("Item")


class Encoder(Protocol):
    def head(self) -> bytes: ...

    def tracks(self, tracks: list[Track], *, are_extra: bool) -> bytes:
        """Declare lanes, and unless they are extra ones, their layers and cards."""

    def chunk(self, chunk: Chunk) -> Iterable[Bytes]:
        """Called from several threads at once."""

    def tail(self) -> bytes: ...


def encoded(projection: Projection, encoder: Encoder, pack: Callable[[Bytes], Bytes] | None = None) -> Iterator[Bytes]:
    """All of a projection as blocks of bytes, each passed through `pack`."""

    def encode(item: list[Track] | Chunk) -> Iterable[Bytes]:
        blocks = encoder.chunk(item) if isinstance(item, Chunk) else [encoder.tracks(item, are_extra=True)]
        return map(pack, blocks) if pack else blocks

    declarations = encoder.tracks(projection.tracks, are_extra=False)
    yield pack(declarations) if pack else declarations
    yield from in_threads(encode, projection)


def in_threads(encode: Callable[[Item], Iterable[Bytes]], items: Iterable[Item]) -> Iterator[Bytes]:
    """Every item's bytes in order, encoded a few items ahead."""

    def begin(item: Item) -> Iterator[Bytes]:
        """Encode only so much ahead. The rest of a large item, such as one with long call stacks, is left for later."""
        blocks, ready, size = iter(encode(item)), [], 0
        while size < resources.current().spool_bytes // 4 and (block := next(blocks, None)) is not None:
            ready.append(block)
            size += len(block)
        return chain(ready, blocks)

    for blocks in map_ahead(begin, items):
        yield from blocks
