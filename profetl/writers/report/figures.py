"""Charts as plotly.js figures. It reads a little HTML in every text, so all that comes from the data is escaped."""

import html
import math
from collections.abc import Iterable
from itertools import cycle
from typing import Any

from profetl.analysis.blocks import Bars, Chart, Dot, HeatMap, Lines, Points, Roofline, Trend, Values
from profetl.analysis.units import Unit, scale, written

Figure = dict[str, Any]

_COLOURS = ("#2f6db5", "#e8842c", "#b9c0ca", "#3c9a68", "#8d5fc0", "#c94a55", "#3aa6b5", "#8a6a4a")
_LINE_COLOURS = tuple(colour for colour in _COLOURS if colour != "#b9c0ca")
_HEAT = ("#f9dfb0", "#f2a95a", "#dd6330", "#8c1d24")
_LONGEST_LABEL = 44
_MOST_TICKS = 32
_DENSE = 128
_LOGARITHMIC_RANGE = 50


def figure(chart: Chart) -> Figure:
    match chart:
        case Bars():
            return _bars(chart)
        case Lines():
            return _lines(chart)
        case Points():
            return _points(chart)
        case Trend():
            return _trend(chart)
        case HeatMap():
            return _heat_map(chart)
        case Roofline():
            return _roofline(chart)


class _Scale:
    """One unit for all of a chart's values."""

    def __init__(self, series: Iterable[Values], unit: Unit) -> None:
        largest = max((abs(v) for values in series for v in values if v is not None and math.isfinite(v)), default=0)
        self.divisor, self.symbol = scale(largest, unit)

    def __call__(self, values: Values, digits: int = 5) -> list[float | None]:
        return [None if v is None or not math.isfinite(v) else float(f"{v / self.divisor:.{digits}g}") for v in values]

    def axis(self, title: str = "") -> Figure:
        text = f"{title} ({self.symbol})" if title and self.symbol else title or self.symbol
        return {"title": {"text": _plain(text)}, "gridcolor": "#e8ebef", "automargin": True, "exponentformat": "none"}


def _bars(chart: Bars) -> Figure:
    values, labels = _Scale(chart.series.values(), chart.unit), _labels(chart.labels)
    along, across = ("y", "x") if chart.horizontal else ("x", "y")
    data: list[Figure] = [
        {"type": "bar", "orientation": "h" if chart.horizontal else "v", "name": _plain(name)}
        | {along: labels, across: values(series), "hovertemplate": f"%{{{across}}} {values.symbol}"}
        for name, series in chart.series.items()
    ]
    if len(labels) > _DENSE:  # a bar that is a pixel wide would vanish under its neighbours; an outline does not
        for trace, colour in zip(data, cycle(_COLOURS)):
            trace |= {"type": "scatter", "stackgroup": "all", "fillcolor": f"{colour}99"}
            trace["line"] = {"color": colour, "width": 1.5, "shape": "hvh"}
    categories = _categories(chart.label_title, labels)
    if chart.horizontal:
        categories |= {"autorange": "reversed", "dtick": 1}
    layout: Figure = {f"{along}axis": categories, f"{across}axis": values.axis()}
    layout |= {"barmode": "stack", "bargap": 0.3, "hovermode": f"{along} unified"}
    if chart.horizontal:
        legend_height = 40 if len(data) > 1 else 0
        return _figure(data, layout, 70 + legend_height + 26 * len(labels))
    return _figure(data, layout, 280, is_half=len(labels) <= _MOST_TICKS // 2)


def _lines(chart: Lines) -> Figure:
    xs = _Scale((x for x, _ in chart.series.values()), chart.x_unit)
    ys = _Scale((y for _, y in chart.series.values()), chart.unit)
    # Series whose names differ in their last word share a colour.
    subjects = list(dict.fromkeys(name.rpartition(" ")[0] or name for name in chart.series))
    data: list[Figure] = []
    for name, (x, y) in chart.series.items():
        colour = _LINE_COLOURS[subjects.index(name.rpartition(" ")[0] or name) % len(_LINE_COLOURS)]
        is_first = all(trace["line"]["color"] != colour for trace in data)
        line = {"color": colour, "width": 1.5, "dash": "solid" if is_first else "dot"}
        data.append(
            {"type": "scatter", "name": _plain(name), "x": xs(x, 7), "y": ys(y)}
            | {"mode": "lines+markers" if len(x) < 20 else "lines", "hovertemplate": f"%{{y}} {ys.symbol}"}
            | {"line": line | {"shape": "hv" if chart.stepped else "linear"}}
        )
    return _figure(data, {"xaxis": xs.axis(chart.x_title), "yaxis": ys.axis() | {"rangemode": "tozero"}}, 340)


def _points(chart: Points) -> Figure:
    values, labels = _Scale([chart.values], chart.unit), _labels(chart.labels)
    errors = values([error or 0 for error in chart.errors])
    is_dense = len(labels) > _DENSE
    trace = {"type": "scatter", "mode": "markers", "x": labels, "y": values(chart.values, 9), "customdata": errors}
    marks = {"marker": {"size": 3 if is_dense else 8}, "error_y": {"array": errors, "width": 0 if is_dense else 6}}
    hover = {"hovertemplate": f"%{{x}}: %{{y}} ± %{{customdata}} {values.symbol}<extra></extra>"}
    layout = {"xaxis": _categories(chart.label_title, labels), "yaxis": values.axis()}
    return _figure([trace | marks | hover], layout, 280, is_half=len(labels) <= _MOST_TICKS // 2)


def _trend(chart: Trend) -> Figure:
    values, labels = _Scale(chart.series.values(), chart.unit), _labels(chart.labels)
    hover = {"type": "scatter", "hovertemplate": f"%{{y}} {values.symbol}"}
    data: list[Figure] = [
        hover
        | {"name": _plain(name), "x": labels, "y": values(series), "mode": "lines+markers", "connectgaps": True}
        | {"line": {"color": colour, "width": 1.5}, "marker": {"size": 3 if len(labels) > _DENSE else 6}}
        for (name, series), colour in zip(chart.series.items(), cycle(_LINE_COLOURS))
    ]
    if chart.marks:
        ring = {"symbol": "circle-open", "size": 16, "color": "#c94a55", "line": {"width": 2}}
        where = {
            "x": [labels[at] for _, at in chart.marks],
            "y": values([chart.series[s][at] for s, at in chart.marks]),
        }
        data.append(hover | where | {"name": "changed", "mode": "markers", "marker": ring})
    positive = [value for series in chart.series.values() for value in series if value]
    is_wide = bool(positive) and max(positive) > _LOGARITHMIC_RANGE * min(positive)
    layout = {
        "xaxis": _categories(chart.label_title, labels, _MOST_TICKS // 2),
        "yaxis": values.axis() | ({"type": "log"} if is_wide else {"rangemode": "tozero"}),
        "hovermode": "x unified",
    }
    return _figure(data, layout, 320, is_half=len(labels) <= _MOST_TICKS // 2)


def _heat_map(chart: HeatMap) -> Figure:
    values, rows, columns = _Scale(chart.values, chart.unit), _labels(chart.rows), _labels(chart.columns)
    heat = _HEAT[::-1] if chart.unit == "bytes/s" else _HEAT  # trouble is dark: a long wait, or a slow link
    trace = {"type": "heatmap", "x": columns, "y": rows, "z": [values(row, 3) for row in chart.values]} | {
        "zmin": 0,
        "zmax": max((value for row in chart.values for value in row if value), default=1) / values.divisor,
        "colorscale": [[at / (len(heat) - 1), colour] for at, colour in enumerate(heat)],
        "colorbar": {"title": {"text": values.symbol}, "thickness": 12, "outlinewidth": 0},
        "xgap": 1,
        "ygap": 1,
        "hoverongaps": False,
        "hovertemplate": f"%{{y}} → %{{x}}: %{{z:.3~r}} {values.symbol}<extra></extra>",
        "texttemplate": "%{z:.3~r}" if len(rows) <= 16 and len(columns) <= 8 else "",
    }
    layout = {
        "xaxis": _categories(chart.column_title, columns, _MOST_TICKS // 2),
        "yaxis": _categories(chart.row_title, rows, _MOST_TICKS // 2) | {"autorange": "reversed"},
        "plot_bgcolor": "#fafbfc",
    }
    return _figure([trace], layout, min(520, 150 + 36 * len(rows)), is_half=True)


def _roofline(chart: Roofline) -> Figure:
    dots = [dot for series in chart.series.values() for dot in series]
    ridges = [peak / bandwidth for peak in chart.peaks for bandwidth in chart.bandwidths]
    intensities = [*(dot.flops_per_byte for dot in dots), *ridges]
    left, right, longest = min(intensities) / 2, max(intensities) * 2, max(dot.total_ns for dot in dots)
    data: list[Figure] = [
        {"type": "scatter", "mode": "markers", "name": _plain(name), "hovertemplate": "%{text}<extra></extra>"}
        | {"x": [dot.flops_per_byte for dot in series], "y": [dot.flops_per_s / 1e12 for dot in series]}
        | {"marker": {"size": [round(max(5, 36 * math.sqrt(dot.total_ns / longest)), 1) for dot in series]}}
        | {"text": [_hover_text(dot) for dot in series]}
        for name, series in chart.series.items()
    ]
    for trace, colour in zip(data, cycle(_LINE_COLOURS)):
        trace["marker"] |= {"color": colour, "opacity": 0.65}
    # A slope ends at the highest peak, and a peak begins at the steepest slope.
    roofs = []
    for rate in chart.bandwidths:
        end = max(chart.peaks) / rate if chart.peaks else right
        roofs.append((written(rate, "bytes/s"), [left, end], [left * rate, end * rate], 0, "top right"))
    for rate in chart.peaks:
        start = rate / max(chart.bandwidths) if chart.bandwidths else left
        roofs.append((written(rate, "flop/s"), [start, right], [rate, rate], 1, "top left"))
    data += [
        {"type": "scatter", "mode": "lines+text", "x": x, "y": [value / 1e12 for value in y], "hoverinfo": "skip"}
        | {"text": [name * (at == named) for at in (0, 1)], "textposition": position, "cliponaxis": False}
        | {"line": {"color": "#626d7c", "width": 1.5}, "showlegend": False}
        for name, x, y, named, position in roofs
    ]
    axis = {"type": "log", "dtick": 1, "gridcolor": "#e8ebef", "automargin": True, "exponentformat": "none"}
    layout = {"xaxis": axis | {"title": {"text": "FLOPs per byte"}}, "yaxis": axis | {"title": {"text": "TFLOP/s"}}}
    return _figure(data, layout, 440)


def _hover_text(dot: Dot) -> str:
    (label,) = _labels([dot.label])
    rate, time = written(dot.flops_per_s, "flop/s"), written(dot.total_ns, "ns")
    return f"{label}<br>{rate} at {dot.flops_per_byte:,.2f} FLOPs per byte, {time} in all"


def _figure(data: list[Figure], layout: Figure, height: int, *, is_half: bool = False) -> Figure:
    common = {
        "colorway": _COLOURS,
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#39424e"},
        "margin": {"l": 50, "r": 20, "t": 30 if len(data) > 1 else 10, "b": 40},
        "showlegend": len(data) > 1,
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
    }
    return {"data": data, "layout": common | layout, "height": height, "is_half": is_half}


def _categories(title: str, labels: list[str], ticks: int = _MOST_TICKS) -> Figure:
    every = 1
    while len(labels) > every * ticks:
        every *= 2
    axis = {"type": "category", "dtick": every, "showgrid": False, "automargin": True}
    return axis | {"title": {"text": _plain(title), "standoff": 8}, "ticklabelstandoff": 4}


def _labels(labels: Iterable[str | None]) -> list[str]:
    """Short enough for an axis, and distinct, since plotly.js would merge equal ones."""
    distinct: dict[str, None] = {}
    for label in ("unnamed" if label is None else label for label in labels):
        text = _plain(label if len(label) <= _LONGEST_LABEL else f"{label[:24]}…{label[25 - _LONGEST_LABEL :]}")
        while text in distinct:
            text += "\u200b"
        distinct[text] = None
    return list(distinct)


def _plain(text: str) -> str:
    return html.escape(text, quote=False)
