"""Charts as a page shows them: static SVG, and the scale of the interval plots drawn in tables.

A user's names never go inside the SVG. Headings and legends are HTML beside it, where they wrap and
where the PDF engine shapes Arabic and Indic scripts properly, which it does not do within SVG.
"""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from polareval.report import painter
from polareval.report.style import FAINT, MUTED, RULE, Pen

if TYPE_CHECKING:
    import altair as alt

_NARROW = 290  # a plot's width on a phone
_UNITS = {10**9: "bn", 10**6: "M", 10**3: "k"}
_THEME = {
    "aria": False,
    "background": None,
    "font": "sans-serif",
    "view": {"stroke": None},
    "axis": {
        "domainColor": FAINT,
        "tickColor": FAINT,
        "gridColor": RULE,
        "labelColor": MUTED,
        "titleColor": MUTED,
        "labelFontSize": 11,
        "titleFontSize": 11.5,
        "titleFontWeight": "normal",
        "titlePadding": 7,
        "tickCount": 5,
        "tickSize": 4,
        "labelFlush": False,
        "labelLimit": 0,
    },
}


@dataclass(frozen=True)
class Figure:
    """A chart with its heading, its description for screen readers, how to read it, and its legend."""

    title: str
    chart: "alt.LayerChart"
    alt: str
    caption: str = ""
    legend: Mapping[str, Pen] = field(default_factory=dict)

    @cached_property
    def spec(self) -> dict[str, Any]:
        """The chart in Vega-Lite."""
        return self.chart.to_dict(validate=False)  # each part was validated as it was built

    @property
    def size(self) -> str:
        """The CSS class for its share of the page's width."""
        return "wide" if self.spec["width"] > _NARROW else "half" if self.spec["width"] == _NARROW else "third"

    def svg(self, *, narrow: bool = False) -> Markup:
        """Draw the chart, to scale with the box that it is put in."""
        # Fixed margins keep the plots of neighbouring figures the same size and in line.
        frame = {"autosize": "none", "padding": {"left": 60, "right": 16, "top": 8, "bottom": 38}, "config": _THEME}
        layers = [layer | {"encoding": _no_legend(layer["encoding"])} for layer in self.spec["layer"]]
        spec = self.spec | frame | {"layer": layers} | ({"width": _NARROW} if narrow else {})
        opening, body = painter.svg(spec).split(">", 1)
        return Markup('{} role="img"><title>{}</title>{}').format(
            Markup(re.sub(r' (width|height|class)="[^"]*"', "", opening)), self.alt, Markup(body)
        )


def _no_legend(encoding: dict[str, Any]) -> dict[str, Any]:
    return {key: to | {"legend": None} if "legend" in to else to for key, to in encoding.items()}


@dataclass(frozen=True)
class Scale:
    """A horizontal axis between round numbers, for dots and intervals that CSS places."""

    ticks: tuple[float, ...]

    @classmethod
    def around(cls, values: Iterable[float | None]) -> "Scale":
        finite = [value for value in values if value is not None and math.isfinite(value)] or [0, 1]
        low, high = min(finite), max(finite)
        reach = max(high - low, 0.003)
        unit = 10 ** math.floor(math.log10(reach / 3))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= reach / 3)
        first = math.floor(low / step + 1e-9)
        last = max(math.ceil(high / step - 1e-9), first + 1)
        return cls(tuple(round(place * step, 9) for place in range(first, last + 1)))

    @property
    def labels(self) -> dict[float, str]:
        """The ticks that get a label, with as many decimals as the step needs."""
        step = self.ticks[1] - self.ticks[0]
        unit, mark = next((u for u in _UNITS.items() if max(map(abs, self.ticks)) >= 10 * u[0]), (1, ""))
        decimals = max(0, -math.floor(math.log10(step / unit) + 1e-6))
        shown = [tick for tick in self.ticks if len(self.ticks) < 5 or round(tick / step) % 2 == 0]
        return {tick: f"{tick / unit:z,.{decimals}f}{mark}".replace("-", "−") for tick in shown}

    def left(self, value: float) -> str:
        """The CSS distance of a value from the left end."""
        return f"{self._share(value):.1%}"

    def right(self, value: float) -> str:
        """The CSS distance of a value from the right end."""
        return f"{1 - self._share(value):.1%}"

    def _share(self, value: float) -> float:
        return min(max((value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 0), 1)
