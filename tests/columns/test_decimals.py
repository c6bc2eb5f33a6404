from decimal import ROUND_HALF_UP, Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from profetl.columns import decimals


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1736408883704643.212", 1736408883704643212),
        ("1999408883704643.2125", 1999408883704643213),
        ("10.46021875", 10460),
        ("0.0005", 1),
        ("-0.0005", -1),
        ("0.0010000000474974513", 1),
        ("1.7364088837046432e+15", 1736408883704643200),
        ("2e-05", 0),
        (" 5\t", 5000),
        ("9" * 17, None),
        ("9" * 26, None),
        ("1" + "0" * 60, None),
        ("1e400", None),
        ("1e999999999999999999999", None),
        ("N/A", None),
        ("NaN", None),
        ("1_0", None),
        ("1.2.3", None),
        ("-", None),
        ("", None),
    ],
)
def test_microseconds_become_exact_nanoseconds(text, expected):
    assert decimals.scaled(pa.array([text]), 3).to_pylist() == [expected]
    assert decimals.scaled(pa.array(["x", None, text, "1.5"]).slice(1), 3).to_pylist() == [None, expected, 1500]


@given(st.lists(st.decimals(-(10**15), 4 * 10**15, places=6)), st.sampled_from([0, 3]))
def test_rounding_agrees_with_decimal_arithmetic(values, digits):
    expected = [int((value * 10**digits).quantize(Decimal(1), ROUND_HALF_UP)) for value in values]
    assert decimals.scaled(pa.array([f"{value:f}" for value in values], pa.string()), digits).to_pylist() == expected


def test_integers_and_floats_leave_null_what_is_no_number():
    texts = pa.array(["12", "12.0", "1.2e1", "18446744073709551615", "x", "inf"])
    assert decimals.integers(texts).to_pylist() == [12, 12, 12, None, None, None]
    assert decimals.floats(texts).to_pylist() == [12, 12, 12, 2.0**64, None, None]
