"""Choose each card's offset: given by hand, estimated, from its start, or none."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from profetl.align.captures import Card
from profetl.align.clocks import Clocks
from profetl.align.ops import Ops
from profetl.align.pairing import Pairing
from profetl.diagnostics import Code, Diagnostics
from profetl.errors import UsageError, did_you_mean

UNLINKED = Code(
    "align.unlinked",
    "warning",
    "No matched collective connects a card to its capture's reference, so the two clocks cannot be compared.",
    "Profile the same steps on all cards, with communication. Or give `--offset CARD=NS`, or use `--align start`.",
)
WEAK = Code(
    "align.weak",
    "info",
    "Only sends and receives, or collectives with a root, connect a card to the reference. These do not end together.",
    "Nothing: `cards.align_error_ns` is wider for it. One all-reduce over all ranks in the window would tighten it.",
)
SHIFTED = Code(
    "align.shifted",
    "info",
    "A card numbers a group's collectives unlike its partner: it started profiling at another moment, or lost some.",
    "Nothing. They were matched by their times; join on `collective_arrivals.match`, not on the name or `seq`.",
)
CONTRADICTED = Code(
    "align.contradicted",
    "warning",
    "A group's collectives give an offset that better measurements contradict, so that group was left out.",
    "Check in a trace that the card's collectives end with its partners'. If not, give `--offset CARD=NS`.",
)
UNUSED = Code(
    "align.offset_unused",
    "warning",
    "`watch` converted a window that has no card for one of the pipeline file's offsets.",
    "Nothing, if the offset is meant for another window or a missing rank. Otherwise correct its key.",
)


def given_offsets(cards: list[Card], offsets_ns: Mapping[str, int], spare: Diagnostics | None) -> dict[int, int]:
    """By the card's position. A key is `RANK`, `CAPTURE:RANK` or a card's name.

    One that matches no card is reported to `spare`, or else refused.
    """
    if not offsets_ns:
        return {}
    known: dict[str, list[int]] = defaultdict(list)
    for at, card in enumerate(cards):
        ranked = () if card["rank"] is None else (str(card["rank"]), f"{card['capture']}:{card['rank']}")
        for key in {card["name"], *ranked}:
            known[key].append(at)
    keys: dict[int, str] = {}
    for key in offsets_ns:
        text = str(key)
        tidied = re.sub(r"(^|:)0+(?=\d+$)", r"\1", text.strip().rstrip("/"))  # `run:007` is `run:7`
        found = known.get(text) or known.get(tidied, [])
        if not found and spare is not None:
            spare.add(UNUSED(f"the offset for {key} matches no card of this window"))
            continue
        if not found:
            hint = f"The cards are {_listed(cards)}."
            if not text.isdigit():  # a rank that is spelled almost alike is another card, not a typo
                hint = did_you_mean(text, known, hint, quoted=False)
            raise UsageError(f"the offset for {key} matches no card. Give RANK, CAPTURE:RANK or a card's name. {hint}")
        if len(found) > 1:
            matches = _listed([cards[at] for at in found])
            raise UsageError(f"the offset for {key} matches {len(found)} cards: {matches}. Name one of them.")
        if keys.setdefault(found[0], key) != key:
            raise UsageError(f"the offsets for {keys[found[0]]} and {key} are for the same card. Keep one.")
    return {at: offsets_ns[key] for at, key in keys.items()}


def _listed(cards: list[Card], most: int = 4) -> str:
    def described(card: Card) -> str:
        return str(card["name"]) + ("" if card["rank"] is None else f" ({card['capture']}:{card['rank']})")

    return ", ".join(map(described, cards[:most])) + (f" and {len(cards) - most} more" if len(cards) > most else "")


def called(card: Card) -> str:
    return str(card["name"]) if card["rank"] is None else f"rank {card['rank']}"


class Alignment(NamedTuple):
    """The columns of `cards` that say how a card was aligned."""

    align_method: str
    offset_ns: int = 0
    align_anchors: int | None = None
    align_error_ns: int | None = None
    drift_ppm: float | None = None


def reference_of(cards: list[Card], members: list[int]) -> int | None:
    """The position of a capture's first card that has times, and if possible a device."""
    timed = [at for at in members if cards[at]["start_ns"] is not None]
    return min(timed, key=lambda at: cards[at]["is_host_only"], default=None)


class Offsets:
    """Chooses how each card is aligned, and reports what is doubtful about it."""

    def __init__(self, cards: list[Card], ops: Ops, pairing: Pairing, clocks: Clocks, diagnostics: Diagnostics) -> None:
        self._cards, self._ops, self._pairing, self._clocks = cards, ops, pairing, clocks
        self._report = diagnostics.add

    def choose(self, at: int, reference: int | None, method: str, given: Mapping[int, int]) -> Alignment:
        """`at`, `reference` and the keys of `given` are positions of cards."""
        if at in given:
            return Alignment("given", given[at])
        if reference is None or method == "none":
            return Alignment("none")
        start, reference_start = self._cards[at]["start_ns"], self._cards[reference]["start_ns"]
        if start is None or reference_start is None:
            return Alignment("none")
        if at == reference:
            return Alignment("reference")
        if method == "start":
            return Alignment("start", start - reference_start)
        if self._cards[at]["subject"] == "single_operator" or self._cards[at]["is_host_only"]:
            return Alignment("none")
        estimated = self._linked(at) if self._clocks.root[at] == reference else self._unlinked(at, reference)
        count, card = int(self._clocks.contradictions[at]), self._cards[at]["card"]
        self._report(CONTRADICTED("a group disagrees with the others about its clock", count=count, card=card))
        return estimated

    def _linked(self, at: int) -> Alignment:
        clocks, drift = self._clocks, float(self._clocks.drift[at])
        if clocks.is_weak[at]:
            card = self._cards[at]["card"]
            self._report(WEAK("it is aligned through collectives that do not end together", card=card))
        return Alignment(
            "weak_collectives" if clocks.is_weak[at] else "collectives",
            offset_ns=int(clocks.offset[at]),
            align_anchors=int(clocks.anchors[at]),
            align_error_ns=int(clocks.error[at]),
            drift_ppm=None if math.isnan(drift) else round(drift * 1e6, 3) + 0.0,  # never -0.0
        )

    def _unlinked(self, at: int, reference: int) -> Alignment:
        """Collectives connect the card to another root than the reference, or to no card at all."""
        root = int(self._clocks.root[at])
        if root == at:
            method, outcome = "unlinked", "it keeps offset 0"
        else:
            method, outcome = "island", f"it is aligned to {called(self._cards[root])} only"
        cause = f"no matched collective connects it to {called(self._cards[reference])}"
        if refusal := self._pairing.refused.get(at) or self._pairing.refused.get(reference):
            cause += f" (in group {self._ops.group_names[refusal.group] or 'without a name'}, {refusal.reason})"
        self._report(UNLINKED(f"{cause}, so {outcome}", card=self._cards[at]["card"]))
        return Alignment(method, int(self._clocks.offset[at]), int(self._clocks.anchors[at]))

    def report_shifts(self) -> None:
        for at, groups in self._pairing.shifted.items():
            message = "its n-th collective of a group is not its partner's n-th, so they were matched by time"
            self._report(SHIFTED(message, count=len(groups), card=self._cards[at]["card"]))
