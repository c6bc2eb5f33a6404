"""What can be computed from a process's tables is computed here, once for every form."""

from profetl.intake.cards import Cards


def derive(cards: Cards, step_marker: str | None = None) -> None:
    """Fill in what the input lacks. What the vendor already computed is kept."""
