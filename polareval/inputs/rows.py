"""The rows of a table, and the one way to reduce them: a query whose results add up."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import TypeAlias

import polars as pl

from polareval.errors import PolarevalError
from polareval.inputs.roles import Column
from polareval.inputs.sources import Kind, Source

Query: TypeAlias = Callable[[pl.LazyFrame], pl.LazyFrame]

# Streamed sums of floats differ in their last digit from run to run. Up to this many rows we sum in a
# fixed order instead, which takes about four times as long.
_FEW_ROWS = 500_000
_BATCH_ROWS = 1 << 19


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


def with_derived(frame: pl.LazyFrame, derived: Sequence[Mapping[str, pl.Expr]]) -> pl.LazyFrame:
    for columns in derived:
        frame = frame.with_columns(**columns)
    return frame


class Rows:
    """Rows on this machine: held in memory after one read, or streamed anew for each query."""

    local = True

    def __init__(self, source: Source | None, kinds: Mapping[str, Kind], *, hold: bool) -> None:
        self.source, self.kinds, self.held = source, dict(kinds), hold
        self.derived: list[dict[str, pl.Expr]] = []
        self.height: int | None = None
        self._read, self._renamed = pl.DataFrame(), dict[str, pl.Expr]()
        self._open()

    @property
    def few(self) -> bool:
        return self.height is not None and self.height <= _FEW_ROWS

    def column(self, column: Column) -> pl.Expr:
        if not isinstance(column, str):
            return column
        if column != "*" and not column.startswith("^"):
            return pl.col(column)
        if column not in self._renamed:  # `pl.col` would take such a name for a pattern
            (self._renamed[column],) = self.derive([pl.nth(list(self.kinds).index(column))])
        return self._renamed[column]

    def dtype(self, column: pl.Expr) -> pl.DataType:
        with explained():
            return self.lazy.select(column).collect_schema().dtypes()[0]

    def need(self, kinds: Mapping[str, Kind], *, hold: bool = False) -> None:
        """Make further columns available. All are read together, as a source may not repeat its order."""
        if kinds.keys() - self.kinds.keys() or (hold and not self.held):
            before = self.kinds, self.held
            self.kinds, self.held = {**self.kinds, **kinds, **self.kinds}, hold or self.held
            try:
                self._open()
            except PolarevalError:
                self.kinds, self.held = before
                raise

    def derive(self, columns: Sequence[pl.Expr]) -> list[pl.Expr]:
        """Add columns that every query can use, computed only once where the rows are held."""
        new = {f"__derived{len(self.derived)}_{i}": column for i, column in enumerate(columns)}
        self.derived.append(new)
        self._set(self.lazy.with_columns(**new))
        return [pl.col(name) for name in new]

    def add_up(self, prepare: Query, aggregate: Query, keys: Sequence[str]) -> pl.DataFrame:
        """Aggregate the prepared rows. Results for any split of them must merge on `keys`; see `merged`."""
        if self.held or not keys:
            return self.collect(aggregate(prepare(self.lazy)), stream=not self.few)
        # Left to itself, a streaming group-by on very many keys keeps part of every row until the end.
        batches = self.batches(prepare(self.lazy), 8 * _BATCH_ROWS)
        return merge((self.collect(aggregate(batch.lazy())) for batch in batches), keys)

    def collect(self, plan: pl.LazyFrame, *, stream: bool = False) -> pl.DataFrame:
        with explained():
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

    def _open(self) -> None:
        assert self.source is not None
        if not self.held:
            self._set(with_derived(self.source.scan(self.kinds), self.derived))
            return
        frame = self.source.read(self.kinds)
        if self.height is not None and not (self.source.fixed or _same_rows(self._read, frame)):
            raise PolarevalError("The source has changed since it was checked. Call evaluate again.")
        self._read, self.height = frame, frame.height
        self._set(with_derived(frame.lazy(), self.derived))

    def _set(self, plan: pl.LazyFrame) -> None:
        self.lazy = self.collect(plan).lazy() if self.held and self.derived else plan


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
