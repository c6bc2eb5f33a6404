"""What bounds the run, and what the run is."""

from profetl.analysis.blocks import Block, Facts, Text
from profetl.analysis.findings import fits, verdict
from profetl.analysis.findings.finding import Finding
from profetl.analysis.replay.timeline import ABSENT_RANK, COMPUTING, DISPATCH, GAPS, HOST, TRANSFER
from profetl.analysis.scope import Scope
from profetl.analysis.summary.section import Section
from profetl.analysis.units import counted, duration, listed, percent, ratio

_BOUNDS = {"compute": "computing", "communication": "exposed_communication", "host": "free"}
_VERDICTS = {
    "compute": "the device computes for {} of its time",
    "communication": "communication that no computing hides takes {}",
    "host": "the device is free for {} of its time",
}
_ON_PATH = {"compute": "computing", "communication": "communication", "host": "idle time"}
_HOST_BOUND_SAVING = 0.25  # of the step
_NOTABLE_EDGES = 0.1


def measure(scope: Scope) -> Facts | None:
    if not scope.is_timeline:
        return None
    totals = scope.row(f"""
        SELECT sum(computing_ns) AS computing, sum(exposed_communication_ns) AS exposed_communication,
               sum(free_ns) AS free, sum(device_ns) AS device, count(DISTINCT step) AS steps,
               coalesce(sum(lost_launches), 0) AS lost
        FROM {scope.periods} WHERE is_counted""")
    capture = scope.row("SELECT dur_ns FROM captures")
    path = _path_shares(scope)
    cause, shares = _cause(scope, path), path or {bound: totals[part] for bound, part in _BOUNDS.items()}
    largest = max(shares, key=lambda bound: shares[bound] or 0)
    facts: Facts = {
        "bound": ("host" if cause and cause.code == "host_bound" else largest) if totals["device"] else None,
        "cause": cause.code if cause else None,
        **{f"{part}_share": ratio(totals[part], totals["device"]) for part in _BOUNDS.values()},
        "edge_share": _edge_share(scope) if totals["device"] else None,
        "lost_launches": totals["lost"],
        "cards": len(scope.cards),
        "steps": totals["steps"],
        "kernels": scope.size("kernels"),
        "collectives": scope.size("collectives"),
        "dur_ns": capture.get("dur_ns"),
        "is_selection": scope.narrows_time or bool(scope.selection.ranks),
        "chips": sorted({card["chip"] for card in scope.cards} - {None}),
        "labels": sorted({card["label"] for card in scope.cards} - {None}),
    }
    return {"headline": _headline(scope, facts, cause, path)} | facts


def _path_shares(scope: Scope) -> dict[str, float] | None:
    """How the critical path divides among the bounds. On it, one card's wait is another's work."""
    if not any(fit.has_kernels for fit in fits(scope)):
        return None
    return {
        "compute": _share_of_path(scope, COMPUTING),
        "communication": _share_of_path(scope, TRANSFER, ABSENT_RANK),
        "host": _share_of_path(scope, *GAPS),
    }


def _share_of_path(scope: Scope, *kinds: int) -> float:
    chosen = sum(int(fit.path[kind]) for fit in fits(scope) for kind in kinds)
    return chosen / sum(fit.extent.total_ns for fit in fits(scope))


def _cause(scope: Scope, path: dict[str, float] | None) -> Finding | None:
    """The greatest cause, if it explains the run as a whole. A rule's advice does not."""
    first = next((item for item in verdict(scope).findings if item.held_up_by or item.code == "host_bound"), None)
    if first is None or first.held_up_by:
        return first
    may_be_host = path is not None and path["host"] > path["communication"]
    return first if may_be_host and (first.saving_ratio or 0) >= _HOST_BOUND_SAVING else None


def _headline(scope: Scope, facts: Facts, cause: Finding | None, path: dict[str, float] | None) -> str:
    bound = facts["bound"]
    shares = {name: facts[f"{part}_share"] for name, part in _BOUNDS.items() if facts[f"{part}_share"] is not None}
    words = {name: part.replace("_", " ") for name, part in _BOUNDS.items()}
    if cause and cause.held_up_by:
        text = f"Held up by {cause.held_up_by}"
    elif not bound:
        subject = "the selection" if facts["is_selection"] else "the data"
        return f"What bounds the run is unknown: {subject} has no timed work on a device."
    else:
        text = f"{bound.capitalize()}-bound{_doubt(scope, bound)}: "
        if path and not cause and shares[bound] < max(shares.values()):  # the cards' mean would contradict it
            shares, words = dict(path), _ON_PATH
            text += f"{words[bound]} takes {percent(shares.pop(bound))} of the critical path"
        else:
            text += _VERDICTS[bound].format(percent(shares.pop(bound)))
    rest = ", ".join(f"{words[name]} {percent(share)}" for name, share in shares.items() if share)
    return f"{text} ({rest})." if rest else f"{text}."


def _doubt(scope: Scope, bound: str) -> str:
    if bound == "communication" and any(item.code == "absent_rank" for item in verdict(scope).not_judged):
        return ", or waiting for ranks that the input lacks"
    if bound == "host" and fits(scope) and 2 * _share_of_path(scope, HOST, DISPATCH) < _share_of_path(scope, *GAPS):
        return ", though no late launch is on record to confirm it"
    return ""


def _edge_share(scope: Scope) -> float | None:
    """A window without steps often holds the program's start-up, which says nothing of what bounds its work."""
    if scope.has_steps or scope.narrows_time:
        return None
    spans = scope.row("""
        SELECT sum(whole) AS whole, sum(work) AS work FROM (
            SELECT max(start_ns + dur_ns) - min(start_ns) AS whole,
                   max(start_ns + dur_ns) FILTER (name <> 'Free') - min(start_ns) FILTER (name <> 'Free') AS work
            FROM overlap GROUP BY card
        )""")
    return 1 - spans["work"] / spans["whole"] if spans["work"] else None


def show(facts: Facts) -> list[Block]:
    kinds = listed([*facts["chips"], *facts["labels"]])
    parts = [counted(facts["cards"], "card") + (f" ({kinds})" if kinds else "")]
    parts += [counted(facts[key], key[:-1]) for key in ("steps", "kernels", "collectives") if facts[key]]
    extent = f" in a window of {duration(facts['dur_ns'])}" if facts["dur_ns"] else ""
    described = f"{', '.join(parts)}{extent}."
    if facts["is_selection"]:
        described = f"Selected: {described}"
    blocks: list[Block] = [Text(facts["headline"], "verdict"), Text(described)]
    if lost := facts["lost_launches"]:
        blocks.append(Text(f"The free time is too high: no device task was recorded for {lost:,} launches.", "warning"))
    if (edges := facts["edge_share"] or 0) > _NOTABLE_EDGES:
        busy = percent(min(1, (1 - facts["free_share"]) / (1 - edges)))
        text = f"{percent(edges)} of the time is before the first op or after the last, and the rest is {busy} busy."
        blocks.append(Text(text, "warning"))
    return blocks


SECTION = Section("overview", "", measure, show)
