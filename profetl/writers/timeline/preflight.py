"""Checks that every timeline output makes before it writes anything."""

from collections.abc import Iterable, Sequence

from profetl.dataset.card_row import CardRow
from profetl.dataset.reader import Store
from profetl.dataset.selection import Selection
from profetl.diagnostics import Code, Diagnostic
from profetl.errors import UsageError
from profetl.writers.timeline.lanes import layer_key, layer_order
from profetl.writers.timeline.scanning import Scan
from profetl.writers.timeline.scope import scopes
from profetl.writers.timeline.sources import sources

NO_TIMESTAMPS = Code(
    "timeline.no_timestamps",
    "info",
    "A card has no row with a timestamp: its input holds only totals and averages, or lost its start times.",
    "It gets no timeline. Its figures are in the tables, and `profetl summary` shows them.",
)


def with_timestamps(store: Store, cards: Iterable[CardRow]) -> tuple[list[CardRow], list[Diagnostic]]:
    """The cards that have something to draw, and a finding for each other one that was read."""
    timed, findings = [], []
    for card in cards:
        owners = dict.fromkeys(filter(None, (card["card"], card["host_card"])))
        if any(store.filled_columns(s.table, owner, s.times[:1]) for owner in owners for s in sources(store, owner)):
            timed.append(card)
        elif card["status"] != "failed":
            findings.append(
                NO_TIMESTAMPS("it gets no timeline, because its input has no timestamps", card=card["card"])
            )
    return timed, findings


def check_layers(store: Store, cards: Sequence[CardRow], wanted: Sequence[str], added: Iterable[str] = ()) -> None:
    """Refuse a name in `--layers` that no card has, and that the writer has not `added`. Stops once all are found."""
    requested = {layer_key(name): name for name in wanted}
    if not requested:
        return
    present = set(added)
    for scope in scopes(store, cards, Selection()):
        for group in scope.groups:
            for card in group.owners:
                for scan in (Scan(store, scope, group, card, source) for source in sources(store, card)):
                    present.update(lane.layer for _ in scan for lane in scan.lanes)
        if requested.keys() <= set(map(layer_key, present)):
            return
    for key in sorted(requested.keys() - set(map(layer_key, present))):
        listed = ", ".join(sorted(present, key=layer_order)) or "none"
        raise UsageError(f"--layers: there is no layer {requested[key]!r}. The layers present are: {listed}.")
