"""An operator profile: its busiest pipe, the balance between its blocks, and its costliest instructions and lines."""

from profetl.analysis.blocks import Bars, Block, Column, Facts, Table, Text
from profetl.analysis.operators import block_times, costliest_instructions, costliest_lines, key_of, launches, pipe_name
from profetl.analysis.scope import Scope
from profetl.analysis.summary.section import Section
from profetl.analysis.units import counted, duration, percent

_BARS = 12
_CHARTED_LAUNCHES = 4
_SHARE_OF = {
    "counters": "busy for {} of its core's time",
    "compute_chart": "busy for {} of its core's time",
    "timeline": "busy for {} of its core's time",
    "cycles": "with {} of the cycles spent working",
    "durations": "with {} of the time spent working",
}
_COSTS = [Column("count", "count", "count"), Column("cycles", "cycles", "count"), Column("total_ns", "time", "ns")]


def measure(scope: Scope) -> Facts | None:
    if not (found := launches(scope)):
        return None
    return {
        "launch_count": len(found),
        "launches": found[: scope.top],
        "instructions": costliest_instructions(scope),
        "lines": costliest_lines(scope),
        "advice": [row["text"] for row in scope.rows("SELECT DISTINCT suggestion AS text FROM advice ORDER BY text")],
    }


def show(facts: Facts) -> list[Block]:
    longest = facts["launches"][0]
    blocks = [*_verdict(facts), *_overview(facts), _pipes(longest), _balance(longest), *_costs(facts)]
    if advice := facts["advice"]:
        blocks.append(Text(f"The vendor's advice: {'; '.join(text.rstrip('.') for text in advice[:6])}.", "note"))
    return blocks


def detail(scope: Scope, facts: Facts) -> list[Block]:
    blocks = [*_verdict(facts), *_overview(facts)]
    times = block_times(scope)
    for launch in facts["launches"][:_CHARTED_LAUNCHES]:
        of = f": {launch['called']}" if facts["launch_count"] > 1 else ""
        if pipes := launch["pipes"]:
            shares = {"share": [pipe["share"] for pipe in pipes]}
            blocks.append(Bars(f"Pipes{of}", list(map(pipe_name, pipes)), shares, "fraction", horizontal=True))
        if own := [row for row in times if key_of(row) == key_of(launch)]:
            blocks.append(Bars(f"Time by block{of}", [r["place"] for r in own], {"time": [r["ns"] for r in own]}, "ns"))
        blocks.append(_balance(launch))
    if top := facts["instructions"][:_BARS]:
        names = [f"{row['name']} {_hexadecimal(row['address']) or ''}" for row in top]
        blocks.append(
            Bars("Costliest instructions", names, {"share": [r["share"] for r in top]}, "fraction", horizontal=True)
        )
    advice = Table([Column("text", "suggestion")], [{"text": text} for text in facts["advice"]], "The vendor's advice")
    return [*blocks, *_costs(facts), advice]


def _verdict(facts: Facts) -> list[Block]:
    launch = facts["launches"][0]
    where = "in the simulator" if launch["is_simulated"] else "on a board"
    ran = f"takes {duration(launch['dur_ns'])} {where}" if launch["dur_ns"] is not None else f"ran {where}"
    among = f", the longest of {facts['launch_count']:,} launches," if facts["launch_count"] > 1 else ""
    text = f"{launch['called']}{among} {ran}."
    if launch["pipes"]:
        busiest = launch["pipes"][0]
        share = _SHARE_OF[launch["pipe_basis"]].format(percent(busiest["share"]))
        text += f" Its busiest pipe is {pipe_name(busiest)}, {share}."
    blocks: list[Block] = [Text(text, "verdict")]
    if uneven := [row for row in launch["balance"] if row["blocks"] > 1 and row["excess"] is not None]:
        worst = max(uneven, key=lambda row: row["excess"])
        peers = counted(worst["blocks"], f"{worst['core'] or ''} block".strip())
        blocks.append(Text(f"The slowest of {peers} takes {percent(worst['excess'])} longer than their mean."))
    if launch["pipe_basis"] == "compute_chart":
        blocks.append(Text("The scalar and transfer pipes are unknown: supply PipeUtilization.csv.", "warning"))
    if launch["is_simulated"]:
        blocks.append(Text("Waiting at a flag or a barrier does not count as a pipe's work.", "note"))
    return blocks


def _overview(facts: Facts) -> list[Block]:
    if facts["launch_count"] == 1:
        return []
    rows = []
    for launch in facts["launches"]:
        row = launch | {"excess": max((cores["excess"] or 0 for cores in launch["balance"]), default=None)}
        if pipes := launch["pipes"]:
            row |= {"pipe": pipe_name(pipes[0]), "share": pipes[0]["share"]}
        rows.append(row)
    columns = [Column("called", "launch"), Column("dur_ns", "time", "ns"), Column("pipe", "busiest pipe")]
    columns += [Column("share", "share", "fraction"), Column("excess", "slowest block", "fraction", signed=True)]
    return [Table(columns, rows, "Launches")]


def _pipes(launch: Facts) -> Table:
    return Table(
        [Column("pipe", "pipe"), Column("core", "core"), Column("share", "share", "fraction")], launch["pipes"]
    )


def _balance(launch: Facts) -> Table:
    columns = [Column("core", "core"), Column("blocks", "blocks", "count")]
    columns += [Column(f"{word}_ns", word, "ns") for word in ("min", "mean", "max")]
    return Table([*columns, Column("slowest", "slowest")], launch["balance"], "Balance between blocks")


def _costs(facts: Facts) -> list[Block]:
    several = len({row["operator"] for row in (*facts["instructions"], *facts["lines"])}) > 1
    named = [Column("operator", "operator")] if several else []
    instructions = [row | {"address": _hexadecimal(row["address"])} for row in facts["instructions"]]
    columns = [Column("name", "instruction"), Column("address", "address"), Column("pipe", "pipe"), *_COSTS]
    columns += [Column("share", "share", "fraction"), Column("source_line", "line")]
    return [
        Table([*named, *columns], instructions, "Instructions"),
        Table([*named, Column("source_line", "line"), *_COSTS, Column("code", "code")], facts["lines"], "Source lines"),
    ]


def _hexadecimal(address: int | None) -> str | None:
    return None if address is None else hex(address)


SECTION = Section("operator", "Operator profile", measure, show, detail)
