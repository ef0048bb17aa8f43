"""The kinds of chart, built with Altair from small frames whose columns have fixed names."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import altair as alt
import polars as pl

from polareval.findings.formats import printable
from polareval.report.style import DASHES, MUTED, PALETTE, Pen

Axis = dict[str, Any]  # keyword arguments for alt.X or alt.Y
Size = Mapping[str, int]
SMALL = {"width": 290, "height": 220}
LOW = {"width": 290, "height": 130}
THIRD = {"width": 165, "height": 150}
WIDE = {"width": 670, "height": 200}
DIAGONAL: dict[str, float] = {"x": 0, "y": 0, "x2": 1, "y2": 1}
_DAY = 86_400_000
_WHOLE_LABELS = 2_000  # pixels; cut short, long names that begin alike would all read the same

# Vega looks categories up in a plain object, so one of these names empties the chart.
_PROTOTYPE = {"constructor", "hasOwnProperty", "isPrototypeOf", "propertyIsEnumerable", "toLocaleString"}
_PROTOTYPE |= {"toString", "valueOf"}


def label(name: object) -> str:
    """A user's name in a form that Vega draws as it is."""
    text = printable(name)
    return text + "\u200b" if text in _PROTOTYPE or text.startswith("__") else text


def axis(title: str | None, domain: Sequence[float] | None = None, *, percent: bool = False, **scale: Any) -> Axis:
    """A numeric axis, fitted to the data unless a domain is given."""
    scale = ({"domain": list(domain), "nice": False} if domain else {"zero": False}) | scale
    fitted, ticks = alt.Scale(**scale), alt.Axis(grid=True, format="~%" if percent else alt.Undefined)
    if domain and scale.get("type") == "log":
        factors = (1,) if domain[1] > 500 * domain[0] else (1, 3) if domain[1] > 30 * domain[0] else (1, 2, 5)
        values = (factor / 10**power for power in range(12) for factor in factors)
        ticks.values = sorted(value for value in values if domain[0] <= value <= domain[1])
        ticks.labelExpr = "format(datum.value, '~%')"  # Vega would leave most of them blank
    return {"type": "quantitative", "title": title and label(title), "scale": fitted, "axis": ticks}


def time_axis(periods: pl.Series) -> Axis:
    """An axis with ticks at some of the periods, which reads the same in every time zone."""
    starts = _epoch(periods).drop_nulls().unique().sort()
    daily, monthly = ((starts % _DAY == 0).all(), (periods.dt.day() == 1).all())
    ticks = alt.Axis(
        values=starts.gather_every(len(starts) // 7 + 1).to_list(),
        format="%d %b %H:%M" if not daily else "%b %Y" if monthly else "%-d %b %Y",
        tickCount=10,
        grid=False,
        labelFlush=True,
        labelOverlap=True,
        labelSeparation=8,
    )
    return {"type": "temporal", "title": None, "scale": alt.Scale(type="utc"), "axis": ticks}


def lines(
    frame: pl.DataFrame,
    pens: Mapping[str, Pen],
    x: Axis,
    y: Axis,
    guides: Iterable[Mapping[str, float]] = (),
    size: Size = SMALL,
    interpolate: Any = "linear",
) -> alt.LayerChart:
    """A line for each `series` through `x` and `y`, in the frame's order. A null `y` breaks it.

    Columns `lower` and `upper` add a band, and a true `marked` adds a dot, as a point with no neighbour gets.
    A guide is a dashed rule: `{"x": 0.5}`, `{"y": 0.8}` or `DIAGONAL`.
    """
    alone = pl.all_horizontal(pl.col("y").shift(by).over("series").is_null() for by in (-1, 1))
    frame = frame.with_columns(marked=alone | (pl.col("marked") if "marked" in frame else False))
    across, up, unlisted = alt.X(field="x", **x), alt.Y(field="y", **y), _colour(pens, listed=False)
    dashes = alt.Scale(domain=[label(name) for name in pens], range=[DASHES[pen.dash] for pen in pens.values()])
    clip = x["scale"].domain is not alt.Undefined
    layers = []
    if "lower" in frame:
        band = alt.Chart().mark_area(opacity=0.14, clip=clip)
        layers.append(band.encode(across, alt.Y(field="lower", **y), alt.Y2(field="upper"), unlisted))
    line = alt.Chart().mark_line(strokeWidth=1.8, strokeJoin="round", interpolate=interpolate, clip=clip)
    dash = alt.StrokeDash("series:N", title=None, scale=dashes, legend=alt.Legend(labelLimit=_WHOLE_LABELS))
    layers.append(line.encode(across, up, _colour(pens), dash, alt.Order("step:Q")))
    if frame["marked"].any():
        dots = alt.Chart().transform_filter(alt.datum.marked).mark_circle(size=42, opacity=1, tooltip=True)
        layers.append(dots.encode(across, up, unlisted))
    return _layered(frame.with_row_index("step"), [*layers, *map(_guide, guides)], size)


def points(frame: pl.DataFrame, pens: Mapping[str, Pen]) -> alt.Chart:
    """Dots at `x` and `y`, to lay over lines with the same pens."""
    dots = alt.Chart(_data(frame)).mark_circle(size=26, opacity=0.9, tooltip=True, clip=True)
    chart: alt.Chart = dots.encode(alt.X("x:Q"), alt.Y("y:Q"), _colour(pens, listed=False))
    return chart


def histogram(
    frame: pl.DataFrame, pens: Mapping[str, Pen], threshold: float | None, x: Axis | None = None
) -> alt.LayerChart:
    """Overlaid outlines for each `series`, with bins from `start` to `end` that are `share` high."""
    ends = frame.unique("series", keep="last", maintain_order=True).with_columns(start="end")
    outlines = alt.Chart().encode(
        alt.X(field="start", **(x or axis("Score", nice=False))),
        alt.Y(field="share", stack=None, **axis("Share of the class", percent=True, zero=True)),
    )
    layers = [
        outlines.mark_area(interpolate="step-after", opacity=0.25).encode(_colour(pens, listed=False)),
        outlines.mark_line(interpolate="step-after", strokeWidth=1.5).encode(_colour(pens)),
    ]
    rules = [] if threshold is None else [_guide({"x": threshold})]
    return _layered(pl.concat([frame, ends]), layers + rules, LOW)


def intervals(frame: pl.DataFrame, pens: Mapping[str, Pen], title: str) -> alt.LayerChart:
    """A dot at `value` and a bar from `lower` to `upper` for each `group` and `series`, in order."""
    groups = alt.Y("group:N", sort=None, title=None, axis=alt.Axis(labelLimit=_WHOLE_LABELS))
    rows = alt.Chart().encode(groups, alt.YOffset("series:N", sort=None))
    bars = rows.mark_rule(strokeWidth=2).encode(
        alt.X(field="lower", **axis(title)), alt.X2(field="upper"), _colour(pens, listed=False)
    )
    dots = rows.mark_circle(size=50, opacity=1, tooltip=True).encode(alt.X(field="value", **axis(title)), _colour(pens))
    return _layered(frame, [bars, dots], {"width": 420, "height": frame["group"].n_unique() * 12 + len(frame) * 10})


def matrix(frame: pl.DataFrame) -> alt.LayerChart:
    """A confusion matrix of `actual` by `predicted`, shaded by `share` and lettered with `text`."""
    classes = frame["actual"].n_unique()
    whole: dict[str, Any] = {"labelLimit": _WHOLE_LABELS, "maxExtent": _WHOLE_LABELS}
    cells = alt.Chart().encode(
        alt.X("predicted:N", sort=None, title="Predicted", axis=alt.Axis(labelAngle=-30, **whole)),
        alt.Y("actual:N", sort=None, title="Actual", axis=alt.Axis(**whole)),
    )
    tints = alt.Scale(domain=[0, 1], range=["#ffffff", PALETTE[-1]], interpolate="rgb")
    layers = [cells.mark_rect(tooltip={"content": "data"}).encode(alt.Color("share:Q", scale=tints, legend=None))]
    if classes <= 12:
        layers.append(cells.mark_text().encode(alt.Text("text:N")))
    side = min(max(180, 50 * classes), 900)
    return _layered(frame, layers, {"width": side, "height": side})


def panels(charts: Mapping[str, alt.LayerChart]) -> alt.LayerChart | alt.ConcatChart:
    """Titled charts side by side; a single one stays a plain chart."""
    titled = [chart.properties(title=label(name)) for name, chart in charts.items()]
    if len(titled) == 1:
        return titled[0]
    apart = alt.Resolve(scale=alt.ScaleResolveMap(color="independent", strokeDash="independent"))
    return alt.ConcatChart(concat=titled, columns=3, resolve=apart)


def _colour(pens: Mapping[str, Pen], *, listed: bool = True) -> alt.Color:
    scale = alt.Scale(domain=[label(name) for name in pens], range=[pen.colour for pen in pens.values()])
    return alt.Color(
        "series:N", title=None, scale=scale, legend=alt.Legend(labelLimit=_WHOLE_LABELS) if listed else None
    )


def _guide(position: Mapping[str, float]) -> alt.Chart:
    rule = alt.Chart({"values": [{}]}).mark_rule(color=MUTED, strokeDash=[4, 3])
    channels: dict[str, Any] = {channel: alt.datum(float(value)) for channel, value in position.items()}
    chart: alt.Chart = rule.encode(**channels)
    return chart


def _epoch(times: pl.Series) -> pl.Series:
    """Milliseconds on the wall clock, which a UTC scale shows unchanged."""
    return (times if times.dtype == pl.Date else times.dt.replace_time_zone(None)).dt.epoch("ms")


def _data(frame: pl.DataFrame) -> dict[str, Any]:
    """Inline values, which unlike a frame are not held to Altair's limit of 5,000 rows."""
    floats = pl.selectors.float()
    frame = frame.with_columns(
        pl.when(floats.is_finite()).then(floats),
        *map(_epoch, frame.select(pl.selectors.temporal())),
        *(
            frame[name].replace({text: label(text) for text in frame[name].drop_nulls().unique()})
            for name in frame.select(pl.selectors.string()).columns
        ),
    )
    return {"values": frame.to_dicts()}


def _layered(frame: pl.DataFrame, layers: Sequence[alt.Chart], size: Size) -> alt.LayerChart:
    apart = alt.Resolve(legend=alt.LegendResolveMap(color="independent", strokeDash="independent"))
    return alt.LayerChart(data=_data(frame), layer=layers, resolve=apart, width=size["width"], height=size["height"])
