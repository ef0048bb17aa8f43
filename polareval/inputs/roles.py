"""What each column is for, as the user states it."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl

from polareval.errors import PolarevalError, listing
from polareval.inputs.sources import Kind

Column: TypeAlias = str | pl.Expr
Columns: TypeAlias = Column | Sequence[Column] | Mapping[str, Column]
Probabilities: TypeAlias = Mapping[Any, Column] | Mapping[str, Mapping[Any, Column]]
Label: TypeAlias = Column | Mapping[Any, Column]
Threshold: TypeAlias = float | Mapping[str, float]


def as_list(value: Any) -> list[Any]:
    """Nothing, one thing or several things, as a list."""
    if value is None:
        return []
    if isinstance(value, pl.Series | np.ndarray) and not all(isinstance(item, str) for item in value):
        return [value]  # data, where names were wanted
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def columns_of(columns: Column | Mapping[Any, Column] | None) -> list[Column]:
    """A role's one column, or its column for each tag."""
    if isinstance(columns, Mapping):
        return list(columns.values())
    return [] if columns is None else [columns]


def name_of(column: Column) -> str:
    if not isinstance(column, str | pl.Expr):
        raise PolarevalError(f"Give a column as its name or a Polars expression, not as {type(column).__name__}.")
    if isinstance(column, str):
        return column
    if column.meta.has_multiple_outputs():
        raise PolarevalError(f"{column} stands for several columns. Give each by itself, in a list.")
    return column.meta.output_name()


def kinds_of(uses: Iterable[tuple[Column | None, Kind]]) -> dict[str, Kind]:
    """The source columns behind these uses. A column that is used twice is read for its first use."""
    kinds: dict[str, Kind] = {}
    for column, kind in sorted(uses, key=lambda use: isinstance(use[0], pl.Expr)):
        if isinstance(column, pl.Expr):
            kinds |= {name: "key" for name in column.meta.root_names() if name not in kinds}
        elif column is not None:
            kinds.setdefault(name_of(column), kind)
    return kinds


@dataclass(frozen=True)
class Output:
    """The columns in which one model gave its answers."""

    score: Column | None
    prediction: Column | Mapping[Any, Column] | None
    probabilities: Mapping[Any, Column]
    prediction_score: Column | None = None

    @property
    def numbers(self) -> list[Column]:
        return [*as_list(self.score), *self.probabilities.values(), *as_list(self.prediction_score)]


@dataclass(frozen=True, kw_only=True, eq=False)
class Roles:
    """The arguments of `evaluate` that describe the table."""

    label: Label
    score: Columns | None = None
    prediction: Columns | Probabilities | None = None
    probabilities: Probabilities | str | None = None  # a name is that of a column of vectors
    prediction_score: Columns | None = None
    positive: object = None
    threshold: Threshold | None = None
    model: str | None = None
    fold: str | None = None
    segments: str | Sequence[str] = ()
    time: str | None = None
    every: str | None = None
    weight: Column | None = None
    count: Column | None = None
    id: str | None = None
    cluster: str | None = None
    sample: str | None = None
    training: object = None
    classes: Sequence[Any] | None = None
    tag_separator: str | None = None
    missing: Literal["raise", "drop"] = "raise"
    confidence: float | None = 0.95
    approximate: bool = False

    def __post_init__(self) -> None:
        if self.missing not in ("raise", "drop"):
            raise PolarevalError(f'missing must be "raise" or "drop", not "{self.missing}".')
        if self.confidence is not None and not (isinstance(self.confidence, float) and 0 < self.confidence < 1):
            raise PolarevalError(f"confidence must lie between 0 and 1, as in 0.95; it is {self.confidence!r}.")
        if not all(isinstance(column, str | None) for column in (self.time, *self._keys)):
            raise PolarevalError(
                "model, fold, time, id, cluster, sample and segments take names of columns. "
                "Add the column to the table first."
            )
        if self.training is not None and self.sample is None:
            raise PolarevalError("training names levels of a sample column. Name that with sample= (--sample).")
        if isinstance(self.classes, str | Set | Mapping) or not isinstance(self.classes, Iterable | None):
            raise PolarevalError('classes must be a list of the classes in their order, as in ["low", "mid", "high"].')
        if self.classes is not None:
            object.__setattr__(self, "classes", tuple(self.classes))
        if isinstance(self.probabilities, str) and self.score is None:  # it is unpacked as a score would be
            object.__setattr__(self, "score", self.probabilities)
            object.__setattr__(self, "probabilities", None)
        if isinstance(self.label, Mapping) and not self.label:
            raise PolarevalError('label needs a column for each tag, as in {"sport": "is_sport"}.')
        if self.every is not None and self.time is None:
            raise PolarevalError("every cuts a time column into periods. Name it with time= (--time).")
        if self.model is not None and len(self.outputs) > 1:
            raise PolarevalError(
                f'The models are named twice: by the column "{self.model}" and as {listing(self.outputs)}. '
                "Give one score column, or leave out model= (--model)."
            )

    @property
    def _keys(self) -> list[Any]:
        return [self.model, self.fold, self.id, self.cluster, self.sample, *as_list(self.segments)]

    @cached_property
    def outputs(self) -> dict[str, Output]:
        """Each model's columns by its name; in long data, the one set that all models share."""
        if isinstance(self.label, Mapping):
            return self._outputs_by_tag()
        scores, predictions = _by_name(self.score), _by_name(self.prediction)
        given: Any = self.probabilities or {}
        if not isinstance(given, Mapping):
            raise PolarevalError('probabilities must name the class of each column, as in {"cat": "p_cat"}.')
        nested = all(isinstance(columns, Mapping) for columns in given.values())
        tables = {str(name): columns for name, columns in given.items()} if nested else {"model": given}
        if scores and tables:
            raise PolarevalError("Give score (two classes) or probabilities (a column per class), not both.")
        soft, soft_named = scores or tables, isinstance(self.score, Mapping) or (nested and bool(tables))
        if not soft and not predictions:
            raise PolarevalError(
                "There is nothing to judge. Give score, prediction or probabilities "
                "(--score, --prediction or --probability)."
            )
        if soft and predictions and not (soft_named and isinstance(self.prediction, Mapping)):
            # Without names on both sides, the first prediction goes with the first score, and so on.
            if len(soft) != len(predictions):
                raise PolarevalError(
                    f"Cannot tell which of {listing(predictions)} belongs to which of {listing(soft)}. "
                    "Give a prediction for each, or name the models on both sides: {name: column}."
                )
            keep_soft = soft_named or (bool(scores) and not isinstance(self.prediction, Mapping))
            names = list(soft if keep_soft else predictions)
            scores, tables, predictions = (
                dict(zip(names, list(part.values()), strict=False)) for part in (scores, tables, predictions)
            )
        sure = self._prediction_scores([name for name in predictions if name not in scores and name not in tables])
        return {
            name: Output(scores.get(name), predictions.get(name), tables.get(name, {}), sure.get(name))
            for name in {**scores, **tables, **predictions}
        }

    def _prediction_scores(self, unscored: list[str]) -> dict[str, Column]:
        given = _by_name(self.prediction_score)
        if isinstance(self.prediction_score, Mapping) and set(given) <= set(unscored):
            return given
        if given and (len(given) != len(unscored) or isinstance(self.prediction_score, Mapping)):
            raise PolarevalError(
                "prediction_score is the probability of the predicted class. Give one for each prediction "
                "(--prediction), and no score or probabilities."
            )
        return dict(zip(unscored, given.values(), strict=False))

    def _outputs_by_tag(self) -> dict[str, Output]:
        scores = _by_model_and_tag(self.probabilities or self.score)
        predictions = _by_model_and_tag(self.prediction)
        if not scores and not predictions:
            raise PolarevalError("There is nothing to judge. Give prediction or probabilities, a column for each tag.")
        return {name: Output(None, predictions.get(name), scores.get(name, {})) for name in {**scores, **predictions}}

    def kinds(self) -> dict[str, Kind]:
        """The source columns in use, and what each is read as."""
        classes: Kind = "raw" if self.tag_separator else "label"  # the tags 1,2 are no number
        uses: list[tuple[Column | None, Kind]] = [(column, classes) for column in columns_of(self.label)]
        for output in self.outputs.values():
            uses += [(column, "number") for column in output.numbers]
            uses += [(column, classes) for column in columns_of(output.prediction)]
        uses += [(self.weight, "number"), (self.count, "number"), (self.time, "time")]
        uses += [(column, "id" if column in (self.id, self.cluster) else "key") for column in self._keys]
        return kinds_of(uses)


def _by_model_and_tag(given: Any) -> dict[str, Mapping[Any, Column]]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise PolarevalError('The label has a column for each tag, so give the answers likewise: {"sport": "p_sport"}.')
    nested = all(isinstance(columns, Mapping) for columns in given.values())
    return {str(name): columns for name, columns in given.items()} if nested else {"model": given}


def _by_name(columns: Columns | Probabilities | None) -> dict[str, Any]:
    if isinstance(columns, Mapping):
        return {str(name): column for name, column in columns.items()}
    named = {name_of(column): column for column in as_list(columns)}
    if len(named) < len(as_list(columns)):
        raise PolarevalError(f"Two models would share a name among {listing(named)}. Name each: {{name: column}}.")
    return named
