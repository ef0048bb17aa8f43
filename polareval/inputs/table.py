"""The checked table of predictions, which every layer above takes."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from statistics import NormalDist
from typing import Any

import polars as pl

from polareval.errors import PolarevalError, unknown
from polareval.inputs.roles import Threshold
from polareval.inputs.rows import Rows


@dataclass(frozen=True, eq=False)
class Model:
    """One model's answers, as expressions over the table's rows."""

    name: str
    score: pl.Expr | None  # for the positive class of a binary problem
    probabilities: tuple[pl.Expr, ...]  # by class number, in any other problem
    prediction: pl.Expr | None
    threshold: float | None
    not_probabilities: str | None  # why the scores cannot be read as probabilities
    keep: pl.Expr  # which rows are this model's and complete
    rows: int
    dropped: int

    @property
    def scored(self) -> bool:
        return self.score is not None or bool(self.probabilities)

    @property
    def probabilistic(self) -> bool:
        return self.not_probabilities is None

    @property
    def predicted(self) -> pl.Expr | None:
        """The predicted class. A Python float is compared in the score's own dtype."""
        if self.score is not None and self.threshold is not None:
            return self.score >= self.threshold
        return self.prediction

    @property
    def decides(self) -> bool:
        return self.predicted is not None

    def score_for(self, code: int) -> pl.Expr:
        """A score that rises with the evidence for this class."""
        if self.score is None:
            return self.probabilities[code]
        return self.score if code else -self.score


@dataclass(frozen=True, eq=False)
class Table:
    """Rows that passed the checks, the classes and models found in them, and the columns' roles."""

    rows: Rows
    models: tuple[Model, ...]
    classes: tuple[str, ...]  # in a binary problem the negative, then the positive
    positive: str | None
    actual: pl.Expr  # the class number; in a binary problem, true for the positive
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
    confidence: float | None
    approximate: bool
    source_name: str | None
    notes: tuple[str, ...]
    # Set by cross-validation: whether rows are tested more than once, and a fold's test rows per training row.
    repeated: bool = False
    test_to_train: float | None = None
    cache: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    @property
    def binary(self) -> bool:
        return len(self.classes) == 2 and self.positive is not None

    @property
    def reported(self) -> list[int]:
        """The classes that per-class results describe: the positive one, or all if none is."""
        return list(range(len(self.classes))) if self.positive is None else [self.classes.index(self.positive)]

    @property
    def z(self) -> float | None:
        """The normal quantile of the intervals."""
        return None if self.confidence is None else NormalDist().inv_cdf((1 + self.confidence) / 2)

    def find(self, name: str) -> Model:
        found = {model.name: model for model in self.models}
        if str(name) not in found:
            raise unknown("model", name, found)
        return found[str(name)]

    def only(self, *names: str) -> "Table":
        return replace(self, models=tuple(map(self.find, names)))

    def where(self, condition: pl.Expr) -> "Table":
        """The rows that meet a condition. Models keep their row totals from the whole table."""
        models = tuple(replace(model, keep=model.keep & condition) for model in self.models)
        return replace(self, models=models, cache={})

    def held(self) -> "Table":
        """Read the columns in use into memory once, for work that would otherwise make many passes."""
        if not self.approximate:
            self.rows.need({}, hold=True)
        return self

    def with_threshold(self, threshold: Threshold) -> "Table":
        scored = [model.name for model in self.models if model.score is not None]
        given = (
            threshold if isinstance(threshold, Mapping) else dict.fromkeys(scored or [self.models[0].name], threshold)
        )
        models = {model.name: model for model in self.models}
        for name, value in given.items():
            model = self.find(name)
            if model.score is None:
                raise PolarevalError(f'A threshold needs a score for one of two classes, and "{name}" has none.')
            if value is None:
                raise PolarevalError(f'There is no threshold for "{name}". If a search found none, its note says why.')
            if not isinstance(value, Real) or math.isnan(value):
                raise PolarevalError(f'The threshold for "{name}" must be a number, not {value!r}.')
            models[model.name] = replace(model, threshold=float(value))
        return replace(self, models=tuple(models.values()))
