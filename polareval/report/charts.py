"""Vega-Lite specifications, built from small frames whose columns have fixed names.

They are plain dictionaries because importing Altair would cost a report a fifth of its time.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import polars as pl

from polareval.report.style import DASHES, MUTED, PALETTE, Pen, printable

Spec = dict[str, Any]
SMALL = {"width": 290, "height": 220}
LOW = {"width": 290, "height": 130}
THIRD = {"width": 165, "height": 150}
WIDE = {"width": 670, "height": 200}
DIAGONAL: dict[str, float] = {"x": 0, "y": 0, "x2": 1, "y2": 1}
_DAY = 86_400_000

# Vega looks categories up in a plain object, so one of these names empties the chart.
_PROTOTYPE = {"constructor", "hasOwnProperty", "isPrototypeOf", "propertyIsEnumerable", "toLocaleString"}
_PROTOTYPE |= {"toString", "valueOf"}


def label(name: object) -> str:
    """A user's name in a form that Vega draws as it is."""
    text = printable(name)
    return text + "\u200b" * (text in _PROTOTYPE or text.startswith("__"))


def axis(title: str | None, domain: Sequence[float] | None = None) -> Spec:
    """A numeric axis, fitted to the data unless a domain is given."""
    scale = {"domain": list(domain), "nice": False} if domain else {"zero": False}
    return {"type": "quantitative", "title": title and label(title), "scale": scale, "axis": {"grid": True}}


def time_axis(periods: pl.Series) -> Spec:
    """An axis with ticks at some of the periods, which reads the same in every time zone."""
    starts = _epoch(periods).drop_nulls().unique().sort()
    daily, monthly = ((starts % _DAY == 0).all(), (periods.dt.day() == 1).all())
    ticks = {
        "values": starts.gather_every(len(starts) // 7 + 1).to_list(),
        "format": "%d %b %H:%M" if not daily else "%b %Y" if monthly else "%-d %b %Y",
        "tickCount": 10,
        "grid": False,
        "labelFlush": True,
    }
    return {"type": "temporal", "title": None, "scale": {"type": "utc"}, "axis": ticks}


def lines(
    frame: pl.DataFrame,
    pens: Mapping[str, Pen],
    x: Spec,
    y: Spec,
    guides: Iterable[Mapping[str, float]] = (),
    size: Mapping[str, int] = SMALL,
    interpolate: str = "linear",
) -> Spec:
    """A line for each `series` through `x` and `y`, in the frame's order.

    Columns `lower` and `upper` add a band, and a true `marked` adds a dot. A guide is a dashed rule:
    `{"x": 0.5}`, `{"y": 0.8}` or `DIAGONAL`.
    """
    colour = _colour(pens)
    dash = {**colour, "scale": {**colour["scale"], "range": [DASHES[pen.dash] for pen in pens.values()]}}
    at = {"x": {"field": "x", **x}, "y": {"field": "y", **y}, "color": colour}
    layers: list[Spec] = []
    if "lower" in frame.columns:
        band = {**at, "y": {"field": "lower", **y}, "y2": {"field": "upper"}}
        band["color"] = {**colour, "legend": None}
        layers.append({"mark": {"type": "area", "opacity": 0.14}, "encoding": band})
    layers.append(
        {
            "mark": {"type": "line", "strokeWidth": 1.8, "strokeJoin": "round", "interpolate": interpolate},
            "encoding": {**at, "strokeDash": dash, "order": {"field": "step", "type": "quantitative"}},
        }
    )
    if "marked" in frame.columns:
        layers.append(
            {
                "transform": [{"filter": {"field": "marked", "equal": True}}],
                "mark": {"type": "circle", "size": 42, "opacity": 1, "tooltip": True},
                "encoding": {**at, "color": {**colour, "legend": None}},
            }
        )
    return _layered(frame.with_row_index("step"), [*layers, *map(_guide, guides)], size)


def histogram(frame: pl.DataFrame, pens: Mapping[str, Pen], threshold: float | None) -> Spec:
    """Overlaid outlines for each `series`, with bins from `start` to `end` that are `share` high."""
    ends = frame.unique("series", keep="last", maintain_order=True).with_columns(start="end")
    share = {
        **axis("Share of the class"),
        "scale": {"zero": True},
        "axis": {"format": "%", "grid": True},
        "stack": None,
    }
    at = {"x": {"field": "start", **axis("Score")}, "y": {"field": "share", **share}}
    layers = [
        {
            "mark": {"type": "area", "interpolate": "step-after", "opacity": 0.25},
            "encoding": {**at, "color": {**_colour(pens), "legend": None}},
        },
        {
            "mark": {"type": "line", "interpolate": "step-after", "strokeWidth": 1.5},
            "encoding": {**at, "color": _colour(pens)},
        },
    ]
    rules = [] if threshold is None else [_guide({"x": threshold})]
    return _layered(pl.concat([frame, ends]), layers + rules, LOW)


def intervals(frame: pl.DataFrame, pens: Mapping[str, Pen], title: str) -> Spec:
    """A dot at `value` and a bar from `lower` to `upper` for each `group` and `series`, in order."""
    at = {
        "y": {"field": "group", "type": "nominal", "sort": None, "title": None, "axis": {"labelLimit": 420}},
        "yOffset": {"field": "series", "type": "nominal", "sort": None},
        "color": _colour(pens),
    }
    bars = {"x": {"field": "lower", **axis(title)}, "x2": {"field": "upper"}}
    bars["color"] = {**_colour(pens), "legend": None}
    layers = [
        {"mark": {"type": "rule", "strokeWidth": 2}, "encoding": {**at, **bars}},
        {
            "mark": {"type": "circle", "size": 50, "opacity": 1, "tooltip": True},
            "encoding": {**at, "x": {"field": "value", **axis(title)}},
        },
    ]
    return _layered(frame, layers, {"width": 420, "height": frame["group"].n_unique() * 12 + len(frame) * 10})


def matrix(frame: pl.DataFrame) -> Spec:
    """A confusion matrix of `actual` by `predicted`, shaded by `share` and lettered with `text`."""
    classes = frame["actual"].n_unique()
    at = {
        "x": {
            "field": "predicted",
            "type": "nominal",
            "sort": None,
            "title": "Predicted",
            "axis": {"labelAngle": -30},
        },
        "y": {"field": "actual", "type": "nominal", "sort": None, "title": "Actual"},
    }
    shade = {"field": "share", "type": "quantitative", "legend": None}
    shade_scale = {"domain": [0, 1], "range": ["#ffffff", PALETTE[-1]], "interpolate": "rgb"}
    layers = [
        {
            "mark": {"type": "rect", "tooltip": {"content": "data"}},
            "encoding": {**at, "color": {**shade, "scale": shade_scale}},
        }
    ]
    if classes <= 12:
        layers.append({"mark": {"type": "text"}, "encoding": {**at, "text": {"field": "text"}}})
    side = min(max(180, 50 * classes), 900)
    return _layered(frame, layers, {"width": side, "height": side})


def panels(specs: Mapping[str, Spec]) -> Spec:
    """Titled charts side by side; a single one stays a plain chart."""
    titled = [{**spec, "title": label(name)} for name, spec in specs.items()]
    apart = {"scale": {"color": "independent", "strokeDash": "independent"}}
    return titled[0] if len(titled) == 1 else {"concat": titled, "columns": 3, "resolve": apart}


def _colour(pens: Mapping[str, Pen]) -> Spec:
    scale = {"domain": [label(name) for name in pens], "range": [pen.colour for pen in pens.values()]}
    return {
        "field": "series",
        "type": "nominal",
        "title": None,
        "scale": scale,
        "legend": {"labelLimit": 420},
    }


def _guide(position: Mapping[str, float]) -> Spec:
    return {
        "data": {"values": [{}]},
        "mark": {"type": "rule", "color": MUTED, "strokeDash": [4, 3]},
        "encoding": {channel: {"datum": value} for channel, value in position.items()},
    }


def _epoch(times: pl.Series) -> pl.Series:
    """Milliseconds on the wall clock, which a UTC scale shows unchanged."""
    return (times if times.dtype == pl.Date else times.dt.replace_time_zone(None)).dt.epoch("ms")


def _layered(frame: pl.DataFrame, layers: Sequence[Spec], size: Mapping[str, int]) -> Spec:
    floats = pl.selectors.float()
    frame = frame.with_columns(
        pl.when(floats.is_finite()).then(floats),
        *map(_epoch, frame.select(pl.selectors.temporal())),
        *(
            frame[name].replace({text: label(text) for text in frame[name].drop_nulls().unique()})
            for name in frame.select(pl.selectors.string()).columns
        ),
    )
    resolve = {"legend": {"color": "independent", "strokeDash": "independent"}}
    return {"data": {"values": frame.to_dicts()}, "layer": list(layers), "resolve": resolve, **size}
