"""A spreadsheet runs a cell that opens like a formula, unless an apostrophe comes first."""

import pyarrow as pa
import pyarrow.compute as pc

_OPENS_FORMULA = r"[-+=@\t\r]"
_SIGNED_NUMBERS = r"^[-+][\d.,;]*$"  # such as the shape `-1,128`, which cannot run anything


def guard_formulas(texts: pa.Array, *, is_read_back: bool = False) -> pa.Array:
    """An apostrophe before each text that a spreadsheet would run.

    For a file that `is_read_back`, text that only looks guarded gets one too, so that `unguard_formulas` restores
    every text. Other files are read as they are, so their signed numbers stay bare.
    """
    if is_read_back:
        needs_guard = pc.match_substring_regex(texts, f"^'*{_OPENS_FORMULA}")
    else:
        is_formula = pc.match_substring_regex(texts, f"^{_OPENS_FORMULA}")
        needs_guard = pc.and_not(is_formula, pc.match_substring_regex(texts, _SIGNED_NUMBERS))
    return pc.if_else(needs_guard, pc.binary_join_element_wise("'", texts, ""), texts)


def unguard_formulas(texts: pa.Array) -> pa.Array:
    if not pc.starts_with(texts, "'").true_count:
        return texts
    return pc.replace_substring_regex(texts, f"^'('*{_OPENS_FORMULA})", r"\1")
