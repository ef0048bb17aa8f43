"""What CSV, JSON and Excel files have in common: named columns of text, and a place for each row."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence

import polars as pl

from polareval.inputs.formats.columns import Dtypes
from polareval.inputs.formats.files import File

FILE = "file"


class TextTable(ABC):
    """A table whose cells are text until their use is known."""

    file: File
    columns: list[str]
    sample: list[list[str]]
    """The first rows, in all columns."""
    estimated_rows: int

    @abstractmethod
    def text(self, positions: Mapping[str, int]) -> pl.LazyFrame:
        """The columns at these positions, each under its alias."""

    @abstractmethod
    def place(self, row: int) -> str:
        """Where the user finds this row of the table."""

    def follower(self, file: File) -> "TextTable | None":
        """The table of a file that is plainly laid out as this one is, which spares working that out anew."""
        return None

    @property
    def layout(self) -> Hashable:
        """Equal for tables that one scan can read."""
        return self

    def cells(self, positions: Mapping[str, int], dtypes: Dtypes, more: Sequence["TextTable"] = ()) -> pl.LazyFrame:
        """As `text`, but with some columns in the given dtypes. A cell that is not of its dtype raises.

        The rows of `more` tables of this layout follow, and then the column `FILE` holds each row's path.
        """
        return self.text(positions).with_columns(pl.col(alias).cast(dtype) for alias, dtype in dtypes.items())

    def expected_rows(self) -> float | None:
        """How many rows a right reading has, by a count of its own. None where no such check is needed."""
        return None

    def inspect(self) -> bool:
        """Check every line, and mend or refuse what a quick reading gets wrong. True if rows changed."""
        return False
