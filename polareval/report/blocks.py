"""A report as plain data: sections made of a few kinds of block, which every format lays out in its own way."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from polareval.engine.metrics.base import AnyMetric
from polareval.findings import formats
from polareval.report.figures import Figure, Scale

Form = Literal["text", "number", "signed", "count", "percent", "cutoff", "p_value"]
_WRITERS: dict[Form, Callable[[Any], str]] = {
    "text": lambda value: "" if value is None else formats.printable(value),
    "signed": formats.signed,
    "count": formats.count,
    "percent": formats.percent,
    "cutoff": formats.cutoff,
    "p_value": formats.p_value,
}


@dataclass(frozen=True)
class Cell:
    value: float | str | None
    lower: float | None = None
    upper: float | None = None
    remark: str = ""
    best: bool = False
    parts: Sequence[float | None] = ()  # the values that this one is the mean of

    @classmethod
    def of(cls, row: Mapping[str, Any], value: str = "value", **more: Any) -> "Cell":
        """From a row of a result, with its interval."""
        return cls(row[value], row["lower"], row["upper"], **more)


@dataclass(frozen=True)
class Column:
    key: str
    title: str
    form: Form = "number"
    remark: str = ""
    places: int = 3  # of a number and its interval
    plot: bool = False  # its intervals are also drawn, beside it
    metric: bool = False  # the key is a metric's name

    @classmethod
    def of(cls, metric: AnyMetric, **more: Any) -> "Column":
        return cls(metric.name, metric.title, metric=True, **more)

    def text(self, cell: Cell) -> str:
        if isinstance(cell.value, str):
            return cell.value
        return formats.number(cell.value, self.places) if self.form == "number" else _WRITERS[self.form](cell.value)


@dataclass(frozen=True)
class Row:
    """A row of a table. With a `name` and a `model`, the table has a column for each."""

    cells: Mapping[str, Cell]
    name: str | None = None
    model: str | None = None
    remark: str = ""
    muted: bool = False


@dataclass(frozen=True, kw_only=True)
class Block:
    """A heading, a paragraph and footnotes, of which any may be empty. The other kinds add to it."""

    kind: ClassVar[str] = "text"
    title: str = ""
    intro: str = ""
    notes: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Table(Block):
    kind: ClassVar[str] = "table"
    heading: str = "Model"  # of the rows' names
    columns: Sequence[Column]
    rows: Sequence[Row]
    guide: float | None = None  # an upright line in the plot

    @property
    def by_model(self) -> bool:
        """Whether the rows of one name are told apart by a column of models."""
        return len({row.model for row in self.rows if row.name is not None} - {None}) > 1

    @property
    def roomy(self) -> bool:
        """Whether a page is wide enough for the plot as well."""
        return len(self.columns) + 2 * self.by_model <= 7

    @property
    def scale(self) -> Scale:
        rows = [row for row in self.rows if not row.muted] or self.rows
        cells = [
            row.cells[column.key] for column in self.columns for row in rows if column.plot and column.key in row.cells
        ]
        values = [value for cell in cells for value in (cell.value, cell.lower, cell.upper, *cell.parts)]
        return Scale.around(value for value in [self.guide, *values] if not isinstance(value, str))


@dataclass(frozen=True, kw_only=True)
class Facts(Block):
    kind: ClassVar[str] = "facts"
    facts: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class Figures(Block):
    kind: ClassVar[str] = "figures"
    figures: Sequence[Figure]
    models: Sequence[str] = ()  # for a legend that the figures share


@dataclass(frozen=True)
class Matrix:
    """A model's counts, with a row for each actual class and a column for each answer."""

    model: str
    threshold: float | None
    actual: Sequence[str]
    predicted: Sequence[str]
    counts: Sequence[Sequence[float]]

    @property
    def shares(self) -> list[list[float | None]]:
        return [[count / sum(row) if any(row) else None for count in row] for row in self.counts]


@dataclass(frozen=True, kw_only=True)
class Matrices(Block):
    kind: ClassVar[str] = "matrices"
    matrices: Sequence[Matrix]


@dataclass(frozen=True)
class Slider:
    """A model's counts at ascending thresholds, as (threshold, tn, fp, fn, tp)."""

    model: str
    stops: Sequence[Sequence[float]]
    start: int  # the place of the stop to begin on
    ticks: Sequence[int]  # the places that are named on the scale
    labels: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Explorer(Block):
    kind: ClassVar[str] = "explorer"
    classes: Sequence[str]
    sliders: Sequence[Slider]


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def section(title: str, *blocks: Block | None) -> Section | None:
    """A section of the blocks that have something to say, or None if none has."""
    kept = [block for block in blocks if block and (not isinstance(block, Table) or block.rows)]
    return Section(title, kept) if kept else None
