"""Cards along the axis of a chart."""

from collections.abc import Sequence

from profetl.analysis.blocks import Facts


def axis(cards: Sequence[Facts]) -> tuple[str, list[str]]:
    """The axis's title and labels, for rows that have a card's identity."""
    if all(card["called"] == f"rank {card['rank']}" for card in cards):
        return "rank", [str(card["rank"]) for card in cards]
    return "card", [card["called"] for card in cards]


def bands(labels: Sequence[str], most: int) -> tuple[int, list[str]]:
    """Neighbours joined so that at most `most` remain: how many go into a band, and the bands' labels."""
    width = 1
    while len(labels) > width * most:
        width *= 2  # hosts and groups hold a power of two
    runs = [labels[at : at + width] for at in range(0, len(labels), width)]
    return width, [f"{run[0]}-{run[-1]}" if len(run) > 1 else run[0] for run in runs]
