"""What is missing from the data, and how to collect it."""

import json
from collections.abc import Iterable

from profetl.analysis import operators
from profetl.analysis.blocks import Block, Column, Facts, Table, Text
from profetl.analysis.scope import Scope
from profetl.analysis.summary.section import Section
from profetl.analysis.summary.unread import why_unread
from profetl.analysis.units import counted, listed, spans

_DIAGNOSTICS_ON_SCREEN = 3
_REMEDIES = {
    "kernels": "ProfilerActivity.NPU, or msprof --task-time=on",
    "steps": "a schedule with prof.step(), or convert with --step-marker REGEX or --infer-steps",
    "op types and shapes": "profiler_level=Level1, or msprof --task-time=l1",
    "pipe utilisation": "aic_metrics=PipeUtilization at Level1, or msprof --aic-metrics=PipeUtilization",
    "framework ops": "ProfilerActivity.CPU, and keep trace_view.json or the db",
    "CANN calls": "profiler_level=Level1 or msprof --ascendcl=on, and keep the trace, the db or the raw data",
    "collectives": "profiler_level=Level1 on all ranks, or msprof --hccl=on",
    "links": "profiler_level=Level1",
    "memory": "profile_memory=True, or msprof --sys-hardware-mem=on",
}
# A diagnostic about a capture has no card, so only its message says which capture is meant.
_DIAGNOSTICS = """
    SELECT severity, code, count(DISTINCT card) AS cards, sum(count) AS count,
           first(message ORDER BY rank, card, message) AS message, first(file ORDER BY rank, card, message) AS file
    FROM diagnostics WHERE NOT (code = 'derive.before_launch' AND list_contains(?::BIGINT[], card)) AND (
        code <> 'capture.ranks_missing'
        OR EXISTS (SELECT 1 FROM captures WHERE starts_with(message, 'capture ' || capture || ' lacks '))
    )
    GROUP BY severity, code
    ORDER BY list_position(['error', 'warning', 'info'], severity), cards DESC, code"""


def measure(scope: Scope) -> Facts:
    missing = [json.loads(row["missing_ranks"] or "[]") for row in scope.rows("SELECT missing_ranks FROM captures")]
    devices = [card["card"] for card in scope.cards if card["status"] != "failed" and card["device"] is not None]
    with_kernels = (
        {card for card in devices if scope.session.store.rows("kernels", card)} if scope.has("kernels") else ()
    )
    return {
        "incomplete_cards": [
            scope.identity(card["card"]) | {key: card[key] for key in ("name", "status", "failure")}
            for card in scope.cards
            if card["status"] != "ok"
        ],
        "not_read": [{"what": what, "why": why} for what, why in scope.once(_not_read).items()],
        "missing_ranks": sorted({rank for ranks in missing for rank in ranks}),
        "cards_without_kernels": [
            scope.identity(card) for card in devices if with_kernels and card not in with_kernels
        ],
        "not_collected": _with_remedies(scope, _not_collected(scope)) + operators.not_collected(scope),
        "diagnostics": scope.rows(_DIAGNOSTICS, _merely_skewed(scope)),
    }


def _merely_skewed(scope: Scope) -> list[int]:
    """Older datasets warn of every kernel that starts before its launch, even where a constant skew explains it."""
    if not scope.has("diagnostics", "code = 'derive.before_launch'"):
        return []
    return [row["card"] for row in scope.rows("SELECT card FROM clock_skews WHERE skew_min_ns <= skew_max_ns")]


def _with_remedies(scope: Scope, lacking: Iterable[str]) -> list[Facts]:
    """In the words of the cards' own profilers. What none of them can collect is not missing."""
    stated = dict.fromkeys(card["collect_with"] for card in scope.cards if card["status"] != "failed")
    profilers = [json.loads(options) if options else _REMEDIES for options in stated]
    remedies = {what: [options[what] for options in profilers if what in options] for what in lacking}
    return [{"what": what, "collect_with": "; or ".join(texts)} for what, texts in remedies.items() if texts]


def _not_read(scope: Scope) -> dict[str, str]:
    return {what: why for what in scope.once(_absent) if (why := why_unread(scope, what))}


def _not_collected(scope: Scope) -> list[str]:
    return [what for what in scope.once(_absent) if what not in scope.once(_not_read)]


def _absent(scope: Scope) -> list[str]:
    """Of the cards' whole window, as a selection that holds no kernel needs no other profiler option."""
    cards = [card["card"] for card in scope.cards if card["status"] != "failed"]
    if not cards or not scope.is_timeline:
        return []
    store = scope.session.store

    def has(table: str) -> bool:
        return scope.has(table) or (scope.narrows_time and any(store.rows(table, card) for card in cards))

    kernels = scope.has("kernels")
    lacks = {
        "kernels": not has("kernels"),
        "steps": kernels and not scope.narrows_time and not scope.has("steps", "step NOTNULL"),
        "op types and shapes": kernels and not scope.has("kernels", "input_shapes NOTNULL"),
        "pipe utilisation": kernels and not has("kernel_metrics"),
        "framework ops": any(card["framework"] for card in scope.cards) and not has("framework_ops"),
        "shapes of framework ops": scope.has("framework_ops")
        and not scope.narrows_time
        and not scope.has("framework_ops", "input_shapes NOTNULL"),
        "CANN calls": not has("api_calls") and not has("framework_ops"),
        "collectives": len(cards) > 1 and not has("collectives"),
        "links": len(cards) > 1 and scope.has("collectives") and not has("comm_links"),
        "memory": not has("memory_samples") and not has("allocations"),
    }
    return [what for what, is_lacking in lacks.items() if is_lacking]


def show(facts: Facts) -> list[Block]:
    diagnostics = [row for row in facts["diagnostics"] if row["severity"] != "info"]
    if facts["missing_ranks"]:  # they have a line of their own
        diagnostics = [row for row in diagnostics if row["code"] != "capture.ranks_missing"]
    blocks = _gaps(facts)
    blocks += [Text(_worded(row), "warning") for row in diagnostics[:_DIAGNOSTICS_ON_SCREEN]]
    if more := [row["code"] for row in diagnostics[_DIAGNOSTICS_ON_SCREEN:]]:
        blocks.append(Text(f"The diagnostics table also has {listed(more)}.", "warning"))
    return [*blocks, *_remedies(facts)] or [Text("Nothing.")]


def detail(scope: Scope, facts: Facts) -> list[Block]:
    columns = [Column("severity", "severity"), Column("code", "code"), Column("cards", "cards", "count")]
    columns += [Column("count", "count", "count"), Column("message", "first message"), Column("file", "its file")]
    incomplete = [Column("name", "card"), Column("rank", "rank", "id"), Column("status", "status")]
    return [
        *([*_gaps(facts), *_remedies(facts)] or [Text("No card or table is missing.")]),
        Table([*incomplete, Column("failure", "cause")], facts["incomplete_cards"], "Incomplete cards"),
        Table(columns, facts["diagnostics"], "Diagnostics"),
    ]


def _worded(row: Facts) -> str:
    counts, example = [], ""
    if row["count"] > max(row["cards"], 1):
        counts.append(f"count: {row['count']:,}")
    if row["cards"] > 1:
        counts.append(counted(row["cards"], "card"))
        example = ", for example"  # the message is one card's
    extent = f" ({' on '.join(counts)})" if counts else ""
    return f"{row['severity']} {row['code']}{example}: {row['message']}{extent}"


def _gaps(facts: Facts) -> list[Block]:
    texts = [
        f"{words}: {listed(cards)}."
        for status, words in (("failed", "Failed, and in no figure"), ("partial", "Partly lost"))
        if (cards := [card["called"] for card in facts["incomplete_cards"] if card["status"] == status])
    ]
    if facts["missing_ranks"]:
        texts.append(f"Ranks of the job that are not in the input: {spans(facts['missing_ranks'])}.")
    if cards := [card["called"] for card in facts["cards_without_kernels"]]:
        texts.append(f"No kernels, so not in the figures of ops and gaps: {listed(cards)}.")
    return [Text(text, "warning") for text in texts]


def _remedies(facts: Facts) -> list[Block]:
    texts = [f"No {row['what']}: {row['why']}." for row in facts["not_read"]]
    texts += [f"No {row['what']}: use {row['collect_with']}." for row in facts["not_collected"]]
    return [Text(text, "note") for text in texts]


SECTION = Section("data", "Missing from the data", measure, show, detail)
