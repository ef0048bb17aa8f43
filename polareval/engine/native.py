"""A count metric as a native Polars aggregation, which reads labels by the rules of `evaluate`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import polars as pl

from polareval.engine.metric import CELLS, Counts, Metric
from polareval.engine.registry import REGISTRY
from polareval.errors import PolarevalError, listing
from polareval.inputs.formats.cells import NA_WORDS
from polareval.inputs.labels import OBVIOUS, TRUTH, fold, spelling

_OBVIOUS = sorted({key for pair in OBVIOUS for key in pair})


@dataclass(frozen=True, eq=False)
class _Classes:
    """A column of classes. Each dtype takes its cheapest test, as eager queries share no work."""

    values: pl.Expr
    dtype: pl.DataType

    @property
    def numeric(self) -> bool:
        return self.dtype.is_numeric() or self.dtype == pl.Boolean

    @property
    def whole(self) -> bool:
        return self.dtype.is_integer() or self.dtype == pl.Boolean

    def among(self, keys: Collection[str]) -> pl.Expr:
        if self.dtype == pl.Boolean and "1" in keys:
            return self.values
        if self.numeric:
            numbers = pl.Series(list(keys)).cast(pl.Float64, strict=False).drop_nulls()
            found = [self.values == (int(n) if n.is_integer() else n) for n in numbers]
            if not found or (self.dtype == pl.Boolean and "0" not in keys):
                raise PolarevalError(f"The positive class {listing(keys)} cannot be in a column of {self.dtype}.")
            return pl.any_horizontal(found)
        words = [*keys, *(word for word, key in TRUTH.items() if key in keys)]
        # A single letter keeps its case, as "a" and "A" can be two classes.
        forms = [f"(?{'i' * bool(w[1:])}:{pl.escape_regex(w)})" + r"(\.0*)?" * w[-1:].isdigit() for w in words]
        return self.values.cast(pl.String).str.contains(rf"^\s*({'|'.join(forms)})\s*$")

    def missing(self) -> pl.Expr:
        if self.numeric:
            return self.values.is_nan().fill_null(True) if self.dtype.is_float() else self.values.is_null()
        return self.among(set(NA_WORDS) - {"none"}).fill_null(True)

    def strange(self) -> pl.Expr:
        """Whether it holds more than an obvious pair of classes."""
        if self.dtype == pl.Boolean:
            return pl.lit(False)
        if not self.numeric:
            return (~self.among(_OBVIOUS) & ~self.missing()).any()
        three = (self.values == 0).any() & (self.values < 0).any()
        return three | (~self.among(_OBVIOUS) & ~self.missing()).any()

    def fractional(self) -> pl.Expr:
        return (self.values != self.values.floor()).any() if self.numeric and not self.whole else pl.lit(False)

    def key(self) -> pl.Expr:
        text = self.values.cast(pl.String).str.strip_chars()
        folded = pl.when(text.str.len_chars() > 1).then(text.str.to_lowercase()).otherwise(text)
        return folded.str.replace(r"^(-?\d+)\.0*$", "$1").replace(TRUTH)


def native(metric: Metric, positive: object, drop: bool, columns: Sequence[tuple[pl.Expr, pl.DataType]]) -> pl.Expr:
    """`columns` are the label, the prediction and perhaps the weight, with their dtypes."""
    actual, predicted, *weights = (_Classes(*column) for column in columns)
    weight = weights[0].values.cast(pl.Float64) if weights else None
    absent = pl.any_horizontal(column.missing() for column in (actual, predicted, *weights))
    faults = {} if drop else {'a value is missing: mend it, or pass missing="drop"': absent.any()}
    if weight is not None:
        faults["a weight is negative or infinite"] = ((weight < 0) | weight.is_infinite()).any()
    if predicted.numeric and not predicted.whole:
        faults["the predictions look like scores: pass score >= threshold"] = (
            predicted.fractional() & ~actual.fractional()
        )

    chosen = spelling(positive)
    keys = {yes for _, yes in OBVIOUS} if positive is None else {fold(chosen) if chosen[1:] else chosen}
    hit, guess = actual.among(sorted(keys)), predicted.among(sorted(keys))
    same = (
        actual.values == predicted.values if actual.numeric and predicted.numeric else actual.key() == predicted.key()
    )
    cells = [hit & guess, ~hit & guess, hit & ~guess, ~hit & ~guess]
    if metric is REGISTRY["accuracy"]:  # right or wrong, however many classes there are
        cells = [same, ~same, same & False, same & False]
        if actual.numeric != predicted.numeric:
            text = predicted if actual.numeric else actual
            words = text.key().cast(pl.Float64, strict=False).is_null() & ~text.missing()
            faults["labels and predictions share no value: one holds numbers, the other words"] = words.any()
    elif positive is None:
        faults["cannot tell which class is positive: pass positive="] = actual.strange() | predicted.strange()
    elif not metric.per_class:
        numeric = actual.numeric and predicted.numeric
        others = [
            pl.when(~is_hit & ~absent).then(column.values if numeric else column.key())
            for column, is_hit in ((actual, hit), (predicted, guess))
        ]
        several = pl.min_horizontal(c.min() for c in others) != pl.max_horizontal(c.max() for c in others)
        faults["as an expression this metric takes two classes: use evaluate for more"] = several

    cells = [cell & ~absent for cell in cells] if drop else cells
    totals = [(cell.sum() if weight is None else (weight * cell).fill_nan(0).sum()).cast(pl.Float64) for cell in cells]
    # A list binds each sum once, however often the formula names it, and still lets the query stream.
    counts = Counts.of_two(*(pl.element().get(i) for i in range(len(CELLS))))
    value = pl.concat_list(totals).list.agg(metric.formula(counts).cast(pl.Float64).fill_nan(None))
    for message, fault in faults.items():
        # A native expression can fail only in a strict cast, whose error quotes the field's name.
        alarm = pl.struct(pl.when(fault).then(pl.lit("!")).alias(f"polareval: {message}")).struct[0]
        value += alarm.cast(pl.Float64).fill_null(0)
    return value
