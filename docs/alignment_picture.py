"""Draws images/alignment.svg from two cards of the demo cluster: python -m docs.alignment_picture"""

import tempfile
from pathlib import Path

import profetl

ROOT = Path(__file__).parents[1]
RANKS = (0, 2)
LEFT, PX_PER_MS, LANE, HEIGHT = 70, 25, 52, 22
COMPUTE, OTHER, SHARED, INK = "#7fa6d6", "#f3cf9f", "#d9731a", "#222"

SLICES = """
SELECT rank, start_ns, dur_ns, NULL AS match FROM kernels
UNION ALL
SELECT c.rank, start_ns, dur_ns, a.match FROM collectives c
JOIN collective_arrivals a ON (a.card, a.collective_id) = (c.card, c.id)
ORDER BY ALL
"""


def text(x, y, words, style=""):
    return f'<text x="{x:.0f}" y="{y}" {style}>{words}</text>'


def box(x, y, width, height, fill):
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{fill}"/>'


def panel(top, title, slices, shifts):
    origin = min(row["start_ns"] for row in slices if row["rank"] == RANKS[0])
    shared = set.intersection(*({row["match"] for row in slices if row["rank"] == rank} for rank in RANKS)) - {None}
    shapes, ends = [text(10, top, title, 'font-weight="bold"')], {}
    for lane, rank in enumerate(RANKS):
        y = top + 12 + lane * LANE
        shapes.append(text(10, y + 16, f"rank {rank}"))
        for row in (row for row in slices if row["rank"] == rank):
            x = LEFT + (row["start_ns"] + shifts[rank] - origin) / 1e6 * PX_PER_MS
            width = row["dur_ns"] / 1e6 * PX_PER_MS
            fill = COMPUTE if row["match"] is None else SHARED if row["match"] in shared else OTHER
            shapes.append(box(x, y, max(width - 0.5, 1), HEIGHT, fill))
            if row["match"] in shared:
                ends.setdefault(row["match"], []).append(f"{x + width:.1f} {y + HEIGHT * (1 - lane)}")
    return shapes + [f'<path d="M{one}L{other}" stroke="{INK}"/>' for one, other in ends.values()]


def picture():
    with tempfile.TemporaryDirectory() as folder:
        dataset = profetl.convert(ROOT / "fixtures/cluster", folder, to="parquet")
        slices = dataset.sql(SLICES).to_pylist()
        cards = dataset.sql("SELECT offset_ns, align_error_ns FROM cards ORDER BY rank").to_pylist()
    offset, error = cards[RANKS[1]].values()
    after = f"Aligned: rank {RANKS[1]} moves left by {offset / 1000:,.0f} ± {error / 1000:.0f} µs"
    shapes = panel(24, "As recorded", slices, {rank: cards[rank]["offset_ns"] for rank in RANKS})
    shapes += panel(144, after, slices, dict.fromkeys(RANKS, 0))
    shapes += [text(LEFT + ms * PX_PER_MS, 252, f"{ms} ms", 'text-anchor="middle"') for ms in range(0, 31, 5)]
    legend = (COMPUTE, "kernel"), (OTHER, "all-reduce with other cards"), (SHARED, "all-reduce of both, ends joined")
    for x, (fill, words) in zip((LEFT, 170, 400), legend, strict=True):
        shapes += [box(x, 268, 12, 12, fill), text(x + 18, 279, words)]
    head = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 860 292" font-family="sans-serif" font-size="13">'
    return "\n".join([head, box(0, 0, 860, 292, "#fff"), *shapes, "</svg>\n"])


if __name__ == "__main__":
    (ROOT / "docs/images/alignment.svg").write_text(picture(), encoding="utf-8")
