"""How far each row moves an estimate, and that added up in groups or clusters."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import polars as pl

from polareval.engine.reduce.counting import cells_of
from polareval.engine.reduce.groups import GROUP, NARROW_GROUP
from polareval.engine.reduce.sides import as_array, in_parallel, spans
from polareval.engine.reduce.view import View, per_row
from polareval.engine.stats.intervals import Array

_SPAN = 1 << 16
_nothing = partial(np.empty, 0)


@dataclass(frozen=True, eq=False)
class Influence:
    """How far a unit of a row's weight moves an estimate. Over a group's rows it adds up to 0."""

    at: Callable[..., Array]  # from the rows' group numbers and the columns; it must hold no table
    columns: Sequence[pl.Expr]
    discrete: bool = False  # whether the columns are class numbers, by which rows can be tallied first
    corrected: bool = False  # whether it already holds a small sample's n / (n - 1)

    def __sub__(self, other: "Influence") -> "Influence":
        first, second, split = self.at, other.at, len(self.columns)

        def at(group: Array, *columns: Array) -> Array:
            return np.asarray(first(group, *columns[:split]) - second(group, *columns[split:]))

        return Influence(at, [*self.columns, *other.columns], self.discrete and other.discrete, self.corrected)


@dataclass(frozen=True, eq=False)
class Sums:
    """Weighted influence, added up in each unit: its square; and for clusters itself and its size, or else its
    fourth power."""

    second: Array
    plain: Array = field(default_factory=_nothing)
    absolute: Array = field(default_factory=_nothing)
    fourth: Array = field(default_factory=_nothing)


@dataclass(frozen=True, eq=False)
class Units:
    """The clusters within each group; or without clusters, the groups."""

    group: Array
    loose: Array = field(default_factory=_nothing)  # whether it holds the rows that have no id
    weight: Array = field(default_factory=_nothing)
    square: Array = field(default_factory=_nothing)


_Added = tuple[Units, Iterable[Sums]]


def added_up(view: View, influences: Sequence[Influence]) -> Iterator[tuple[list[Influence], Units, Iterable[Sums]]]:
    """Influences that share a pass, with its units and their sums. There are two passes if only some are discrete."""
    by_method: dict[Callable[..., _Added], list[Influence]] = {}
    for influence in influences:
        if influence.discrete and not view.table.cluster:
            by_method.setdefault(_over_cells, []).append(influence)
        else:
            by_method.setdefault(_over_held_rows if view.table.rows.held else _over_rows, []).append(influence)
    for add_up, chosen in by_method.items():
        yield chosen, *add_up(view, chosen)


def _distinct(influences: Sequence[Influence]) -> tuple[list[pl.Expr], list[list[int]]]:
    """The influences' columns, each once, and where each influence finds its own."""
    distinct: list[pl.Expr] = []

    def place(column: pl.Expr) -> int:
        at = next((i for i, known in enumerate(distinct) if known is column or known.meta.eq(column)), len(distinct))
        distinct[at : at + 1] = [column]
        return at

    return distinct, [list(map(place, influence.columns)) for influence in influences]


def _added(add: Callable[[Array], Array], pull: Array, powers: Sequence[Array | None], by_cluster: bool) -> Sums:
    """`powers` are the rows' or cells' weights to the first, second and fourth power; None for all 1."""

    def weighted(values: Array, power: int) -> Array:
        return values if powers[power] is None else values * powers[power]

    square = pull * pull
    if by_cluster:
        return Sums(add(weighted(square, 1)), add(plain := weighted(pull, 0)), add(np.abs(plain)))
    return Sums(add(weighted(square, 1)), fourth=add(weighted(square * square, 2)))


def _over_cells(view: View, influences: Sequence[Influence]) -> _Added:
    """Independent rows with the same classes pull alike, so they are tallied first."""
    distinct, places = _distinct(influences)
    group, codes, powers = cells_of(view, distinct, (1, 2, 4))
    pulls = (one.at(group, *(codes[at] for at in own)) for one, own in zip(influences, places, strict=True))
    add = partial(np.bincount, group, minlength=view.group_count)
    return Units(np.arange(view.group_count)), (_added(add, pull, list(powers), False) for pull in pulls)


def _over_rows(view: View, influences: Sequence[Influence]) -> _Added:
    """In a query, which can be streamed or run on Spark."""
    table, pulls, own = view.table, dict[str, pl.Expr](), []
    by = {} if table.cluster is None else {"cluster": table.rows.column(table.cluster)}
    for i, one in enumerate(influences):
        pulls[f"__pull{i}"] = per_row(one.at, GROUP, *(c.cast(pl.Int64) if one.discrete else c for c in one.columns))
    for pull in map(pl.col, pulls):
        sums = {"second": view.sum(pull * pull, 2)}
        if by:
            own.append(sums | {"plain": view.sum(pull), "absolute": view.sum(pull.abs())})
        else:
            own.append(sums | {"fourth": view.sum((pull * pull) * (pull * pull), 4)})
    named = {f"{kind}{i}": total for i, sums in enumerate(own) for kind, total in sums.items()}
    parts = view.totals(named | {"weight": view.sum(), "square": view.sum(power=2)}, by, pulls)
    found = (Sums(**{kind: parts[f"{kind}{i}"].to_numpy() for kind in sums}) for i, sums in enumerate(own))
    group, weight, square = (parts[name].to_numpy() for name in ("g", "weight", "square"))
    return Units(group, parts[next(iter(by), "g")].is_null().to_numpy(), weight * 1.0, square * 1.0), found


def _over_held_rows(view: View, influences: Sequence[Influence]) -> _Added:
    """In NumPy, where numbered units spare a group-by and a sort."""
    cluster, rows, keep = view.table.cluster, view.rows, view.model.keep
    factors = [view.factor(power) for power in (1, 2, 4)]
    powers = [None if f is None else rows.values([f.cast(pl.Float64)], keep)[0].to_numpy() for f in factors]
    group = rows.values([NARROW_GROUP], keep)[0].to_numpy()
    unit, of_unit, loose = view.cluster_numbers(cluster) if cluster else (group, np.arange(view.group_count), group[:0])

    def adding(span: slice) -> Callable[[Array], Array]:
        if len(of_unit) == 1:
            return partial(np.sum, keepdims=True)
        return partial(np.bincount, unit[span].astype(np.intp), minlength=len(of_unit))

    distinct, places = _distinct(influences)
    values = rows.values(distinct, keep)

    def sums_of(influence: Influence, own: Sequence[int]) -> Sums:
        def of_span(span: slice) -> Sums:
            given = [as_array(values[at].slice(span.start, span.stop - span.start)) for at in own]
            if influence.discrete:
                given = [column.astype(np.intp) for column in given]
            pull = influence.at(group[span].astype(np.intp), *given)
            return _added(adding(span), pull, [None if p is None else p[span] for p in powers], bool(cluster))

        # Each span has its own sum for every unit, so it is no shorter than those are many.
        parts = in_parallel(of_span, spans(len(group), max(_SPAN, 2 * len(of_unit))), len(group))
        return Sums(*map(sum, zip(*((p.second, p.plain, p.absolute, p.fourth) for p in parts), strict=True)))  # type: ignore[arg-type]

    weight, square = (np.bincount(unit, power, len(of_unit)) if cluster else loose for power in powers[:2])
    return Units(of_unit, loose, weight, square), map(sums_of, influences, places)
