"""Who a card is: its rank, host, label and settings."""

from profetl.intake.cards import Cards
from profetl.intake.inputs import Inputs


def identify(inputs: Inputs, cards: Cards) -> None:
    """Complete the facts that the form's reader found. `inspect` calls this too, on cards with no rows."""
    for file in inputs.of_kind("profiler_info"):
        if (rank := inputs.json(file).get("rank_id")) is not None:
            cards.facts["rank"] = int(rank)
    cards.facts |= inputs.process.given
