"""Number the groups of rows that are held in memory."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polareval.engine.reduce.sides import BLOCK, LONG, spans
from polareval.engine.stats.intervals import Array

NARROW_GROUP = pl.col("__g")  # in as few bits as it needs, which arithmetic could overflow
GROUP = NARROW_GROUP.cast(pl.Int64)
_MOST_SLOTS = 1 << 22


def group_numbers(keys: Sequence[pl.Series]) -> tuple[pl.DataFrame, Array]:
    """The combinations of keys that occur, ascending with null last, and each row's place among them."""
    levels, numbers = _coded(keys[0])
    columns = [levels]
    for key in keys[1:]:
        levels, codes = _coded(key)
        size = len(columns[0]) * len(levels)
        combined: Array = numbers.astype(_narrowest(size))
        combined *= len(levels)
        used, numbers = _without_gaps(np.add(combined, codes, out=combined, casting="unsafe"), size)
        earlier, own = np.divmod(used, len(levels))
        columns = [*(column[earlier] for column in columns), levels[own]]
    return pl.DataFrame(columns), numbers


def _coded(key: pl.Series) -> tuple[pl.Series, Array]:
    """The key's values, ascending with null last, and each row's place among them."""
    if key.dtype in (pl.String, pl.Categorical):
        return _text_coded(key)
    if key.dtype.is_integer() or key.dtype in (pl.Boolean, pl.Date, pl.Enum):
        plain = key.cast(pl.UInt8) if key.dtype == pl.Boolean else key.to_physical()
        low, high = plain.min(), plain.max()
        if isinstance(low, int) and isinstance(high, int) and abs(low) < 2**62 and _fits(high - low, len(key)):
            levels, numbers = _own_codes(plain, low, high)
            return levels.cat.to(key.dtype) if key.dtype == pl.Enum else levels.cast(key.dtype), numbers
    levels = key.unique().sort(nulls_last=True)
    index = levels.to_frame().with_row_index()
    places = key.to_frame().join(index, on=key.name, nulls_equal=True, maintain_order="left")["index"]
    return levels, places.to_numpy().astype(_narrowest(len(levels)))


def _own_codes(key: pl.Series, low: int, high: int) -> tuple[pl.Series, Array]:
    """Integers in a narrow range are their own codes, which is many times quicker than hashing them."""
    size = high - low + 1 + key.has_nulls()
    filled = key.cast(pl.Int64).fill_null(high + 1) if key.has_nulls() else key
    codes: Array = filled.to_numpy().astype(_narrowest(size))
    codes -= np.array(low).astype(codes.dtype)  # both may have wrapped around, which leaves the difference right
    used, numbers = _without_gaps(codes, size)
    levels = pl.Series(key.name, used[used <= high - low] + low).cast(key.dtype)
    return levels.extend_constant(None, 1) if key.has_nulls() else levels, numbers


def _text_coded(key: pl.Series) -> tuple[pl.Series, Array]:
    """Each text is hashed once, to a code in the order in which it is met."""
    coded = key
    if key.dtype == pl.String:
        plan = key.to_frame().lazy().cast(pl.Categorical(pl.Categories.random()))
        coded = plan.collect(engine="streaming" if len(key) > BLOCK else "in-memory").to_series()
    codes, numbers = _coded(coded.to_physical())
    levels = codes.cat.to(coded.dtype).cast(key.dtype)
    order = levels.arg_sort(nulls_last=True)
    return levels[order], _looked_up(order.arg_sort().to_numpy().astype(numbers.dtype), numbers)


def _fits(slots: int, rows: int) -> bool:
    """Whether a table with a slot for every possible code is worth making."""
    return slots <= min(_MOST_SLOTS, 8 * rows + 2)


def _looked_up(table: Array, codes: Array) -> Array:
    """In blocks, because `take` first widens all the codes to 64 bits."""
    return np.concatenate([table.take(codes[span]) for span in spans(len(codes))])


def _without_gaps(codes: Array, size: int) -> tuple[Array, Array]:
    """The codes that occur, and each row's place among them."""
    if not _fits(size, len(codes)):
        used, places = np.unique(codes, return_inverse=True)
        return used, places.astype(_narrowest(len(used)))
    occurs = np.zeros(size, bool)
    for span in spans(len(codes), max(LONG, size)):
        occurs[codes[span].astype(np.intp)] = True
        if occurs.all():  # as is usual long before the last row
            return np.arange(size), codes
    used = np.flatnonzero(occurs)
    return used, _looked_up((occurs.cumsum() - 1).astype(_narrowest(len(used))), codes)


def _narrowest(size: int) -> type:
    return np.uint8 if size < 2**8 else np.uint16 if size < 2**16 else np.int32 if size < 2**31 else np.int64
