"""Number the groups of rows that are held in memory."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polareval.engine.reduce.sides import in_parallel, spans
from polareval.engine.stats.intervals import Array

NARROW_GROUP = pl.col("__g")  # in as few bits as it needs, which arithmetic could overflow
GROUP = NARROW_GROUP.cast(pl.Int64)
_MOST_SLOTS = 1 << 22  # of a table that is indexed by every possible code


def group_numbers(keys: Sequence[pl.Series]) -> tuple[pl.DataFrame, Array]:
    """The combinations of keys that occur, ascending with null last, and each row's place among them."""
    levels, numbers = _coded(keys[0])
    columns = [levels]
    for key in keys[1:]:
        levels, codes = _coded(key)
        used, numbers = _without_gaps(numbers.astype(np.int64) * len(levels) + codes, len(columns[0]) * len(levels))
        earlier, own = np.divmod(used, len(levels))
        columns = [*(column[earlier] for column in columns), levels[own]]
    return pl.DataFrame(columns), numbers


def _coded(key: pl.Series) -> tuple[pl.Series, Array]:
    """Small integers are their own codes, which is many times quicker than hashing them."""
    if key.dtype.is_integer() or key.dtype in (pl.Boolean, pl.Date, pl.Enum):
        plain = key.cast(pl.UInt8) if key.dtype == pl.Boolean else key.to_physical()
        low, high = plain.min(), plain.max()
        if (
            isinstance(low, int)
            and isinstance(high, int)
            and high - low < min(_MOST_SLOTS, 8 * len(key))
            and abs(low) < 2**62
        ):
            values = (plain.cast(pl.Int64).fill_null(high + 1) if plain.has_nulls() else plain).to_numpy()
            codes = np.subtract(values, low, dtype=np.int64, casting="unsafe") if low else values
            used, numbers = _without_gaps(codes, high - low + 2)
            found = pl.Series(key.name, used[used <= high - low] + low).cast(plain.dtype)
            found = found.extend_constant(None, 1) if len(found) < len(used) else found
            if isinstance(key.dtype, pl.Enum):
                return key.dtype.categories[found].cast(key.dtype).alias(key.name), numbers
            return found.cast(key.dtype), numbers
    levels = key.unique().sort(nulls_last=True)
    if key.dtype == pl.String:
        places = key.cast(pl.Enum(levels.drop_nulls())).to_physical().cast(pl.UInt32).fill_null(len(levels) - 1)
    else:
        index = levels.to_frame().with_row_index()
        places = key.to_frame().join(index, on=key.name, nulls_equal=True, maintain_order="left")["index"]
    return levels, places.to_numpy().astype(_narrowest(len(levels)))


def _without_gaps(codes: Array, size: int) -> tuple[Array, Array]:
    """The codes that occur, and each row's place among them."""
    if size > min(_MOST_SLOTS, 8 * len(codes) + 2):
        used, places = np.unique(codes, return_inverse=True)
        return used, places.astype(_narrowest(len(used)))
    narrow: Array = np.empty(len(codes), _narrowest(size))
    occurs = np.zeros(size, bool)

    def mark(span: slice) -> None:
        narrow[span], occurs[codes[span]] = codes[span], True

    in_parallel(mark, spans(len(codes)), len(codes))
    used = np.flatnonzero(occurs)
    if occurs[: len(used)].all():
        return used, narrow
    return used, (occurs.cumsum() - 1).astype(_narrowest(len(used))).take(narrow)


def _narrowest(size: int) -> type:
    return np.uint16 if size < 2**16 else np.int32
