"""The host's two dictionaries: texts by hash, and the names of record types."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from profetl.columns.arrays import Mask, dictionary_array, ints, mask
from profetl.diagnostics import Code, Diagnostic
from profetl.readers.raw.record_file import RecordFile

UNKNOWN_HASH = Code(
    "raw.unknown_hash",
    "warning",
    "Records name texts by hashes that `hash_dic` does not hold, so those names are null. The dictionary is "
    "incomplete or another run's, or the records are in an unknown layout. The count is of distinct hashes.",
    "Copy the folder again. If it is whole, distrust the other fields of those records, and run `profetl verify`.",
)

Codes = NDArray[np.int32]
NO_TEXT = -1


class Texts:
    """A dictionary encoding of every name in a `PROF_*` directory, so that joins carry integer codes."""

    def __init__(self, hash_dic: RecordFile, type_info_dic: RecordFile) -> None:
        self._codes: dict[str, int] = {}
        self._array = pa.array([], pa.string())
        self._path, self._unknown = hash_dic.path, set[int]()
        self._matches: dict[str, Mask] = {}
        hashed = {int(key): text for key, text in _entries(hash_dic, r"(\d{1,20}):(.*)") if int(key) < 2**64}
        self.is_whole = bool(hash_dic) and not hash_dic.has_reported_loss
        self._hashes = pa.array(list(hashed), pa.uint64())
        self._hash_codes = np.array([*map(self.code, hashed.values()), NO_TEXT], np.int32)
        entries = _entries(type_info_dic, r"(\d{1,5})_(\d{1,10}):(.*)")
        self.type_names = {(int(level), int(number)): name for level, number, name in entries}

    def code(self, text: str | None) -> int:
        return NO_TEXT if text is None else self._codes.setdefault(text, len(self._codes))

    def of_hashes(self, hashes: NDArray[np.uint64]) -> Codes:
        """Every hash is looked up here, so that none that is unknown passes unremarked."""
        hashes = np.ascontiguousarray(hashes)
        found = pc.index_in(pa.array(hashes), self._hashes)
        rows = ints(found)
        if found.null_count:
            self._unknown.update(hashes[(rows < 0) & _is_hash(hashes)].tolist())
        return self._hash_codes[rows]

    def lacks(self, hashes: NDArray[np.uint64]) -> Mask:
        return _is_hash(hashes) & ~mask(pc.is_in(pa.array(np.ascontiguousarray(hashes)), self._hashes))

    def unknown_hashes(self) -> Diagnostic:
        return UNKNOWN_HASH("hashes are in no dictionary", file=self._path, count=len(self._unknown))

    def of_numbers(self, numbers: NDArray[Any], names: dict[int, str], *, or_digits: bool = True) -> Codes:
        """The codes of an enumeration's names. A number with no name is shown as it is."""
        distinct = pa.array(np.ascontiguousarray(numbers)).dictionary_encode()
        known = [self.code(names.get(n, str(n) if or_digits else None)) for n in distinct.dictionary.to_pylist()]
        return np.array(known, np.int32)[ints(distinct.indices)]

    def translated(self, codes: NDArray[Any], names: dict[str, str]) -> Codes:
        """The codes of the texts that `names` gives for these texts."""
        by_code = {self.code(text): name for text, name in names.items()}
        return self.of_numbers(codes, by_code, or_digits=False)

    def matches(self, codes: NDArray[Any], pattern: str) -> Mask:
        """Whether each text holds the regular expression."""
        known = self._matches.get(pattern, np.empty(0, np.bool_))
        if len(known) < len(self._codes):
            newer = mask(pc.match_substring_regex(self._all().slice(len(known)), pattern))
            known = self._matches[pattern] = np.append(known, newer)
        return np.asarray(np.append(known, False)[codes])

    def column(self, codes: NDArray[Any]) -> pa.DictionaryArray:
        return dictionary_array(codes, self._all())

    def named(self, hashes: NDArray[np.uint64]) -> pa.DictionaryArray:
        """The texts of hashes as a column, with null for those that the dictionary lacks."""
        return self.column(self.of_hashes(hashes))

    def _all(self) -> pa.Array:
        if len(self._array) != len(self._codes):
            self._array = pa.concat_arrays([self._array, pa.array(list(self._codes)[len(self._array) :], pa.string())])
        return self._array


def _is_hash(values: NDArray[np.uint64]) -> Mask:
    """Fields for hashes also hold 0 or all ones for no text, and small numbers such as a step's."""
    return np.asarray((values >= 2**32) & (values < 2**64 - 1))


def _entries(file: RecordFile, pattern: str) -> list[tuple[str, ...]]:
    entry = re.compile(pattern, re.DOTALL)
    return [found.groups() for line in file.lines() if (found := entry.fullmatch(line))]
