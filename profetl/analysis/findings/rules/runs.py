"""Runs of kernels that one kernel could replace.

Each kernel is one letter of a text, so that a known fusion is a regular expression. What those leave is searched for
runs of vector kernels that recur.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from profetl.analysis.findings.rules.op_times import moments, op_times
from profetl.analysis.findings.rules.rule import LEAST_SAVING
from profetl.analysis.replay.model import Model
from profetl.analysis.units import listed
from profetl.columns.arrays import Ints, Mask, distinct, ints
from profetl.columns.joins import gather
from profetl.columns.keys import firsts
from profetl.columns.segments import greatest, heaviest, spread_out, sums

FEWEST_RUNS, FEWEST_KERNELS, MOST_KERNELS = 6, 3, 32  # of a run that has no known call


class Fusion(NamedTuple):
    what: str
    call: str
    kernels: str  # a regular expression over the words of `_WORDS`


FUSIONS = (
    Fusion("Attention", "npu_fusion_attention", "matmul (mul|add|mask|cast|copy)* softmax (cast|dropout|copy)* matmul"),
    Fusion("An RMS norm", "npu_rms_norm", "cast? (square|mul) mean add rsqrt mul cast? mul?"),
    Fusion("A rotary embedding", "npu_rotary_mul", "(copy* mul)? copy* neg copy* concat (copy* mul)+ add"),
    Fusion("A masked softmax", "npu_scaled_masked_softmax", "mul? mask cast? softmax"),
    Fusion("A SwiGLU", "npu_swiglu", "copy* silu copy? mul"),
    Fusion("A GeGLU", "npu_geglu", "copy* gelu copy? mul"),
    Fusion("An addition with a layer norm", "npu_add_layer_norm", "add layernorm"),
)

# The kernel types of each word, less a version such as `V2` or `D`.
_WORDS = {
    "add": "Adds?",
    "cast": "Cast",
    "concat": "Concat",
    "copy": "Transpose|Slice|StridedSlice|AsStrided|SplitV?|BroadcastTo|TensorMove",
    "dropout": "Drop[Oo]utDoMask",
    "gelu": "(Fast)?Gelu",
    "layernorm": "LayerNorm",
    "mask": "MaskedFill|Select",
    "matmul": "BatchMatMul",
    "mean": "ReduceMean",
    "mul": "Muls?|RealDiv",
    "neg": "Neg",
    "rsqrt": "Rsqrt",
    "silu": "Swish|Silu",
    "softmax": "Softmax",
    "square": "Pows?|Square",
}
_LETTERS = {word: chr(ord("a") + at) for at, word in enumerate(_WORDS)}
_TYPES = re.compile("(?:" + "|".join(f"(?P<{word}>{types})" for word, types in _WORDS.items()) + r")(V\d)?D?")
_OTHER = ord(".")
_VECTOR_FAMILIES = ("elementwise", "reduction", "copy")
# These are fused already, or are put in by the framework.
_NOT_FUSIBLE = ("Apply", "Foreach", "Rotary", "SwiGlu", "GeGlu", "TransData")


class Runs(NamedTuple):
    table: pa.Table  # a row for each kind of run on each card
    is_claimed: Mask  # per op: it is in one of them


class _Kind(NamedTuple):
    what: str
    call: str | None
    first: Ints  # op of each run
    length: Ints


def find_runs(model: Model, groups: pa.Table, group: Ints) -> Runs:
    """`group` is each op's row in `groups`, or -1."""
    codes, names = distinct(groups["kernel_type"].combine_chunks())
    types, of_group = names.to_pylist(), ints(codes)
    kernel_type = gather(of_group, group)
    is_vector = np.isin(groups["family"].to_numpy(), _VECTOR_FAMILIES) & (groups["core_type"].to_numpy() != "AI_CPU")
    is_vector &= ~np.array([name.startswith(_NOT_FUSIBLE) for name in types])[of_group]
    letters = gather(np.array([_letter(name) for name in types], np.uint8), kernel_type, _OTHER)
    is_product = letters == ord(_LETTERS["matmul"])

    tables, is_claimed = [], np.zeros(len(group), np.bool_)

    def claim(kind: _Kind) -> None:
        run, position = spread_out(kind.length)
        op = kind.first[run] + position
        if table := _measured(model, kind, run, op, is_product[op]):
            tables.append(table)
            is_claimed[op], letters[op] = True, _OTHER

    for fusion in FUSIONS:
        if len(first_and_length := _matches(model, fusion, letters)):
            claim(_Kind(fusion.what, fusion.call, *first_and_length.T))
    is_open = gather(is_vector, group, False) & ~is_claimed
    for kind in _recurring(model, np.where(is_open, kernel_type, -1), types):
        claim(kind)
    return Runs(pa.concat_tables(tables) if tables else pa.table({}), is_claimed)


def _letter(kernel_type: str) -> int:
    match = _TYPES.fullmatch(kernel_type)
    return next((ord(_LETTERS[word]) for word in _WORDS if match and match[word]), _OTHER)


def _matches(model: Model, fusion: Fusion, letters: np.ndarray[tuple[int, ...], np.dtype[np.uint8]]) -> Ints:
    """The first op and the length of each."""
    text = letters.tobytes()
    if any(_LETTERS[word].encode() not in text for word in fusion.kernels.split() if word in _LETTERS):
        return np.empty((0, 2), np.int64)
    pattern = re.sub(r"[a-z]+", lambda word: _LETTERS[word[0]], fusion.kernels).replace(" ", "")
    # A bounded repeat keeps the search linear in a long run of copies.
    pattern = pattern.replace("*", "{0,8}").replace("+", "{1,2}")
    first, end = np.array([match.span() for match in re.finditer(pattern.encode(), text)], np.int64).reshape(-1, 2).T
    on_one_card: Mask = model.ops.card[first] == model.ops.card[end - 1]
    return np.stack([first, end - first], axis=1)[on_one_card]


def _recurring(model: Model, kernel_type: Ints, types: list[str]) -> Iterator[_Kind]:
    """Whole runs of kernels that have a type here, by their sequence of types."""
    first = np.flatnonzero(firsts(kernel_type >= 0, model.ops.card))
    length = np.diff(first, append=len(kernel_type))
    fits = (kernel_type[first] >= 0) & (length >= FEWEST_KERNELS) & (length <= MOST_KERNELS)
    first, length = first[fits], length[fits]
    run, position = spread_out(length)
    weights = np.random.default_rng(0).integers(1 << 62, size=(MOST_KERNELS, len(types)))
    signature = sums(weights[position, kernel_type[first[run] + position]], run, len(first))
    _, sequence, count = np.unique(signature, return_inverse=True, return_counts=True)
    times = op_times(model)
    on_path = sums((times.path + times.gap)[first[run] + position], sequence[run], len(count))
    for number in np.flatnonzero((count >= FEWEST_RUNS) & (on_path >= LEAST_SAVING * model.total_ns)):
        own = np.flatnonzero(sequence == number)
        kernels = kernel_type[first[own[0]] : first[own[0]] + length[own[0]]]
        yield _Kind(listed([types[at] for at in kernels], 6), None, first[own], length[own])


def _measured(model: Model, kind: _Kind, run: Ints, op: Ints, is_product: Mask) -> pa.Table | None:
    """A fused kernel takes as long as the run's matrix products, or else as its longest kernel."""
    ops, times, runs = model.ops, op_times(model), len(kind.first)
    path = sums(times.path[op] + times.gap[op] * (op != kind.first[run]), run, runs)
    stays = sums(times.path[op] * is_product, run, runs) if is_product.any() else greatest(times.path[op], run, runs)
    card = ops.card[kind.first]
    is_recurring = np.bincount(card)[card] >= (2 if kind.call else FEWEST_RUNS)
    spare = (path - stays) * is_recurring // (1 if kind.call else 2)  # not all neighbours feed each other
    if spare.sum() < LEAST_SAVING * model.total_ns:
        return None
    cards, card = np.unique(card, return_inverse=True)
    figures = {"count": np.ones(runs, np.int64), "total_ns": sums(ops.dur[op], run, runs), "path_ns": path}
    totals = {name: sums(values, card, len(cards)) for name, values in (figures | {"spare_ns": spare}).items()}
    shown = heaviest(spare, card, len(cards))
    return pa.table(
        {"what": [kind.what] * len(cards), "call": pa.array([kind.call] * len(cards), pa.string())}
        | {"kernels": kind.length[shown], "kernel_ns": times.kernel_ns[cards]}
        | totals
        | moments(model, kind.first[shown], (kind.first + kind.length - 1)[shown])
    )
