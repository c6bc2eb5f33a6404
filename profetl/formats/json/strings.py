"""Mend an object whose only fault lies inside its strings: a control byte, a bare backslash or a bare quote.

With a bare quote, the string's end is not known. Each quote that JSON goes on from is tried, until the object is whole:

    {"name": "say "a", "b": c", "ph": "X"}
                    ^         ^             the first leaves `c"`, which is no JSON; the second is the end

Text that was lost or overwritten must not pass for this, so a string never takes in a run of zeros or an event's keys.
"""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

_MOST_TRIES = 64
_STRING = re.compile(r'(:\s*)?"(?:[^"\\]++|\\.)*+"?', re.DOTALL)  # with the colon before it, if it is a value
_POSSIBLE_END = re.compile(r'"(?=\s*(?:,\s*"[^"\\]*"\s*:|\}))')
_LOST_TEXT = re.compile(r'\0\0|"(?:ph|pid|tid|ts|dur|cat|args)"\s*:|\}\s*,\s*\{\s*"')
# A value that runs into the middle of a later key, or into the next event's name.
_END_OF_KEY = re.compile(r'[^"]*"(?:name")?\s*:')
_AFTER_OBJECT = re.compile(r"\s*(?:,?\s*[{\]]|,?\s*\Z)")
_SPECIAL = re.compile(r'(\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})|["\\\0-\x1f]')  # a whole escape, or a bare character


def mended(text: str, key: str | None) -> tuple[str, int] | None:
    """The object that `text` starts with as valid JSON, and its length in `text`. None if it has other damage.

    An object without `key` has lost more than a string.
    """
    tries = [(text, 0)]  # each with the position up to which its strings are settled
    for _ in range(_MOST_TRIES):
        if not tries:
            break
        tried, settled = tries.pop()
        try:
            keys, end = _DECODER.raw_decode(tried)
        except json.JSONDecodeError as error:
            tries += reversed(list(_with_string_escaped(tried, settled, error.pos)))
        except KeyError:
            continue
        else:
            if _AFTER_OBJECT.match(tried, end) and (key is None or key in keys):
                return tried[:end], end - (len(tried) - len(text))
    return None


def _with_string_escaped(text: str, settled: int, fault: int) -> Iterator[tuple[str, int]]:
    """The text with the last string value before the fault escaped, for each end that it may have."""
    values = [found.end(1) + 1 for found in _STRING.finditer(text, settled, fault + 1) if found[1]]
    if not values:
        return
    start = values[-1]
    lost = _END_OF_KEY.match(text, start) or _LOST_TEXT.search(text, start)
    for _, end in zip(range(_MOST_TRIES), _POSSIBLE_END.finditer(text, start), strict=False):
        if lost and end.start() > lost.start():
            return
        content = text[start : end.start()]
        if re.search(r'\{\s*"', content) and content.count("{") > content.count("}"):
            continue  # it would end inside an object, which may be the next event
        head = f'{text[:start]}{_escaped(content)}"'
        yield head + text[end.end() :], len(head)


def _escaped(content: str) -> str:
    r"""Where bare backslashes are no rarer than escapes, its writer escaped nothing: `D:\work\train.py` has no tab."""
    specials = list(_SPECIAL.finditer(content))
    if sum(found[0] == "\\" for found in specials) >= sum(bool(found[1]) for found in specials):
        return re.sub(r'["\\\0-\x1f]', lambda found: _escape(found[0]), content)
    return _SPECIAL.sub(lambda found: found[1] or _escape(found[0]), content)


def _escape(character: str) -> str:
    return json.dumps(character if character in '"\\\t\r\n' else "\ufffd")[1:-1]


def _with_distinct_keys(members: list[tuple[str, Any]]) -> Collection[str]:
    """A key that comes twice shows that parts of two objects have met."""
    if len(keys := dict(members)) < len(members):
        raise KeyError
    return keys


_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, object_pairs_hook=_with_distinct_keys)
