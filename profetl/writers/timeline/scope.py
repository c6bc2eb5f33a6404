"""What a trace shows: which cards, layers and time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from profetl.dataset.card_row import CardRow
from profetl.dataset.reader import Store
from profetl.dataset.selection import ALWAYS, Selection, Window
from profetl.writers.timeline.lanes import HOST_LAYERS, Lane, layer_key


@dataclass(frozen=True)
class Group:
    """One card in a trace."""

    number: int
    title: str
    card: CardRow
    host_card: int | None  # another card whose host layers it shows
    windows: tuple[Window, ...]

    @property
    def owners(self) -> list[int]:
        """The cards whose rows it shows."""
        return [self.host_card, self.card["card"]] if self.host_card else [self.card["card"]]


@dataclass(frozen=True)
class Scope:
    """The cards of one process, between which flows run."""

    groups: tuple[Group, ...]
    layers: frozenset[str] = frozenset()  # as `layer_key` spells them; none means all
    part: Window = ALWAYS  # a part of a split trace holds what starts in this

    def shows(self, lane: Lane, *, host_only: bool) -> bool:
        return (not host_only or lane.layer in HOST_LAYERS) and (
            not self.layers or layer_key(lane.layer) in self.layers
        )


def scopes(store: Store, cards: Sequence[CardRow], selection: Selection, layers: Iterable[str] = ()) -> list[Scope]:
    """The cards of one trace, by process. Host layers are drawn once, under the first card that has them."""
    keys = frozenset(map(layer_key, layers))
    present = {card["card"] for card in cards}
    processes: dict[int, list[Group]] = {}
    for number, (card, title) in enumerate(zip(cards, _titles(store, cards), strict=True)):
        host = card["host_card"] or card["card"]
        borrowed = None if host in present or host in processes else host
        group = Group(number, title, card, borrowed, tuple(selection.windows(store, card)))
        processes.setdefault(host, []).append(group)
    return [Scope(tuple(groups), keys) for groups in processes.values()]


def _titles(store: Store, cards: Sequence[CardRow]) -> list[str]:
    """Viewers sort groups by name, so ranks are padded to one width."""
    width = len(str(max((card["rank"] or 0 for card in cards), default=0)))
    has_captures = len({card["capture"] for card in cards}) > 1
    titles = []
    for card in cards:
        facts = [card["label"], card["host"], None if card["device"] is None else f"NPU {card['device']}"]
        name = card["name"] if card["rank"] is None else f"Rank {card['rank']:0{width}}"
        title = f"{name} ({', '.join(filter(None, facts))})" if any(facts) else name
        titles.append(f"{store.title(card['capture'])}: {title}" if has_captures else title)
    repeated = len(set(titles)) < len(titles)
    return [f"{title} {card['name']}" if repeated else title for title, card in zip(titles, cards, strict=True)]
