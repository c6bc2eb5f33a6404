"""What can be computed from a process's tables is computed here, once for every form."""

from profetl.dataset.process_tables import ProcessTables
from profetl.derive import checks
from profetl.derive.call_tree import derive_parents
from profetl.derive.comm_kernels import mark_comm_kernels
from profetl.derive.communication import derive_communication
from profetl.derive.impossible import forget_impossible_times
from profetl.derive.launches import Launches
from profetl.derive.lost_launches import lost_launches
from profetl.derive.overlap import derive_gaps, derive_overlap
from profetl.derive.repeats import derive_repeats
from profetl.derive.skew import bound_skew
from profetl.derive.steps import derive_steps


def derive(
    cards: ProcessTables, step_marker: str | None = None, comm_kernels: str | None = None, *, infer_steps: bool = False
) -> None:
    """Fill in what the input lacks. What the vendor already computed is kept, unless it rests on impossible times."""
    cards.end_stage()
    forget_impossible_times(cards)
    derive_parents(cards.host)
    launches = Launches(cards.host)
    lost = lost_launches(cards, launches)
    earliest = checks.earliest_plausible(cards)
    for card in cards.devices:
        # The vendor's figures for a card with false stamps count those stamps, so they are derived again.
        overrule = earliest is not None and checks.forget_zero_stamps(cards, card, earliest)
        bound_skew(cards, card, launches)
        checks.report_overrun_counters(cards, card)
        launches.fill_framework_ops(card)
        derive_gaps(card, overrule=overrule)
        if comm_kernels and mark_comm_kernels(cards, card, comm_kernels):
            overrule = True  # the vendor took them for computing
        if overrule:
            card.clear("overlap")
        if not card.rows("overlap"):
            derive_overlap(cards, card)
        cards.end_stage()
        derive_repeats(card)
        derive_steps(cards, card, launches, lost, marker=step_marker, infer=infer_steps, overrule=overrule)
        derive_communication(card)
    if earliest is not None:
        checks.keep_origin(cards, earliest)
