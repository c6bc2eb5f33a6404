"""What bounds the run, and what the run is."""

from profetl.analysis.blocks import Block, Facts, Text
from profetl.analysis.scope import Scope
from profetl.analysis.summary.section import Section
from profetl.analysis.units import counted, duration, listed, percent, ratio

_BOUNDS = {"compute": "computing", "communication": "exposed_communication", "host": "free"}
_VERDICTS = {
    "compute": "Compute-bound: the device computes for {computing} of its time",
    "communication": "Communication-bound: communication that no computing hides takes {exposed_communication}",
    "host": "Host-bound: the device is free for {free} of its time",
}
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
    return {
        "bound": max(_BOUNDS, key=lambda bound: totals[_BOUNDS[bound]]) if totals["device"] else None,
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
    shares = {part: percent(facts[f"{part}_share"]) for part in _BOUNDS.values()}
    if bound := facts["bound"]:
        rest = [
            f"{part.replace('_', ' ')} {share}"
            for part, share in shares.items()
            if part != _BOUNDS[bound] and facts[f"{part}_share"]
        ]
        verdict = _VERDICTS[bound].format(**shares) + (f" ({', '.join(rest)})." if rest else ".")
    else:
        subject = "the selection" if facts["is_selection"] else "the data"
        verdict = f"What bounds the run is unknown: {subject} has no timed work on a device."
    kinds = listed([*facts["chips"], *facts["labels"]])
    parts = [counted(facts["cards"], "card") + (f" ({kinds})" if kinds else "")]
    parts += [counted(facts[key], key[:-1]) for key in ("steps", "kernels", "collectives") if facts[key]]
    extent = f" in a window of {duration(facts['dur_ns'])}" if facts["dur_ns"] else ""
    described = f"{', '.join(parts)}{extent}."
    if facts["is_selection"]:
        described = f"Selected: {described}"
    blocks: list[Block] = [Text(verdict, "verdict"), Text(described)]
    if lost := facts["lost_launches"]:
        blocks.append(Text(f"The free time is too high: no device task was recorded for {lost:,} launches.", "warning"))
    if (edges := facts["edge_share"] or 0) > _NOTABLE_EDGES:
        busy = percent(min(1, (1 - facts["free_share"]) / (1 - edges)))
        text = f"{percent(edges)} of the time is before the first op or after the last, and the rest is {busy} busy."
        blocks.append(Text(text, "warning"))
    return blocks


SECTION = Section("overview", "", measure, show)
