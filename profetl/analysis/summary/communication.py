"""Who the others wait for, and how fast the collectives and the links are."""

from collections import Counter

from profetl.analysis.blocks import Block, Column, Facts, HeatMap, Table, Text
from profetl.analysis.findings import verdict as findings_of
from profetl.analysis.findings.blame import blame
from profetl.analysis.older_sends import is_older
from profetl.analysis.scope import Scope
from profetl.analysis.summary.cards import axis, bands
from profetl.analysis.summary.section import Section
from profetl.analysis.units import counted, duration, listed, opening, percent, ratio, summed_over, written
from profetl.limits import BULK_TRANSFER_BYTES

_STRAGGLERS_ON_SCREEN = 3
_VERDICT = ("is_straggler", "cost_ns", "cause", "verdict")
_MAP_SIDE = 64
_MAP_COLUMNS = 16  # of the cards that are waited for, so that one among a thousand can be seen
_BANDWIDTH = Column("bytes_per_s", "bandwidth", "bytes/s")
_TOTALS = """coalesce(sum(count), 0) AS count, sum(dur_ns) AS total_ns, sum(waiting_ns) AS wait_ns,
             sum(transit_ns) AS transit_ns, bool_or(is_partial) AS is_partial"""
_TIMES = [Column("count", "count", "count")]
_TIMES += [Column(f"{word}_ns", word, "ns") for word in ("total", "wait", "transit")]
_NAMED = """SELECT count(*) AS count, sum(dur_ns) AS total_ns, count(DISTINCT card) AS cards
            FROM kernels WHERE is_communication"""
_KINDS = {"pp": "pipeline", None: "other"}


def measure(scope: Scope) -> Facts | None:
    has_named = scope.has("kernels", "is_communication")
    if not (scope.has("collectives") or scope.has("comm_links") or has_named):
        return None
    judged = scope.per_card(_verdicts(scope))
    stragglers = sorted((row for row in judged if row.pop("is_straggler")), key=lambda row: -row["cost_ns"])
    verdicts = Counter(row["verdict"] for row in judged)
    verdict = min(verdicts, key=lambda text: (text.startswith("not judged"), -verdicts[text]), default=None)
    times = _times(scope)
    awaited = scope.rows(f"""
        SELECT awaited_card AS card, awaited_rank AS rank, sum(waiting_ns) AS waited_ns FROM {times}
        WHERE coalesce(awaited_card, awaited_rank) NOTNULL GROUP BY ALL ORDER BY waited_ns DESC, rank, card
        LIMIT {scope.top}""")
    return scope.row(f"SELECT {_TOTALS}, count(DISTINCT card) AS cards FROM {times}") | {
        "by_kind": scope.rows(f"SELECT kind, {_TOTALS} FROM {times} GROUP BY kind ORDER BY total_ns DESC, kind"),
        "verdict": stragglers[0]["verdict"] if stragglers else verdict,
        "stragglers": stragglers,
        "has_heavy_stage": any(item.code == "heavy_stage" for item in findings_of(scope).findings),
        "waited_for": [row | _awaited(scope, row["card"], row["rank"]) for row in awaited],
        "links": scope.rows("""
            SELECT link, sum(bytes) AS bytes, sum(bytes) * 1e9 / nullif(sum(transit_ns), 0) AS bytes_per_s
            FROM comm_links WHERE link <> 'LOCAL' AND bytes > 0 GROUP BY link ORDER BY bytes DESC, link"""),
        "named_kernels": scope.row(_NAMED) if has_named else None,
        "is_selection": scope.narrows_time,
    }


def _verdicts(scope: Scope) -> list[Facts]:
    """Release 0.1 judged by other rules than the findings, so its datasets are judged again where they are whole."""
    stored = scope.rows(f"SELECT card, {', '.join(_VERDICT)} FROM stragglers")
    if not stored or not is_older(scope.session.store) or scope.narrows_time or scope.selection.ranks:
        return stored
    fresh = blame(scope, max(scope.row("SELECT cards_expected FROM captures").get("cards_expected") or 0, len(stored)))
    return [row | {key: fresh.get(row["card"], row).get(key) for key in _VERDICT} for row in stored]


def _times(scope: Scope) -> str:
    """Names `collective_times`, summed as far as every figure here allows."""
    return scope.session.keep(
        "collective_totals",
        """SELECT card, op_type, comm_group, kind, awaited_card, awaited_rank, count(*) AS count, sum(dur_ns) AS dur_ns,
                  sum(waiting_ns) AS waiting_ns, sum(transit_ns) AS transit_ns, sum(bytes) AS bytes,
                  sum(dur_ns) FILTER (bytes NOTNULL) AS sized_ns, bool_or(is_partial) AS is_partial
           FROM collective_times GROUP BY ALL""",
    )


def _awaited(scope: Scope, card: int | None, rank: int | None) -> Facts:
    """The identity of a card that is waited for. It has no `card` if the input lacks it."""
    if card is None:  # a selection may hide it
        capture = scope.cards[0]["capture"]
        cards = (row for row in scope.session.store.cards if row["capture"] == capture and row["rank"] == rank)
        card = next((row["card"] for row in cards), None)
    return {"card": None, "rank": rank, "called": f"rank {rank}"} if card is None else scope.identity(card)


def show(facts: Facts) -> list[Block]:
    blocks: list[Block] = []
    extent = " (over the whole capture)" if facts["is_selection"] else ""
    stragglers = facts["stragglers"]
    for row in stragglers[:_STRAGGLERS_ON_SCREEN]:
        blocks.append(Text(f"{opening(row['verdict'])}{extent}.", "warning"))
    if facts["verdict"] and not stragglers:
        stage = ": the wait is for a whole pipeline stage" * facts["has_heavy_stage"]
        blocks.append(Text(f"{opening(facts['verdict'])}{extent}{stage}."))
    if more := stragglers[_STRAGGLERS_ON_SCREEN:]:
        blocks.append(Text(f"Also slow: {listed([row['called'] for row in more], 8)}.", "warning"))
    if facts["count"] and facts["total_ns"]:
        blocks += map(Text, filter(None, (_split(facts), _waiting(facts))))
    if named := facts["named_kernels"]:
        kernels = f"{counted(named['count'], 'kernel')} named as communication"
        took = duration(named["total_ns"]) + summed_over(named["cards"])
        blocks.append(Text(f"{kernels} took {took}; their waiting is unknown."))
    if links := [f"{row['link']} {_BANDWIDTH.cell(row)}" for row in facts["links"] if row["bytes_per_s"]]:
        moved = written(sum(row["bytes"] for row in facts["links"]), "bytes")
        blocks.append(Text(f"Links moved {moved} in all: {', '.join(links)}."))
    return blocks


def _split(facts: Facts) -> str:
    wait, transit = (percent(ratio(facts[key], facts["total_ns"])) for key in ("wait_ns", "transit_ns"))
    bound = "at least " if facts["is_partial"] else ""
    waiting = f"{bound}{wait} waiting for peers" if wait else "the wait for peers is unknown"
    parts = waiting + (f", {transit} in transit" if transit else "")
    took = duration(facts["total_ns"]) + summed_over(facts["cards"])
    return f"{counted(facts['count'], 'collective')} took {took}: {parts}."


def _waiting(facts: Facts) -> str:
    """In which kinds of group, and for whom."""
    kinds = sorted((row for row in facts["by_kind"] if row["wait_ns"]), key=lambda row: -row["wait_ns"])
    sentences = []
    if any(row["kind"] for row in kinds):
        shares = [f"{_KINDS.get(row['kind'], row['kind'])} {duration(row['wait_ns'])}" for row in kinds]
        sentences.append(f"Waiting by group: {listed(shares, 3)}.")
    # The card that is waited for may only pass a straggler's delay on.
    for row in (row for row in facts["waited_for"][:1] if row["card"] is None or not facts["stragglers"]):
        absent = ", which is not in the input" if row["card"] is None else ""
        known = "As far as is known, most" if facts["is_partial"] else "Most"
        sentences.append(f"{known} waited for is {row['called']}{absent}: {duration(row['waited_ns'])}.")
    return " ".join(sentences)


def detail(scope: Scope, facts: Facts) -> list[Block]:
    maps = [*_who_waits(scope, facts["stragglers"]), *_link_matrix(scope)]
    kinds = Table([Column("kind", "role"), *_TIMES], facts["by_kind"], "By kind of group, summed over the cards")
    return [*show(facts), *maps, kinds, _collectives(scope), _links(scope)]


def _who_waits(scope: Scope, stragglers: list[Facts]) -> list[Block]:
    waits = scope.rows(f"""
        SELECT card, awaited_card, awaited_rank, sum(waiting_ns) AS ns FROM {_times(scope)}
        WHERE coalesce(awaited_card, awaited_rank) NOTNULL GROUP BY ALL ORDER BY ALL""")
    if not waits:
        return []
    cards = scope.per_card([{"card": card["card"]} for card in scope.cards])
    awaited: Counter[tuple[int | None, int | None]] = Counter()
    for wait in waits:
        awaited[wait["awaited_card"], wait["awaited_rank"]] += wait["ns"]
    wanted = [*((row["card"], row["rank"]) for row in stragglers), *(key for key, _ in awaited.most_common())]
    if len(cards) <= _MAP_COLUMNS:
        wanted += [(row["card"], row["rank"]) for row in cards]
    shown = sorted(list(dict.fromkeys(wanted))[:_MAP_COLUMNS], key=lambda key: (key[1] is None, key[1] or 0))
    last = [_awaited(scope, *key) for key in shown]
    noun, labels = axis(cards)
    width, rows = bands(labels, _MAP_SIDE)
    row_of, column_of = {row["card"]: at for at, row in enumerate(cards)}, {key: at for at, key in enumerate(shown)}
    values: list[list[float | None]] = [[None] * len(last) for _ in rows]
    for wait in waits:
        if (at := column_of.get((wait["awaited_card"], wait["awaited_rank"]))) is not None:
            line = values[row_of[wait["card"]] // width]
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
        QUALIFY sum(bytes) >= {BULK_TRANSFER_BYTES} OR max(sum(bytes)) OVER () < {BULK_TRANSFER_BYTES}""")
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
        SELECT op_type, coalesce(any_value(g.name), comm_group) AS name, any_value(kind) AS kind, {_TOTALS},
               sum(dur_ns) / sum(count) AS mean_ns, sum(bytes) AS bytes,
               sum(bytes) * 1e9 / nullif(sum(sized_ns), 0) AS bytes_per_s
        FROM {_times(scope)}
        LEFT JOIN (SELECT comm_group, min(name) AS name FROM comm_groups GROUP BY 1) AS g USING (comm_group)
        GROUP BY op_type, comm_group ORDER BY total_ns DESC NULLS LAST, op_type, comm_group LIMIT {scope.top}""")
    columns = [Column("op_type", "collective"), Column("name", "group"), Column("kind", "role")]
    columns += [*_TIMES, Column("mean_ns", "mean", "ns")]
    columns += [Column("bytes", "payload", "bytes"), Column("bytes_per_s", "payload over duration", "bytes/s")]
    return Table(columns, rows, "Collectives, summed over the cards")


def _links(scope: Scope) -> Table:
    rows = scope.rows(f"""
        SELECT coalesce(src_rank::TEXT, 'member ' || src_group_rank) AS src, comm_group,
               coalesce(dst_rank::TEXT, 'member ' || dst_group_rank) AS dst, link, sum(bytes) AS bytes,
               sum(transit_ns) AS transit_ns, sum(bytes) * 1e9 / nullif(sum(transit_ns), 0) AS bytes_per_s
        FROM link_bandwidth WHERE link <> 'LOCAL' AND bytes > 0 GROUP BY ALL
        ORDER BY sum(bytes) < {BULK_TRANSFER_BYTES}, bytes_per_s NULLS LAST, src, dst, link, comm_group
        LIMIT {scope.top}""")
    columns = [Column("src", "from rank"), Column("dst", "to rank"), Column("comm_group", "group")]
    columns += [Column("link", "link"), Column("bytes", "moved", "bytes"), Column("transit_ns", "transit", "ns")]
    return Table([*columns, _BANDWIDTH], rows, "Links: the slowest first, then those that moved under 1 MiB")


SECTION = Section("communication", "Communication", measure, show, detail)
