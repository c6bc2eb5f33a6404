"""Find a few small objects in a large JSON text, without parsing the rest.

Discovery uses this module, so it imports no NumPy or Arrow.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from profetl.formats.json import surrogates

_OBJECT_BYTES = 1 << 10  # on either side of the word that is searched for
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str)


def overlapping(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Each block with the end of the text before it, so that a small object is whole in at least one."""
    text = b""
    for block in blocks:
        text = text[-2 * _OBJECT_BYTES :] + block
        yield text


def objects_near(word: bytes, blocks: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    """The two objects that open last before each `word`: for a trace event, itself and perhaps its `args`.

    Numbers stay text. An object that lies near the end of a block comes twice.
    """
    for text in overlapping(blocks):
        at = -1
        while (at := text.find(word, at + 1)) >= 0:
            before = text[max(at - _OBJECT_BYTES, 0) : at]
            around = surrogates.replaced((before + text[at : at + _OBJECT_BYTES]).decode("latin-1"))
            for brace in list(re.finditer(rb"\{", before))[-2:]:
                with suppress(ValueError, RecursionError):
                    yield _DECODER.raw_decode(around, brace.start())[0]
