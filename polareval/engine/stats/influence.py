"""How far each row moves an estimate, and that added up in groups or clusters."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce

import numpy as np
import polars as pl

from polareval.engine.reduce.counting import cells_of
from polareval.engine.reduce.groups import GROUP, NARROW_GROUP
from polareval.engine.reduce.sides import as_array, spans
from polareval.engine.reduce.threads import in_parallel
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

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(*map(np.add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True, eq=False)
class Units:
    """The clusters within each group; or without clusters, the groups."""

    group: Array
    loose: Array = field(default_factory=_nothing)  # whether it holds the rows that have no id
    weight: Array = field(default_factory=_nothing)
    square: Array = field(default_factory=_nothing)


_Added = tuple[Units, Callable[[int], Sums]]  # the sums of an influence, by its place


def added_up(view: View, influences: Sequence[Influence]) -> Iterator[tuple[list[Influence], _Added]]:
    """Influences that share a pass, with its units and their sums. There are two passes if only some are discrete."""
    by_method: dict[Callable[..., _Added], list[Influence]] = {}
    for influence in dict.fromkeys(influences):
        if influence.discrete and not view.table.cluster:
            by_method.setdefault(_over_cells, []).append(influence)
        else:
            by_method.setdefault(_over_held_rows if view.table.rows.held else _over_rows, []).append(influence)
    for add_up, chosen in by_method.items():
        yield chosen, add_up(view, chosen)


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
    second = add(weighted(square, 1))
    if by_cluster:
        return Sums(second, add(plain := weighted(pull, 0)), add(np.abs(plain, out=square)))
    return Sums(second, fourth=add(weighted(square * square, 2)))


def _over_cells(view: View, influences: Sequence[Influence]) -> _Added:
    """Independent rows with the same classes pull alike, so they are tallied first."""
    distinct, places = _distinct(influences)
    group, codes, powers = cells_of(view, distinct, (1, 2, 4))
    add = partial(np.bincount, group, minlength=view.group_count)

    def sums_of(i: int) -> Sums:
        return _added(add, influences[i].at(group, *(codes[at] for at in places[i])), list(powers), False)

    return Units(np.arange(view.group_count)), sums_of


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
    found = [Sums(**{kind: parts[f"{kind}{i}"].to_numpy() for kind in sums}) for i, sums in enumerate(own)]
    group, weight, square = (parts[name].to_numpy() for name in ("g", "weight", "square"))
    return Units(group, parts[next(iter(by), "g")].is_null().to_numpy(), weight * 1.0, square * 1.0), found.__getitem__


def _by_unit(unit: Array, units: int, amounts: Array) -> Array:
    return np.asarray(amounts.sum(keepdims=True)) if units == 1 else np.bincount(unit, amounts, units)


def _over_held_rows(view: View, influences: Sequence[Influence]) -> _Added:
    """In NumPy, where numbered units spare a group-by and a sort."""
    cluster, rows, keep = view.table.cluster, view.rows, view.model.keep
    factors = [view.factor(power) for power in (1, 2, 4)]
    powers = [None if f is None else rows.values([f.cast(pl.Float64)], keep)[0].to_numpy() for f in factors]
    group = rows.values([NARROW_GROUP], keep)[0].to_numpy()
    unit, of_unit, loose = view.cluster_numbers(cluster) if cluster else (group, np.arange(view.group_count), group[:0])

    distinct, places = _distinct(influences)
    values, unit = rows.values(distinct, keep), unit.astype(np.intp) if cluster else unit

    def of_span(i: int, span: slice) -> Sums:
        pull = np.empty(span.stop - span.start)

        def fill(part: slice) -> None:
            given = [as_array(values[at].slice(span.start + part.start, part.stop - part.start)) for at in places[i]]
            if influences[i].discrete:
                given = [column.astype(np.intp) for column in given]
            pull[part] = influences[i].at(group[span][part].astype(np.intp), *given)

        in_parallel(fill, spans(len(pull), _SPAN), len(pull))
        add = partial(_by_unit, unit[span], len(of_unit))
        return _added(add, pull, [None if power is None else power[span] for power in powers], bool(cluster))

    def sums_of(i: int) -> Sums:
        # Each span has its own sum for every unit, so it is far longer than those are many.
        parts = in_parallel(partial(of_span, i), spans(len(group), max(_SPAN, 5 * len(of_unit))), len(group))
        return reduce(operator.add, parts)

    weight, square = (np.bincount(unit, power, len(of_unit)) if cluster else loose for power in powers[:2])
    return Units(of_unit, loose, weight, square), sums_of
