"""The rows of a table, and the one way to reduce them: a query whose results add up."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import methodcaller
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import polars as pl

from polareval.errors import PolarevalError
from polareval.inputs.cache import Cache
from polareval.inputs.roles import Column
from polareval.inputs.sources import FileOptions, Kind, Source, open_source

EVERYTHING = pl.lit(True)  # the condition that every row meets
Query: TypeAlias = Callable[[pl.LazyFrame], pl.LazyFrame]

# Streamed sums of floats differ in their last digit from run to run. Up to this many rows we sum in a
# fixed order instead, which takes about four times as long.
_FEW_ROWS = 500_000
_TINY_CELLS = 50_000  # under this, improving a query takes longer than running it
_BATCH_ROWS = 1 << 19
_SHORT_CHUNK = 20_000  # rows; many small files leave chunks so short that they slow every query
# Polars takes some names for patterns, and our own columns start with two underscores.
_RESERVED = ("*", "^", "__")
_AS_IN_NUMPY = {
    pl.Float32,
    pl.Float64,
    pl.Int8,
    pl.Int16,
    pl.Int32,
    pl.Int64,
    pl.UInt8,
    pl.UInt16,
    pl.UInt32,
    pl.UInt64,
}


def merged(column: str) -> str:
    """How parts of a result column combine: "min" or "max" where its name starts so, otherwise "sum"."""
    return column[:3] if column.startswith(("min_", "max_")) else "sum"


def merge(parts: Iterable[pl.DataFrame], keys: Sequence[str]) -> pl.DataFrame:
    """The result for all rows, from the results for any split of them, of which only two are held at a time."""

    def both(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
        whole = pl.concat([first, second])
        sums = [getattr(pl.col(name), merged(name))() for name in whole.columns if name not in keys]
        return whole.group_by(keys).agg(sums) if keys else whole.select(sums)

    return reduce(both, parts)


def prepared(frame: pl.LazyFrame, names: Iterable[str], steps: Sequence[Query]) -> pl.LazyFrame:
    """The columns as read, with a safe name for each that needs one, after the steps."""
    if aliases := {f"__column{at}": pl.nth(at) for at, name in enumerate(names) if name.startswith(_RESERVED)}:
        frame = frame.with_columns(**aliases)
    for step in steps:
        frame = step(frame)
    return frame


@dataclass(frozen=True, eq=False)
class Origin:
    """What the user brought. A pickled copy opens it anew, since an open source may rest on temporary files."""

    data: Any
    wanted: Sequence[str]
    options: FileOptions

    @cached_property
    def source(self) -> Source:
        return open_source(self.data, self.wanted, self.options)

    def __reduce__(self) -> tuple[type["Origin"], tuple[Any, ...]]:
        return Origin, (self.data, self.wanted, self.options)


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows on this machine: held in memory after one read, or streamed anew for each query."""

    local: ClassVar[bool] = True

    origin: Origin
    kinds: Mapping[str, Kind]
    steps: tuple[Query, ...] = ()
    read: pl.DataFrame | None = None  # held rows, as they came
    frame: pl.DataFrame | None = None  # and after the steps
    cache: Cache = field(default_factory=lambda: Cache(64), repr=False)  # for whatever these rows, in this order, give

    @classmethod
    def open(cls, data: object, kinds: Mapping[str, Kind], options: FileOptions) -> Self:
        rows = cls(Origin(data, list(kinds), options), kinds)
        return rows if rows.origin.source.large else rows.holding()

    @property
    def held(self) -> bool:
        return self.frame is not None

    @property
    def height(self) -> int | None:
        return None if self.frame is None else self.frame.height

    @property
    def few(self) -> bool:
        return self.frame is not None and self.frame.height <= _FEW_ROWS

    @property
    def lazy(self) -> pl.LazyFrame:
        if self.frame is not None:
            return self.frame.lazy()
        scan = self.cache.get("scan", lambda: self.origin.source.scan(self.kinds))
        return prepared(scan, self.kinds, self.steps)

    def column(self, column: Column) -> pl.Expr:
        if not isinstance(column, str):
            return column
        return pl.col(f"__column{list(self.kinds).index(column)}" if column.startswith(_RESERVED) else column)

    def dtype(self, column: pl.Expr) -> pl.DataType:
        if self.frame is not None and column.meta.is_column():
            return self.frame.get_column(column.meta.output_name()).dtype
        with explained():
            return self.lazy.select(column).collect_schema().dtypes()[0]

    def holding(self) -> Self:
        """The same rows in memory."""
        return self if self.held else self._with(self._fresh(self.kinds), self.kinds, Cache(64))

    def including(self, kinds: Mapping[str, Kind]) -> Self:
        """The same rows with further columns of the source."""
        added = {name: kind for name, kind in kinds.items() if name not in self.kinds}
        if not added:
            return self
        return self.cache.get((tuple(self.kinds), self.steps, *added.items()), lambda: self._including(added))

    def then(self, step: Query) -> Self:
        """The rows after a step, which runs only once where they are held."""
        if self.frame is None:
            return replace(self, steps=(*self.steps, step))
        return replace(self, steps=(*self.steps, step), frame=self.collect(step(self.frame.lazy())), cache=Cache(64))

    def derive(self, columns: Sequence[pl.Expr]) -> tuple[Self, list[pl.Expr]]:
        """The rows with these columns added, and the columns by their names."""
        return self._beside(columns, self.values(columns) if self.held else [])

    def remembering(self, name: Hashable, column: pl.Expr) -> tuple[Self, pl.Expr]:
        """As `derive`, for a costly column: held rows compute it only once under this name."""
        values = self.cache.get(name, lambda: [self.values([column])[0].rechunk()]) if self.held else []
        rows, (derived,) = self._beside([column], values)
        return rows, derived

    def _beside(self, columns: Sequence[pl.Expr], values: Sequence[pl.Series]) -> tuple[Self, list[pl.Expr]]:
        new = {f"__derived{len(self.steps)}_{i}": column for i, column in enumerate(columns)}
        frame = self.frame
        if frame is not None:
            frame = with_series(frame, [column.rechunk().alias(name) for column, name in zip(values, new, strict=True)])
        step: Query = methodcaller("with_columns", **new)
        return replace(self, steps=(*self.steps, step), frame=frame), list(map(pl.col, new))

    def selected(self, columns: Sequence[pl.Expr], where: pl.Expr) -> pl.LazyFrame:
        """A query for some columns of the rows that meet a condition."""
        plan = self.lazy if where.meta.is_literal() else self.lazy.filter(where)  # first, as others may hold anything
        named = {f"__value{i}": column for i, column in enumerate(columns)}
        # `with_columns` repeats a literal for every row. The `select` spares it from aligning unused columns.
        return plan.with_columns(**named).select(list(named))

    def values(self, columns: Sequence[pl.Expr], where: pl.Expr = EVERYTHING) -> list[pl.Series]:
        """Some columns of the held rows that meet a condition. Those that are at hand need no query."""
        assert self.frame is not None
        everyone = where.meta.is_literal()
        made = {i: column for i, column in enumerate(columns) if not (everyone and column.meta.is_column())}
        found: dict[int, pl.Series] = {}
        if made:
            plan = self.selected(list(made.values()), where)
            found = dict(zip(made, self.collect(plan, stream=not self.few), strict=True))
        return [found[i] if i in found else self.frame.get_column(c.meta.output_name()) for i, c in enumerate(columns)]

    def add_up(self, prepare: Query, aggregate: Query, keys: Sequence[str]) -> pl.DataFrame:
        """Aggregate the prepared rows. Results for any split of them must merge on `keys`; see `merged`."""
        if self.held or not keys:
            return self.collect(aggregate(prepare(self.lazy)), stream=not self.few)
        # Left to itself, a streaming group-by on very many keys keeps part of every row until the end.
        batches = self.batches(prepare(self.lazy), 8 * _BATCH_ROWS)
        return merge((self.collect(aggregate(batch.lazy())) for batch in batches), keys)

    def repeats(self, columns: Sequence[str]) -> bool:
        """Whether two rows agree in all these columns, none of them null."""
        keys = self.lazy.select(self.column(name).alias(str(i)) for i, name in enumerate(columns)).drop_nulls()
        largest = keys.group_by(pl.all()).len().select(pl.col("len").max() > 1)
        return bool(self.collect(largest, stream=True).item())

    def collect(self, plan: pl.LazyFrame, *, stream: bool = False) -> pl.DataFrame:
        with explained():
            if self.frame is not None and self.frame.height * self.frame.width < _TINY_CELLS:
                return plan.collect(engine="in-memory", optimizations=pl.QueryOptFlags.none())
            return plan.collect(engine="streaming" if stream or not self.held else "in-memory")

    def batches(self, plan: pl.LazyFrame, size: int = 0) -> Iterator[pl.DataFrame]:
        """The result in slices, of which there is at least one."""
        if self.held:
            whole = self.collect(plan)
            yield from whole.iter_slices(size or _BATCH_ROWS) if whole.height else [whole]
            return
        with explained():
            yield plan.collect_schema().to_frame()
            yield from plan.collect_batches(chunk_size=size or _BATCH_ROWS)

    def _including(self, added: Mapping[str, Kind]) -> Self:
        kinds = {**self.kinds, **added}
        if self.read is None:
            rows = replace(self, kinds=kinds, cache=Cache(64))
            rows.lazy.collect_schema()  # an unknown column is an error now
            return rows
        if self.origin.source.fixed:
            fresh = self.origin.source.read(added)
            if self.frame is None or self.frame.height != fresh.height or any(n.startswith(_RESERVED) for n in added):
                return self._with(self.read.hstack(fresh), kinds, self.cache)
            return replace(self, kinds=kinds, read=self.read.hstack(fresh), frame=self.frame.hstack(fresh))
        read = self._fresh(kinds)  # all together, as the source may not repeat its order
        if not _same_rows(self.read, read):
            raise PolarevalError("The source has changed since it was checked. Call evaluate again.")
        return self._with(read, kinds, Cache(64))

    def _fresh(self, kinds: Mapping[str, Kind]) -> pl.DataFrame:
        """A frame may share its numbers with a NumPy array, which the user can still change.

        Labels that are never read again need no copy, as the checks turn them into class numbers at once.
        """
        source = self.origin.source
        frame = source.read(kinds)
        if source.name is not None:
            return frame.rechunk() if frame.height < _SHORT_CHUNK * frame.n_chunks() else frame
        columns = zip(frame.get_columns(), kinds.values(), strict=True)
        return pl.DataFrame(
            [column if kind == "label" and source.fixed else _copied(column) for column, kind in columns]
        )

    def _with(self, read: pl.DataFrame, kinds: Mapping[str, Kind], cache: Cache) -> Self:
        frame = read
        if self.steps or any(name.startswith(_RESERVED) for name in kinds):
            with explained():
                frame = prepared(read.lazy(), kinds, self.steps).collect(engine="in-memory")
        return replace(self, kinds=kinds, read=read, frame=frame, cache=cache)


def with_series(frame: pl.DataFrame, columns: list[pl.Series]) -> pl.DataFrame:
    """As `with_columns`, without a query, and without copying columns whose chunks differ."""
    taken = [column.name for column in columns if column.name in frame]
    return (frame.drop(taken) if taken else frame).hstack(columns)


def _copied(column: pl.Series) -> pl.Series:
    if type(column.dtype) not in _AS_IN_NUMPY:
        return column
    if column.has_nulls():
        return column.gather(pl.int_range(len(column), eager=True))
    chunks = column.get_chunks() if column.n_chunks() > 1 else [column]
    return pl.Series(column.name, np.concatenate([chunk.to_numpy() for chunk in chunks]))


def _same_rows(earlier: pl.DataFrame, later: pl.DataFrame) -> bool:
    """Whether the columns read earlier are as they were, in any order of rows."""
    parts = (earlier, pl.DataFrame(later.get_columns()[: earlier.width]))
    return len({int(part.hash_rows().to_numpy().sum()) for part in parts}) == 1


@contextmanager
def explained() -> Iterator[None]:
    """A user's own expression or lazy query can fail at any step that runs it."""
    try:
        yield
    except pl.exceptions.PolarsError as error:
        raise PolarevalError(f"Polars cannot compute this: {str(error).splitlines()[0]}") from error
