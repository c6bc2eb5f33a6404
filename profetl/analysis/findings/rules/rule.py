"""What a rule declares, and how its cases become a finding."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from string import Formatter
from typing import Any, NamedTuple, cast

from profetl.analysis.findings.finding import Finding
from profetl.analysis.replay.model import Model
from profetl.analysis.units import Unit, counted, duration, opening, ratio, written

# Of a step. A rule says nothing of a smaller saving, or of less time on the path where the saving is unknown.
LEAST_SAVING, LEAST_UNESTIMATED = 0.002, 0.05
_MOST_FINDINGS = 8  # of one rule
_LONGEST_SUBJECT = 60

# The rows of `cases` have the columns below, and any others that a rule's sentences use.
_BY_CARD = """
    SELECT rule, topic, card, sum(count) AS count, sum(total_ns) AS total_ns, sum(path_ns) AS path_ns,
           sum(saving_ns) AS saving_ns, first(worst ORDER BY saving_ns DESC, path_ns DESC, subject) AS worst,
           list((subject, total_ns) ORDER BY saving_ns DESC, path_ns DESC, subject)[:3] AS subjects
    FROM (
        SELECT rule, topic, card, subject, sum(count) AS count, sum(total_ns) AS total_ns, sum(path_ns) AS path_ns,
               sum(saving_ns) AS saving_ns, first(cases ORDER BY saving_ns DESC, path_ns DESC, start_ns) AS worst
        FROM ({cases}) AS cases GROUP BY rule, topic, card, subject
    ) GROUP BY rule, topic, card HAVING sum(path_ns) > 0 ORDER BY rule, topic, saving_ns DESC, path_ns DESC, card"""


@dataclass(frozen=True, kw_only=True)
class Rule:
    """Its texts are templates, in which `{name:unit}` is a figure as `units.written` gives it."""

    code: str
    limits: Mapping[str, float] = field(default_factory=dict)  # its thresholds, for its SQL and for `fires`
    least: float = LEAST_SAVING
    fires: str  # when, for the docs
    estimate: str  # of the saving, for the docs
    message: str
    evidence: tuple[str, ...]  # a sentence is left out if one of its figures is unknown
    action: str
    explains: str | None = None  # the code of a finding whose cause it may be
    yields_to: str | None = None  # and of one whose symptom it may be, beside which it says nothing


class Advice(NamedTuple):
    rule: Rule
    finding: Finding
    path_ns: int  # the time of a step that it concerns


def advice_from(model: Model, rules: Sequence[Rule], cases: str) -> Iterator[Advice]:
    """`cases` is a query whose column `rule` is a position in `rules`. A rule gives one finding for each `topic`."""
    topics: dict[int, dict[str | None, list[dict[str, Any]]]] = defaultdict(lambda: defaultdict(list))
    for row in model.scope.rows(_BY_CARD.format(cases=cases)):
        topics[row["rule"]][row["topic"]].append(row)
    for number, by_topic in topics.items():
        said = [advice for cards in by_topic.values() if (advice := _advice(model, rules[number], cards))]
        yield from sorted(said, key=lambda advice: -(advice.finding.saving_ns or 0))[:_MOST_FINDINGS]


def worded(template: str, figures: Mapping[str, Any]) -> str:
    """Empty if a figure is unknown."""
    text = ""
    for literal, name, unit, _ in Formatter().parse(template):
        if name and figures[name] is None:
            return ""
        text += literal + (written(figures[name], cast(Unit, unit or "text")) if name else "")
    return text


def _advice(model: Model, rule: Rule, cards: list[dict[str, Any]]) -> Advice | None:
    """The figures are those of the first card, which has most to gain."""
    scope, steps = model.scope, len(model.steps)
    path_ns, saving = (int(sum(card[key] or 0 for card in cards)) // steps for key in ("path_ns", "saving_ns"))
    is_estimated = cards[0]["saving_ns"] is not None
    if saving < rule.least * model.step_ns if is_estimated else path_ns < LEAST_UNESTIMATED * model.step_ns:
        return None
    first, worst = cards[0], cards[0]["worst"]
    subjects = [f"{_short(subject)} {duration(ns)}" for subject, ns in first["subjects"]]
    figures = worst | {
        "who": opening(scope.called(first["card"])) if len(scope.cards) > 1 else "The card",
        "times": ("once" if first["count"] == 1 else counted(first["count"], "time"))
        + f" in {steps} steps" * (steps > 1),
        "total_ns": first["total_ns"],
        "path_ns": first["path_ns"],
        "share": ratio(first["total_ns"], worst.get("kernel_ns")),
        "subject": _short(worst["subject"]),
        "subjects": ", ".join(subjects),
    }
    ids = [card["card"] for card in cards]
    finding = Finding(
        code=rule.code,
        ranks=sorted({rank for card in ids if (rank := scope.identity(card)["rank"]) is not None}),
        saving_ns=saving if is_estimated else None,
        saving_ratio=saving / model.step_ns if is_estimated else None,
        message=worded(rule.message, figures),
        evidence=" ".join(filter(None, (worded(sentence, figures) for sentence in rule.evidence))),
        action=worded(rule.action, figures),
        cards=ids,
        **{key: worst[key] for key in ("step", "start_ns", "end_ns")},
    )
    return Advice(rule, finding, path_ns)


def _short(subject: str) -> str:
    """A graph's names end with what tells them apart."""
    return subject if len(subject) <= _LONGEST_SUBJECT else f"...{subject[3 - _LONGEST_SUBJECT :]}"
