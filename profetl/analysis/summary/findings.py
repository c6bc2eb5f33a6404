"""What to change first."""

from collections import defaultdict
from dataclasses import asdict

from profetl.analysis.blocks import Block, Facts, Moment, Text
from profetl.analysis.findings import fits, verdict
from profetl.analysis.findings.fit import replay_figures
from profetl.analysis.scope import Scope
from profetl.analysis.summary.section import Section
from profetl.analysis.units import counted, duration, percent

_ON_SCREEN = 5
_LEAST_SAVING_ON_SCREEN = 0.01
_NOTABLE_ERROR = 0.1


def measure(scope: Scope) -> Facts:
    findings, not_judged = verdict(scope)
    return {
        "findings": [{key: value for key, value in asdict(item).items() if key != "held_up_by"} for item in findings],
        "not_judged": [asdict(item) for item in not_judged],
        "replay": replay_figures(fits(scope), is_cut_by_time=bool(scope.selection.time_ns)) if fits(scope) else None,
    }


def show(facts: Facts) -> list[Block]:
    findings = facts.get("findings", [])
    shown = [row for row in findings if (row["saving_ratio"] or 0) >= _LEAST_SAVING_ON_SCREEN][:_ON_SCREEN]
    blocks = _numbered(shown, facts)
    if hidden := len(findings) - len(shown):
        blocks.append(Text(f"The report and --json have {counted(hidden, 'smaller finding')}.", "note"))
    return blocks + _not_judged(facts) + _replay(facts.get("replay"))


def detail(_: Scope, facts: Facts) -> list[Block]:
    return _numbered(facts["findings"], facts) + _not_judged(facts) + _replay(facts["replay"])


def _numbered(findings: list[Facts], facts: Facts) -> list[Block]:
    blocks: list[Block] = []
    for number, row in enumerate(findings, 1):
        waiting = [] if row["waiting_card"] is None else [row["waiting_card"]]
        moment = Moment([*row["cards"][:1], *waiting, *row["cards"][1:]], row["step"], row["start_ns"], row["end_ns"])
        blocks.append(Text(f"{number}. {row['message']}{_saving(row, facts)}.", "warning", moment))
        blocks.append(Text(f"   {row['evidence']} {row['action']}"))
    return blocks


def _saving(row: Facts, facts: Facts) -> str:
    if not row["saving_ns"]:
        return ""
    if not (replay := facts["replay"]):
        return f": about {duration(row['saving_ns'])}"
    whole = f"{duration(replay['step_ns'])} {'step' if replay['steps'] else 'of work'}"
    return f": about {duration(row['saving_ns'])} of the {whole} ({percent(row['saving_ratio'])})"


def _replay(replay: Facts | None) -> list[Block]:
    if not replay:
        return []
    shares = {kind: ns / replay["step_ns"] for kind, ns in replay["path"].items()}
    parts = [
        f"{kind.removesuffix('_ns').replace('_', ' ')} {percent(share)}"
        for kind, share in sorted(shares.items(), key=lambda item: -item[1])
        if share >= 0.005
    ]
    text = f"Critical path: {', '.join(parts)}. Replay error {percent(replay['error_ratio'])}"
    if replay["error_ratio"] >= _NOTABLE_ERROR and shares["idle_ns"] + shares["stall_ns"] > replay["error_ratio"] / 2:
        text += " (it omits the gaps that nothing explains)"
    text += f", slowdown {replay['slowdown']:.2f}." if replay["slowdown"] else "."
    return [Text(text, "note")]


def _not_judged(facts: Facts) -> list[Block]:
    codes = defaultdict(list)
    for row in facts.get("not_judged", []):
        codes[row["reason"]].append(row["code"])
    return [Text(f"Not judged ({', '.join(names)}): {reason}.", "note") for reason, names in codes.items()]


SECTION = Section(None, "Findings", measure, show, detail)
