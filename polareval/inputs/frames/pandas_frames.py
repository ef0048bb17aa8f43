"""Convert single pandas columns, with or without pyarrow."""

from typing import Any

import numpy as np
import polars as pl

from polareval.inputs.formats import zones


def pandas_columns(frame: Any) -> list[tuple[str, Any]]:
    """The columns, and the index levels that have names of their own, each with its name as text."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return [
        *((str(name), column) for name, column in frame.items()),
        *((str(name), frame.index.get_level_values(name).to_series()) for name in levels),
    ]


def from_pandas(column: Any) -> pl.Series:
    """The column in Polars. Whatever pandas counts as missing is null."""
    import pandas as pd

    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        levels = from_pandas(dtype.categories.to_series())
        if dtype.ordered and levels.dtype == pl.String and levels.is_unique().all():
            levels = levels.cast(pl.Enum(levels))  # keeps the order of bands such as those of pd.cut
        return levels.gather(pl.Series(column.cat.codes.to_numpy()).cast(pl.Int64).replace(-1, None))
    if isinstance(dtype, pd.PeriodDtype):
        return from_pandas(column.dt.to_timestamp())
    if isinstance(dtype, pd.SparseDtype):
        return from_pandas(column.sparse.to_dense())
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return pl.Series(column.to_numpy(), nan_to_null=True)
    if not isinstance(dtype, pd.IntervalDtype):
        try:
            with zones.any_offset(str(dtype).encode()):
                return zones.with_named_zones(pl.from_pandas(column.to_frame("values"))).to_series()
        except (ImportError, TypeError, ValueError, OverflowError):  # no pyarrow, or values of several types
            pass
    values = column.astype(object).where(column.notna(), None).tolist()
    if pd.api.types.infer_dtype([value for value in values if value is not None]) in (
        "string",
        "integer",
        "floating",
        "boolean",
        "date",
        "datetime",
    ):
        return pl.Series(values, strict=False)
    return pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)
