"""JSON can escape half of a surrogate pair, which Python decodes and no output can hold."""

import re

# The first group matches what must stay: an escape that is whole.
_ESCAPES = re.compile(r"(\\[^u]|\\u[dD][89abAB]..\\u[dD][c-fC-F]..)|\\u[dD][89a-fA-F]..")


def replaced(text: str) -> str:
    """JSON text of the same length, in which each such half is U+FFFD."""
    return _ESCAPES.sub(lambda found: found[1] or r"\ufffd", text)
