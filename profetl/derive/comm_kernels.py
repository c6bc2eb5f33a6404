"""An engine's own communication kernels, such as the dispatch to experts, which no collective covers."""

from profetl.dataset.card_columns import matching, searched
from profetl.dataset.process_tables import CardTables, ProcessTables
from profetl.diagnostics import Code

NO_KERNEL = Code(
    "derive.comm_kernels_unmatched",
    "warning",
    "`--comm-kernels` matches no kernel of a card, by name or by op type.",
    "Look up the names with `profetl summary --find`. The card's figures are as without the option.",
)


def mark_comm_kernels(cards: ProcessTables, card: CardTables, pattern: str) -> bool:
    """Fill `kernels.is_communication`. Returns whether any is."""
    if not card.rows("kernels"):
        return False
    test = searched(pattern)
    named = matching(card, "kernels", "name", test) | matching(card, "kernels", "op_type", test)
    card.replace("kernels", is_communication=named)
    if not named.any():
        cards.report(NO_KERNEL(f"no kernel is named like {pattern!r}"))
    return bool(named.any())
