"""What a metric can ask of one row, as expressions."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import polars as pl

from polareval.engine.metrics.formulas import Counts, Formula
from polareval.engine.reduce.counting import as_byte
from polareval.engine.reduce.view import per_row
from polareval.engine.stats.intervals import Array
from polareval.inputs.table import Model, Table


@dataclass(frozen=True, eq=False)
class Row:
    table: Table
    model: Model
    code: int  # the class in question, for a metric that has a value for each

    @property
    def hit(self) -> pl.Expr:
        return self.table.is_class(self.code)

    @property
    def risk(self) -> pl.Expr:
        """The probability given to the class in question."""
        score = self.model.score
        return self.model.probabilities[self.code].cast(pl.Float64) if score is None else score.cast(pl.Float64)

    @property
    def classes(self) -> list["Row"]:
        """Each class in turn; of two with one score, the positive."""
        codes = self.table.reported if self.table.binary else range(len(self.table.classes))
        return [replace(self, code=code) for code in codes]

    @property
    def true_probabilities(self) -> list[pl.Expr]:
        """The probability given to the true class; or for each tag, to the truth about it."""
        if self.table.binary or self.table.multilabel:
            return [pl.when(one.hit).then(one.risk).otherwise(1 - one.risk) for one in self.classes]
        return [pl.concat_arr(self.model.probabilities).arr.get(self.table.actual).cast(pl.Float64)]

    @property
    def likeliest(self) -> pl.Expr:
        if self.table.binary or self.table.multilabel:
            return mean_of([pl.max_horizontal(one.risk, 1 - one.risk) for one in self.classes])
        return pl.max_horizontal(self.model.probabilities).cast(pl.Float64)

    @property
    def rank(self) -> pl.Expr:
        """How many classes are put before the true one. A tie goes as it does for the prediction."""
        if self.model.score is not None:
            return ((self.model.score >= 0.5) != self.table.actual).cast(pl.Int32)
        return per_row(_ahead, self.table.actual, *self.model.probabilities)

    def over_tags(self, formula: Formula) -> pl.Expr:
        """A formula of the row's own confusion counts over the tags."""
        labels, tags = self.table.tags, len(self.table.tags) - self.model.foreign_tags
        answers = list(map(self.model.predicts_tag, range(len(labels))))
        flags = {"tp": list(map(operator.and_, labels, answers)), "positives": labels, "selected": answers}
        # As fields of a struct, each count is added up once, however often the formula names it.
        counts = pl.struct(_count(own).alias(name) for name, own in flags.items())
        tp, positives, selected = (pl.field(name).cast(pl.Float64) for name in flags)
        value = formula(Counts.of_two(tp, selected - tp, positives - tp, tags - positives - selected + tp))
        return counts.struct.with_fields(value=value.cast(pl.Float64).fill_nan(0)).struct.field("value")


def _count(flags: Sequence[pl.Expr]) -> pl.Expr:
    """Bytes add up several times quicker than the wide integers of a horizontal sum."""
    parts = (map(as_byte, flags[first : first + 100]) for first in range(0, len(flags), 100))
    return pl.sum_horizontal(reduce(operator.add, part).cast(pl.UInt16) for part in parts)


def _ahead(true: Array, *columns: Array) -> Array:
    given = np.array(columns)
    own = given[true, np.arange(len(true))]
    earlier = np.arange(len(columns))[:, None] < true
    return np.asarray(((given > own) | ((given == own) & earlier)).sum(axis=0))


def mean_of(terms: Sequence[pl.Expr]) -> pl.Expr:
    return terms[0] if len(terms) == 1 else pl.sum_horizontal(terms) / len(terms)
