"""Rules that choose rows of a table. One query serves all the rules of a table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from profetl.analysis.findings.rules.rule import Advice, Rule, advice_from
from profetl.analysis.replay.model import Model


@dataclass(frozen=True, kw_only=True)
class RowRule(Rule):
    """Each of these is SQL on a row. A row goes to the first rule that chooses it, so no time counts twice."""

    where: str
    saving: str  # null if it cannot be estimated
    subject: str  # what the finding calls the row
    topic: str = "NULL"  # rows that differ in it give separate findings


def apply(rules: Sequence[RowRule], table: Callable[[Model], str | None], model: Model) -> Iterator[Advice]:
    """`table` gives the query of the rows, or None if there are none of any weight."""
    if not (rows := table(model)):
        return

    def by_rule(expressions: list[str]) -> str:
        arms = (f"WHEN {at} THEN {sql.format(**rules[at].limits)}" for at, sql in enumerate(expressions))
        return f"CASE rule {' '.join(arms)} END"

    choice = " ".join(f"WHEN {rule.where.format(**rule.limits)} THEN {at}" for at, rule in enumerate(rules))
    cases = f"""
        SELECT *, {by_rule([f"({rule.saving})::DOUBLE" for rule in rules])} AS saving_ns,
               coalesce({by_rule([rule.subject for rule in rules])}, 'unnamed') AS subject,
               {by_rule([f"({rule.topic})::VARCHAR" for rule in rules])} AS topic
        FROM (SELECT *, CASE {choice} END AS rule FROM ({rows})) WHERE rule NOTNULL"""
    yield from advice_from(model, rules, cases)
