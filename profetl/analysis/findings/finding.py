"""One thing to change, and what changing it would gain."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Finding:
    code: str  # such as `slow_card`
    ranks: list[int] = field(default_factory=list)  # those at fault, which the input may lack
    saving_ns: int | None  # of one step, or of the window where there are no steps; None if it cannot be estimated
    saving_ratio: float | None  # that, as a share of the step
    message: str  # the cause, in one sentence without the saving and without a full stop
    evidence: str  # the figures that show it, in whole sentences
    action: str  # what to do, in whole sentences
    held_up_by: str | None = None  # the culprit in a few words, if it may head the summary. It is in no output
    # Where to look: the moment that shows it best.
    cards: list[int] = field(default_factory=list)
    waiting_card: int | None = None  # another card, which waits longest for them
    step: int | None = None
    start_ns: int | None = None
    end_ns: int | None = None


@dataclass(frozen=True)
class NotJudged:
    """The input lacks what a finding would rest on."""

    code: str
    reason: str  # a clause, such as "no launch is linked to its kernel"
