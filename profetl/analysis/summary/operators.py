"""An operator profile: its busiest pipe, the balance between its blocks, and its costliest instructions and lines."""

from collections.abc import Iterator

from profetl.analysis.blocks import Bars, Block, Column, Facts, Table, Text
from profetl.analysis.operators import (
    block_times,
    costliest_instructions,
    costliest_lines,
    key_of,
    launches,
    pipe_name,
    working,
)
from profetl.analysis.scope import Scope
from profetl.analysis.summary.section import Section
from profetl.analysis.units import counted, duration, listed, percent

_BARS = 12
_CHARTED_LAUNCHES = 4
_SHARE_OF = {
    "counters": "busy for {} of its core's time",
    "memory_table": "busy for {} of its core's time",
    "compute_chart": "busy for {} of its core's time",
    "timeline": "busy for {} of its core's time",
    "cycles": "with {} of the cycles spent working",
    "durations": "with {} of the time spent working",
}
_COSTS = [Column("count", "count", "count"), Column("cycles", "cycles", "count"), Column("total_ns", "time", "ns")]


def measure(scope: Scope) -> Facts | None:
    if not (found := scope.once(launches)):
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
        if own := [row for row in times if launch["balance"] and key_of(row) == key_of(launch)]:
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
    blocks: list[Block] = [Text(text, "verdict"), *map(Text, _balance_in_words(launch))]
    if launch["untraced"]:
        blocks.append(Text(_untraced_in_words(launch["untraced"]), "warning"))
    if launch["pipe_basis"] == "compute_chart":
        blocks.append(Text("The scalar and transfer pipes are unknown: supply PipeUtilization.csv.", "warning"))
    if launch["is_simulated"]:
        blocks.append(Text("Waiting at a flag or a barrier does not count as a pipe's work.", "note"))
    return blocks


def _balance_in_words(launch: Facts) -> Iterator[str]:
    busy = working(launch)
    for cores in launch["balance"]:
        if busy and cores not in busy:
            others = f"the {_block(cores)}s run for at most {duration(cores['max_ns'])}"
            yield f"The {_block(busy[0])}s set the time: {others}."
    if uneven := [row for row in busy if row["blocks"] > 1 and row["excess"] is not None]:
        worst = max(uneven, key=lambda row: row["max_ns"] - row["mean_ns"])
        text = f"The slowest of {counted(worst['blocks'], _block(worst))} takes {percent(worst['excess'])} longer"
        idle = f", as {worst['idle_blocks']:,} of them had almost nothing to do" if worst["idle_blocks"] else ""
        yield f"{text} than their mean{idle}."


def _block(cores: Facts) -> str:
    return f"{cores['core'] or ''} block".strip()


def _untraced_in_words(untraced: Facts) -> str:
    text = f"There are totals but no trace of {listed(untraced['cores'])}"
    if not untraced["has_busiest_core"]:
        return f"{text}, so the time, the pipes and the balance are those of the other cores."
    text += f", where the work is done, so the time is unknown. The other cores take {duration(untraced['traced_ns'])}"
    if costliest := untraced["costliest_instruction_ns"]:
        text += f", but one instruction alone takes {duration(costliest)} on a core with no trace"
    return f"{text}."


def _overview(facts: Facts) -> list[Block]:
    if facts["launch_count"] == 1:
        return []
    rows = []
    for launch in facts["launches"]:
        row = launch | {"excess": max((cores["excess"] or 0 for cores in working(launch)), default=None)}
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
