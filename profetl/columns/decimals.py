"""Numbers from text. Decimal times become integers without passing through a float."""

from decimal import ROUND_HALF_UP, Context, Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profetl.columns.arrays import combine_chunks, mask

_PLAIN = r"^-?\d{1,18}(\.\d{1,18})?$"
_FLOAT = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_LARGEST = 2**62  # leaves room to add a duration or an offset
_EXACT = Context(prec=60, rounding=ROUND_HALF_UP)


def scaled(texts: pa.Array | pa.ChunkedArray, digits: int) -> pa.Array:
    """Decimal text times 10^digits, rounded half up, as int64. What is no number, or is too large, is null.

    `scaled(texts, 3)` turns microseconds into nanoseconds.
    """
    texts = combine_chunks(texts).cast(pa.string())
    if texts.null_count == len(texts):
        return pa.nulls(len(texts), pa.int64())
    if _looks_plain(texts):
        try:
            return _plain(texts, digits)
        except pa.ArrowInvalid:
            pass
    texts = pc.utf8_trim_whitespace(texts)
    is_plain = pc.match_substring_regex(texts, _PLAIN)
    plain = _plain(pc.if_else(is_plain, texts, None), digits)
    odd = pc.if_else(is_plain, None, texts).dictionary_encode()
    values = pa.array([_exact(text, digits) for text in odd.dictionary.to_pylist()], pa.int64())
    return pc.coalesce(plain, values.take(odd.indices))


def integers(texts: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Whole numbers, also when they are written `12.0` or `1.2e1`. Anything else is null."""
    try:
        return combine_chunks(texts).cast(pa.int64())
    except pa.ArrowInvalid:
        return scaled(texts, 0)


def floats(texts: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Finite numbers. Anything else is null."""
    texts = combine_chunks(texts).cast(pa.string())
    try:
        values = texts.cast(pa.float64())
    except pa.ArrowInvalid:
        texts = pc.utf8_trim_whitespace(texts)
        values = pc.if_else(pc.match_substring_regex(texts, _FLOAT), texts, None).cast(pa.float64())
    finite = pc.is_finite(values)
    return values if finite.false_count == 0 else pc.if_else(finite, values, None)


def rounded(values: pa.Array, factor: float) -> pa.Array:
    """Floats times `factor`, as int64. For sizes and counts; times use `scaled`."""
    with np.errstate(over="ignore"):
        exact = np.asarray(values.fill_null(0.0)) * factor
    fits = np.abs(exact) < _LARGEST
    return pa.array(np.rint(np.where(fits, exact, 0)).astype(np.int64), mask=~(fits & mask(values.is_valid())))


def _looks_plain(texts: pa.Array) -> bool:
    """Arrow's unchecked cast overflows silently on an exponent or on very many digits."""
    offsets = np.frombuffer(texts.buffers()[1], np.int32)[texts.offset : texts.offset + len(texts) + 1]
    characters = np.frombuffer(texts.buffers()[2], np.uint8)[offsets[0] : offsets[-1]]
    return bool(np.diff(offsets).max() <= 27 and characters.max(initial=0) <= ord("9"))


def _plain(texts: pa.Array, digits: int) -> pa.Array:
    """Cut to one more digit than is kept, then divide that 128-bit integer by ten, rounding."""
    decimals = texts.cast(pa.decimal128(38, digits + 1), safe=False)
    words = np.frombuffer(decimals.buffers()[1], np.uint64, 2 * len(texts), 16 * decimals.offset)
    low, high = words[0::2], words[1::2]
    negative = high.view(np.int64) < 0
    if any_negative := negative.any():
        low, high = np.where(negative, -low, low), np.where(negative, ~high + (low == 0), high)
    tenths = low // np.uint64(10)
    remainder = low - tenths * np.uint64(10) + high * np.uint64(2**64 % 10)
    values = tenths + high * np.uint64(2**64 // 10) + (remainder + np.uint64(5)) // np.uint64(10)
    missing = (high > 2) | (values >= _LARGEST)
    if texts.null_count:
        missing |= np.asarray(texts.is_null())
    signed = values.view(np.int64)
    return pa.array(np.where(negative, -signed, signed) if any_negative else signed, mask=missing)


def _exact(text: str, digits: int) -> int | None:
    try:
        value = Decimal(text)
        if not value.is_finite() or "_" in text or value.adjusted() > 19:
            return None
        result = int(_EXACT.to_integral_value(_EXACT.scaleb(value, digits)))
    except ArithmeticError:
        return None
    return result if abs(result) < _LARGEST else None
