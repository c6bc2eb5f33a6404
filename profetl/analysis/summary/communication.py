"""Who the others wait for, and how fast the collectives and the links are."""

from collections import Counter

from profetl.analysis.blocks import Block, Column, Facts, HeatMap, Table, Text
from profetl.analysis.scope import Scope
from profetl.analysis.summary.cards import axis, bands
from profetl.analysis.summary.section import Section
from profetl.analysis.units import counted, duration, listed, percent, ratio, written

_STRAGGLERS_ON_SCREEN = 3
_MAP_SIDE = 64
_MAP_COLUMNS = 16  # of the cards that are waited for, so that one among a thousand can be seen
_BULK_BYTES = 1 << 20  # less than this measures a link's latency, not its bandwidth
_BANDWIDTH = Column("bytes_per_s", "bandwidth", "bytes/s")


def measure(scope: Scope) -> Facts | None:
    if not scope.has("collectives") and not scope.has("comm_links"):
        return None
    judged = scope.per_card(scope.rows("SELECT card, is_straggler, cost_ns, cause, verdict FROM stragglers"))
    stragglers = sorted((row for row in judged if row.pop("is_straggler")), key=lambda row: -row["cost_ns"])
    verdicts = Counter(row["verdict"] for row in judged)
    verdict = min(verdicts, key=lambda text: (text.startswith("not judged"), -verdicts[text]), default=None)
    awaited = scope.rows(f"""SELECT last_card AS card, sum(waited_ns) AS waited_ns FROM collective_arrivals
                             WHERE waited_ns > 0 GROUP BY ALL ORDER BY waited_ns DESC, card LIMIT {scope.top}""")
    totals = scope.row("SELECT count(*) AS count, sum(dur_ns) AS total_ns, sum(wait_ns) AS wait_ns FROM collectives")
    return totals | {
        "verdict": stragglers[0]["verdict"] if stragglers else verdict,
        "stragglers": stragglers,
        "waited_for": [scope.identity(row["card"]) | row for row in awaited],
        "links": scope.rows("""
            SELECT link, sum(bytes) AS bytes, sum(bytes) * 1e9 / nullif(sum(transit_ns), 0) AS bytes_per_s
            FROM comm_links WHERE link <> 'LOCAL' AND bytes > 0 GROUP BY link ORDER BY bytes DESC, link"""),
        "is_selection": scope.narrows_time,
    }


def show(facts: Facts) -> list[Block]:
    blocks: list[Block] = []
    extent = " (over the whole capture)" if facts["is_selection"] else ""
    stragglers = facts["stragglers"]
    for row in stragglers[:_STRAGGLERS_ON_SCREEN]:
        blocks.append(Text(f"{_sentence(row['verdict'])}{extent}.", "warning"))
    if facts["verdict"] and not stragglers:
        blocks.append(Text(f"{_sentence(facts['verdict'])}{extent}."))
    if more := stragglers[_STRAGGLERS_ON_SCREEN:]:
        blocks.append(Text(f"Also slow: {listed([row['called'] for row in more], 8)}.", "warning"))
    if facts["count"] and facts["total_ns"]:
        waiting = f", {percent(ratio(facts['wait_ns'], facts['total_ns']))} of it waiting" if facts["wait_ns"] else ""
        text = f"{counted(facts['count'], 'collective')} took {duration(facts['total_ns'])}{waiting}."
        if (awaited := facts["waited_for"]) and not stragglers:
            text += f" The longest wait is for {awaited[0]['called']}: {duration(awaited[0]['waited_ns'])} in all."
        blocks.append(Text(text))
    if links := [f"{row['link']} {_BANDWIDTH.cell(row)}" for row in facts["links"] if row["bytes_per_s"]]:
        moved = written(sum(row["bytes"] for row in facts["links"]), "bytes")
        blocks.append(Text(f"Links moved {moved}: {', '.join(links)}."))
    return blocks


def detail(scope: Scope, facts: Facts) -> list[Block]:
    maps = [*_who_waits(scope, facts["stragglers"]), *_link_matrix(scope)]
    return [*show(facts), *maps, _collectives(scope), _links(scope)]


def _sentence(verdict: str) -> str:
    """A verdict may open with a card's name, whose case must stay."""
    return verdict[0].upper() + verdict[1:] if verdict.startswith(("rank ", "no ", "not ")) else verdict


def _who_waits(scope: Scope, stragglers: list[Facts]) -> list[Block]:
    waits = scope.session.keep(
        "waits",
        "SELECT card, last_card, sum(waited_ns) AS ns FROM collective_arrivals WHERE waited_ns > 0 GROUP BY ALL",
    )
    awaited = scope.rows(f"SELECT last_card AS card FROM {waits} GROUP BY ALL ORDER BY sum(ns) DESC, card")
    if not awaited:
        return []
    cards = scope.per_card([{"card": card["card"]} for card in scope.cards])
    wanted = [*stragglers, *awaited]
    if len(cards) <= _MAP_COLUMNS:
        wanted += cards
    shown = list(dict.fromkeys(row["card"] for row in wanted))[:_MAP_COLUMNS]
    last = scope.per_card([{"card": card} for card in shown])
    noun, labels = axis(cards)
    width, rows = bands(labels, _MAP_SIDE)
    row_of, column_of = ({row["card"]: at for at, row in enumerate(side)} for side in (cards, last))
    values: list[list[float | None]] = [[None] * len(last) for _ in rows]
    for wait in scope.rows(f"SELECT * FROM {waits} WHERE last_card IN ({', '.join(map(str, shown))})"):
        line, at = values[row_of[wait["card"]] // width], column_of[wait["last_card"]]
        line[at] = max(line[at] or 0, wait["ns"])
    title = "Who waits for whom"
    if width > 1:
        title += f": the longest total wait among each {width} cards"
    most = f", of the {len(last)} most waited for" if len(last) < len(awaited) else ""
    return [HeatMap(title, rows, axis(last)[1], values, "ns", f"waiting {noun}", f"{noun} that came last{most}")]


def _link_matrix(scope: Scope) -> list[Block]:
    pairs = scope.rows(f"""
        SELECT src_rank, dst_rank, sum(bytes) * 1e9 / sum(transit_ns) AS bytes_per_s FROM comm_links
        WHERE src_rank <> dst_rank AND bytes > 0 AND transit_ns > 0 GROUP BY src_rank, dst_rank
        QUALIFY sum(bytes) >= {_BULK_BYTES} OR max(sum(bytes)) OVER () < {_BULK_BYTES}""")
    if not pairs:
        return []
    ranks = sorted({pair[end] for pair in pairs for end in ("src_rank", "dst_rank")})
    width, labels = bands([str(rank) for rank in ranks], _MAP_SIDE)
    band = {rank: at // width for at, rank in enumerate(ranks)}
    values: list[list[float | None]] = [[None] * len(labels) for _ in labels]
    for pair in pairs:
        line, at = values[band[pair["src_rank"]]], band[pair["dst_rank"]]
        line[at] = min(line[at] or pair["bytes_per_s"], pair["bytes_per_s"])
    title = "Link bandwidth"
    if width > 1:
        title += f": the slowest link among each {width} by {width} ranks"
    return [HeatMap(title, labels, labels, values, "bytes/s", "from rank", "to rank")]


def _collectives(scope: Scope) -> Table:
    rows = scope.rows(f"""
        SELECT op_type, coalesce(any_value(g.name), comm_group) AS name, any_value(g.kind) AS kind, count(*) AS count,
               sum(dur_ns) AS total_ns, avg(dur_ns) AS mean_ns, sum(wait_ns) AS wait_ns, sum(transit_ns) AS transit_ns,
               sum(bytes) AS bytes, sum(bytes) * 1e9 / nullif(sum(dur_ns) FILTER (bytes NOTNULL), 0) AS bytes_per_s
        FROM collectives
        LEFT JOIN (SELECT comm_group, min(name) AS name, min(kind) AS kind FROM comm_groups GROUP BY 1) AS g
            USING (comm_group)
        GROUP BY op_type, comm_group ORDER BY total_ns DESC NULLS LAST, op_type, comm_group LIMIT {scope.top}""")
    columns = [Column("op_type", "collective"), Column("name", "group"), Column("kind", "role")]
    columns += [Column("count", "count", "count")]
    columns += [Column(f"{word}_ns", word, "ns") for word in ("total", "mean", "wait", "transit")]
    columns += [Column("bytes", "payload", "bytes"), Column("bytes_per_s", "payload over duration", "bytes/s")]
    return Table(columns, rows, "Collectives")


def _links(scope: Scope) -> Table:
    rows = scope.rows(f"""
        SELECT coalesce(src_rank::TEXT, 'member ' || src_group_rank) AS src, comm_group,
               coalesce(dst_rank::TEXT, 'member ' || dst_group_rank) AS dst, link, sum(bytes) AS bytes,
               sum(transit_ns) AS transit_ns, sum(bytes) * 1e9 / nullif(sum(transit_ns), 0) AS bytes_per_s
        FROM link_bandwidth WHERE link <> 'LOCAL' AND bytes > 0 GROUP BY ALL
        ORDER BY sum(bytes) < {_BULK_BYTES}, bytes_per_s NULLS LAST, src, dst, link, comm_group LIMIT {scope.top}""")
    columns = [Column("src", "from rank"), Column("dst", "to rank"), Column("comm_group", "group")]
    columns += [Column("link", "link"), Column("bytes", "moved", "bytes"), Column("transit_ns", "transit", "ns")]
    return Table([*columns, _BANDWIDTH], rows, "Links: the slowest first, then those that moved under 1 MiB")


SECTION = Section("communication", "Communication", measure, show, detail)
