"""What a metric is: a formula over counts, or a summary of scores."""

import math
import operator
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import polars as pl

from polareval.errors import PolarevalError

CELLS = ("tp", "fp", "fn", "tn")
Average: TypeAlias = Literal["macro", "weighted", "micro", "ovo"]


@dataclass(frozen=True, eq=False)
class Counts:
    """One class against the rest, as Float64 Polars expressions. With weights, sums of weights."""

    tp: pl.Expr
    fp: pl.Expr
    fn: pl.Expr
    tn: pl.Expr
    commonest: pl.Expr  # true for the one class with the most rows

    @property
    def positives(self) -> pl.Expr:
        return self.tp + self.fn

    @property
    def negatives(self) -> pl.Expr:
        return self.fp + self.tn

    @property
    def selected(self) -> pl.Expr:
        return self.tp + self.fp

    @property
    def rejected(self) -> pl.Expr:
        return self.fn + self.tn

    @property
    def total(self) -> pl.Expr:
        return self.positives + self.negatives

    @classmethod
    def of_two(cls, tp: pl.Expr, fp: pl.Expr, fn: pl.Expr, tn: pl.Expr) -> "Counts":
        return cls(tp, fp, fn, tn, tp + fn >= fp + tn)

    def other(self) -> "Counts":
        """The same two-class table, seen from the other class."""
        return Counts(self.tn, self.fn, self.fp, self.tp, ~self.commonest)


Formula: TypeAlias = Callable[[Counts], pl.Expr]
TWO = Counts.of_two(*map(pl.col, CELLS))

_METHODS = {
    "wilson": "Wilson's score interval",
    "log": "the log method",
    "mover": "Wilson intervals for prevalence, recall and false positive rate, carried through the formula",
    "none": "none",
}


@dataclass(frozen=True, eq=False)
class Metric:
    """A formula over `tp`, `fp`, `fn` and `tn`, which works wherever a metric's name does.

    >>> savings = Metric("savings", lambda c: 90 * c.tp - 10 * c.fp, higher_is_better=True)
    """

    name: str
    formula: Formula
    higher_is_better: bool | None = True  # None: it describes the data and judges nothing
    _: KW_ONLY
    title: str = ""
    definition: str = "A formula over the confusion counts, given by the user."
    undefined: str = "the formula divides zero by zero"
    limits: tuple[float, float] = (-math.inf, math.inf)
    interval: Literal["wilson", "log", "mover", "none"] = "mover"
    # The two-class formulas that the interval needs: hits and out-of, twice over for the log method.
    parts: tuple[Formula, ...] = ()
    # A metric of the whole table sums each term over the classes, then combines the sums.
    terms: tuple[Formula, ...] = ()
    combine: Callable[..., pl.Expr] | None = None
    averages: "tuple[Metric, Average] | None" = None

    def __post_init__(self) -> None:
        if not self.title:
            object.__setattr__(self, "title", self.name)

    @property
    def per_class(self) -> bool:
        return self.combine is None

    @property
    def method(self) -> str:
        many = (
            "; with three or more classes, Wilson's for each recall and the delta method for the rest"
            if self.terms and self.interval == "mover"
            else ""
        )
        return _METHODS[self.interval] + many

    @cached_property
    def is_total(self) -> bool:
        """Whether it grows with the number of rows, as a count or a cost does, and so compares no groups."""
        tables = pl.DataFrame(
            {cell: [count, 2 * count] for cell, count in zip(CELLS, (31.0, 13.0, 7.0, 53.0), strict=True)}
        )
        once, twice = tables.with_columns(value=self.expression)["value"].fill_null(0)
        return not math.isclose(once, twice)

    @cached_property
    def expression(self) -> pl.Expr:
        """The formula over the columns `tp`, `fp`, `fn` and `tn`."""
        try:
            return self.formula(TWO).cast(pl.Float64)
        except (AttributeError, TypeError) as error:
            raise PolarevalError(
                f'The formula of "{self.name}" must build a Polars expression from c.tp, c.fp, c.fn and c.tn '
                f"(use pl.when, not if): {str(error).splitlines()[0]}"
            ) from error


def _over_two(term: Formula) -> Formula:
    """A term summed over both classes of a binary table."""
    return lambda c: term(c) + term(c.other())


def pooled(name: str, *terms: Formula, combine: Callable[..., pl.Expr] = operator.truediv, **fields: Any) -> Metric:
    """A metric of the whole table. Its binary formula is the same sums, over two classes."""
    sums = tuple(map(_over_two, terms))
    return Metric(
        name,
        lambda c: combine(*(total(c) for total in sums)),
        parts=sums,
        terms=terms,
        combine=combine,
        **fields,
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoreMetric:
    """A metric that needs scores. `kernel` names the code in `ranking` or `losses` that computes it."""

    name: str
    kernel: Literal["auc", "average_precision", "ks", "brier", "log_loss", "ece", "top"]
    title: str
    definition: str
    method: str
    undefined: str = "there are no rows of any weight"
    higher_is_better: bool = True
    limits: tuple[float, float] = (0, 1)  # a ranking kernel's 0..1 is stretched over these
    average: Average | None = None
    k: int = 1

    @property
    def ranks(self) -> bool:
        return self.kernel in ("auc", "average_precision", "ks")

    @property
    def per_class(self) -> bool:
        return self.ranks and self.average is None


AnyMetric: TypeAlias = Metric | ScoreMetric
