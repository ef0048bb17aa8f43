"""The checked table of predictions, which every layer above takes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from statistics import NormalDist

import polars as pl

from polareval.errors import PolarevalError, listing, unknown
from polareval.inputs.cache import Cache
from polareval.inputs.labels import fold, spelling
from polareval.inputs.roles import Roles, Threshold
from polareval.inputs.rows import EVERYTHING, Rows
from polareval.inputs.sources import Kind
from polareval.inputs.survey import totals

_TRAINING = ("train", "training")


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """One model's answers, as expressions over the table's rows."""

    name: str
    score: pl.Expr | None = None  # for the positive class of a binary problem
    probabilities: tuple[pl.Expr, ...] = ()  # by class number, in any other problem
    prediction: pl.Expr | None = None  # the number after the last class stands for no answer
    top: pl.Expr | None = None  # the probability of the prediction, where no other class has one
    tags: tuple[pl.Expr, ...] = ()  # in a multilabel problem, whether each tag is predicted
    multilabel: bool = False
    foreign_tags: int = 0  # how many tags only other models have brought in
    unanswered: bool = False  # whether some predictions are no class
    threshold: float | None = None
    chosen: bool = False  # whether its decisions are the user's own: predicted classes, or a threshold
    not_probabilities: str | None = None  # why the scores cannot be read as probabilities
    keep: pl.Expr = field(default_factory=lambda: EVERYTHING)  # which rows are this model's, complete and judged
    keep_training: pl.Expr | None = None  # the same with the training rows, if a sample marks any
    rows: int = 0
    dropped: int = 0
    # What has been worked out for this model. Any changed copy starts with none.
    cache: Cache = field(default_factory=Cache, init=False, repr=False)

    @property
    def scored(self) -> bool:
        return self.score is not None or bool(self.probabilities)

    @property
    def probabilistic(self) -> bool:
        return self.not_probabilities is None

    @property
    def predicted(self) -> pl.Expr | None:
        """The one predicted class. A Python float is compared in the score's own dtype."""
        if self.score is not None and self.threshold is not None:
            return self.score >= self.threshold
        return self.prediction

    @property
    def decides(self) -> bool:
        return self.threshold is not None or self.prediction is not None or bool(self.tags)

    def score_for(self, code: int) -> pl.Expr:
        """A score that rises with the evidence for this class."""
        if self.score is None:
            return self.probabilities[code]
        return self.score if code else -self.score

    def predicts_tag(self, code: int) -> pl.Expr:
        return self.tags[code] if self.threshold is None else self.probabilities[code] >= self.threshold

    def where(self, condition: pl.Expr) -> "Model":
        keep_training = None if self.keep_training is None else self.keep_training & condition
        return replace(self, keep=self.keep & condition, keep_training=keep_training)


@dataclass(frozen=True, eq=False, kw_only=True)
class Table:
    """Rows that passed the checks, the classes and models found in them, and the columns' roles."""

    rows: Rows
    roles: Roles
    models: tuple[Model, ...]
    classes: tuple[str, ...]  # in a binary problem the negative, then the positive
    positive: str | None
    ranks: tuple[int, ...] | None  # each class's place on the scale, where they are ordered
    actual: pl.Expr  # the class number; in a binary problem, true for the positive
    tags: tuple[pl.Expr, ...]  # in its stead in a multilabel problem: whether a row has each tag
    row_weight: pl.Expr | None
    row_count: pl.Expr | None
    label: str
    model: str | None
    fold: str | None
    segments: tuple[str, ...]
    time: str | None
    every: str | None
    weight: str | None
    count: str | None
    id: str | None
    cluster: str | None  # rows with the same value are not independent
    confidence: float | None
    approximate: bool
    source_name: str | None
    notes: tuple[str, ...]
    sample: str | None = None
    training: tuple[object, ...] = ()  # the sample's values that mark training rows
    # Set by cross-validation: whether rows are tested more than once, and a fold's test rows per training row.
    repeated: bool = False
    test_to_train: float | None = None

    @property
    def multilabel(self) -> bool:
        return bool(self.tags)

    @property
    def binary(self) -> bool:
        return len(self.classes) == 2 and self.positive is not None and not self.multilabel

    @property
    def ordered(self) -> bool:
        return self.ranks is not None

    @property
    def reported(self) -> list[int]:
        """The classes that per-class results describe: the positive one, or all if none is."""
        return list(range(len(self.classes))) if self.positive is None else [self.classes.index(self.positive)]

    @property
    def z(self) -> float | None:
        """The normal quantile of the intervals."""
        return None if self.confidence is None else NormalDist().inv_cdf((1 + self.confidence) / 2)

    @property
    def in_training(self) -> pl.Expr:
        if self.sample is None:
            return pl.lit(False)
        key = self.rows.column(self.sample)
        return key.is_in(pl.Series(self.training, dtype=self.rows.dtype(key)).implode()).fill_null(False)

    def is_class(self, code: int) -> pl.Expr:
        if self.multilabel:
            return self.tags[code]
        if self.binary:
            return self.actual if code else ~self.actual
        return self.actual == code

    def find(self, name: str) -> Model:
        found = {model.name: model for model in self.models}
        if str(name) not in found:
            raise unknown("model", name, found)
        return found[str(name)]

    def only(self, *names: str) -> "Table":
        return replace(self, models=tuple(map(self.find, names)))

    def where(self, condition: pl.Expr) -> "Table":
        """The rows that meet a condition. Models keep their row totals from the whole table."""
        return replace(self, models=tuple(model.where(condition) for model in self.models))

    def including(self, kinds: Mapping[str, Kind]) -> "Table":
        """The table with further columns of its source."""
        return replace(self, rows=self.rows.including(kinds))

    def held(self) -> "Table":
        """The table with its columns in memory, for work that would otherwise make many passes."""
        return self if self.approximate else replace(self, rows=self.rows.holding())

    def with_threshold(self, threshold: Threshold) -> "Table":
        able = [model.name for model in self.models if model.scored and (self.binary or self.multilabel)]
        given = threshold if isinstance(threshold, Mapping) else dict.fromkeys(able or [self.models[0].name], threshold)
        models = {model.name: model for model in self.models}
        for name, value in given.items():
            model = self.find(name)
            if model.name not in able:
                raise PolarevalError(f'A threshold needs a score for one of two classes, and "{name}" has none.')
            if value is None:
                raise PolarevalError(f'There is no threshold for "{name}". If a search found none, its note says why.')
            if not isinstance(value, Real) or math.isnan(value):
                raise PolarevalError(f'The threshold for "{name}" must be a number, not {value!r}.')
            models[model.name] = replace(model, threshold=float(value), chosen=True, unanswered=False)
        return replace(self, models=tuple(models.values()))

    def with_sample(self, column: str, training: Sequence[object] = ()) -> "Table":
        """Set the training rows aside: those where the column holds one of `training`, or by default "train"."""
        rows = self.rows.including({column: "key"})
        key = rows.column(column)
        size = {"n": pl.len().cast(pl.Int64) if self.row_count is None else self.row_count.sum()}
        levels = totals(rows, key.is_not_null(), {"level": key}, size)["level"].sort()
        marked = _training_levels(column, levels, training)
        table = replace(self, rows=rows, sample=column, training=tuple(marked))
        judged, models = ~table.in_training, []
        for model in self.models:
            left = round(totals(rows, model.keep & judged, {}, size).item())
            if not left:
                raise PolarevalError(
                    f'No rows are left to judge "{model.name}" on: "{column}" marks them all as training rows.'
                )
            models.append(replace(model, keep=model.keep & judged, keep_training=model.keep, rows=left))
        note = f'Rows where "{column}" is {listing(marked)} are training rows, and enter no pooled result.'
        return replace(table, models=tuple(models), notes=(*self.notes, note))

    def with_training(self) -> "Table":
        """The training rows let back in, for results that are grouped by the sample."""
        if self.sample is None:
            return self
        return replace(self, models=tuple(map(_with_training, self.models)))


def _with_training(model: Model) -> Model:
    keep = model.keep if model.keep_training is None else model.keep_training
    return model.cache.get("with training", lambda: replace(model, keep=keep, keep_training=None))


def _training_levels(column: str, levels: pl.Series, given: Sequence[object]) -> pl.Series:
    keys = [fold(spelling(level)) for level in levels]
    wanted = {fold(spelling(level)): level for level in given}
    if absent := [level for key, level in wanted.items() if key not in keys]:
        raise PolarevalError(f'The sample "{column}" has no level {listing(absent)}: it holds {listing(levels)}.')
    marked = levels.filter(pl.Series([key in (wanted or _TRAINING) for key in keys], dtype=pl.Boolean))
    if marked.is_empty():
        raise PolarevalError(
            f'The sample "{column}" has no training level: it holds {listing(levels)}. '
            "Name the training levels with training= (--training), or pass the column as a segment."
        )
    return marked
