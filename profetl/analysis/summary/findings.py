"""What to change first."""

from collections import defaultdict
from dataclasses import asdict

from profetl.analysis.blocks import Block, Facts, Text
from profetl.analysis.findings import verdict
from profetl.analysis.scope import Scope
from profetl.analysis.summary.section import Section
from profetl.analysis.units import counted, duration, percent

_ON_SCREEN = 5
_LEAST_SAVING_ON_SCREEN = 0.01


def measure(scope: Scope) -> Facts:
    findings, not_judged = verdict(scope)
    return {"findings": [asdict(item) for item in findings], "not_judged": [asdict(item) for item in not_judged]}


def show(facts: Facts) -> list[Block]:
    findings = facts.get("findings", [])
    shown = [row for row in findings if (row["saving_ratio"] or 0) >= _LEAST_SAVING_ON_SCREEN][:_ON_SCREEN]
    blocks = _numbered(shown, facts)
    if hidden := len(findings) - len(shown):
        blocks.append(Text(f"The report and --json have {counted(hidden, 'smaller finding')}.", "note"))
    return blocks + _not_judged(facts)


def detail(_: Scope, facts: Facts) -> list[Block]:
    return _numbered(facts["findings"], facts) + _not_judged(facts)


def _numbered(findings: list[Facts], facts: Facts) -> list[Block]:
    blocks: list[Block] = []
    for number, row in enumerate(findings, 1):
        blocks.append(Text(f"{number}. {row['message']}{_saving(row, facts)}.", "warning"))
        blocks.append(Text(f"   {row['evidence']} {row['action']}"))
    return blocks


def _saving(row: Facts, facts: Facts) -> str:
    if not row["saving_ns"]:
        return ""
    return f": about {duration(row['saving_ns'])}, {percent(row['saving_ratio'])} of the time"


def _not_judged(facts: Facts) -> list[Block]:
    codes = defaultdict(list)
    for row in facts.get("not_judged", []):
        codes[row["reason"]].append(row["code"])
    return [Text(f"Not judged ({', '.join(names)}): {reason}.", "note") for reason, names in codes.items()]


SECTION = Section(None, "Findings", measure, show, detail)
