"""Arrays and series that were given in place of column names, made into columns of a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from polareval.errors import PolarevalError
from polareval.inputs.frames.pandas_frames import from_pandas

Values: TypeAlias = ArrayLike | Mapping[Any, Any]

_ONE_COLUMN = ("label", "weight", "count", "model", "fold", "time", "id", "cluster", "sample")
_BY_MODEL = ("score", "probabilities", "prediction", "prediction_score")


@dataclass(frozen=True)
class Beside:
    """A table, and further columns for its rows in their order."""

    data: Any
    added: pl.DataFrame


def is_table(data: object) -> bool:
    return hasattr(data, "columns") or hasattr(data, "collect_schema")


def by_position(values: Any) -> Any:
    """A pandas series without its index, for where scikit-learn's pairing by position is meant."""
    return from_pandas(values).alias(str(values.name or "")) if hasattr(values, "iloc") and values.ndim == 1 else values


def _is_array(value: object) -> bool:
    """Whether it can only be values, and neither a table nor a list of names or paths."""
    if isinstance(value, list | tuple | range):
        return bool(value) and isinstance(value[0], int | float | np.generic | list | tuple | np.ndarray | None)
    return (hasattr(value, "shape") or hasattr(value, "__array__")) and not is_table(value)


def with_arrays(data: object, roles: Mapping[str, Any]) -> tuple[object, dict[str, Any]]:
    """The data and the roles, with each array among the roles turned into a column and its name."""
    roles = dict(roles)
    if _is_array(data) or (isinstance(data, list | tuple) and data and not isinstance(roles["label"], str | pl.Expr)):
        data, roles = _from_positions(data, roles)
    if roles["label"] is None:
        raise PolarevalError("Give the true classes with label=: the name of their column, or an array.")
    columns = _Columns(data)
    if _is_matrix(roles["label"]):
        roles |= _by_tag(roles)
    for role in (*_ONE_COLUMN, *_BY_MODEL, "segments"):
        if roles.get(role) is not None:
            roles[role] = columns.named(roles[role], role)
    matrices = roles.get("probabilities")
    if isinstance(matrices, Mapping) and matrices and all(map(columns.is_vector, matrices.values())):
        roles |= {"score": matrices, "probabilities": None}  # by model, and not by class
    return columns.table(), roles


def _from_positions(first: Any, roles: dict[str, Any]) -> tuple[object, dict[str, Any]]:
    """The roles in `evaluate(y, p)` and `evaluate(y, score=p)`."""
    second, has_answers = roles["label"], any(roles.get(role) is not None for role in _BY_MODEL)
    if not _is_array(first) and isinstance(second, Mapping) and has_answers:  # files, with a column for each tag
        return first, roles
    if isinstance(second, str | pl.Expr) or (second is not None) == has_answers or _role_of(first) != "prediction":
        raise PolarevalError(
            "Pass the true classes and then the answers: evaluate(y, p), or evaluate(label=y, score=p)."
        )
    return None, roles | {"label": first} | ({} if has_answers else {_role_of(second): second})


def _role_of(values: Any) -> str:
    """What an array is as an answer, as the second is in `evaluate(y, p)`."""
    if isinstance(values, Mapping) or is_table(values):  # several models
        return _role_of(values[next(iter(getattr(values, "columns", values)))])
    series = _series(values, "label")
    cells = series.explode() if series.dtype.is_nested() else series
    if not (cells.dtype.is_float() and (cells.filter(cells.is_finite()) % 1 > 0).any()):
        return "prediction"
    return "probabilities" if series.dtype.is_nested() else "score"


def _is_matrix(value: Any) -> bool:
    """Lists of lists are the tags of each row, unless all are equally long and hold only 0 and 1."""
    if isinstance(value, list) and value and all(isinstance(row, list) for row in value):
        return len({len(row) for row in value}) == 1 < len(value[0]) and set(chain(*value)) <= {0, 1}
    return len(getattr(value, "shape", ())) == 2 and bool(value.shape[1] > 1)


def _by_tag(roles: Mapping[str, Any]) -> dict[str, Any]:
    """The roles for a matrix of labels: a column for each tag, or with one 1 in each row, for each class."""
    label = roles["label"]
    given = roles.get("classes")
    tags = list(given if given is not None else getattr(label, "columns", range(np.shape(label)[1])))

    def dense(matrix: Any) -> Any:
        array = matrix.toarray() if hasattr(matrix, "toarray") else np.asarray(matrix)
        if array.shape[1:] != (len(tags),):
            raise PolarevalError(f"There are {len(tags)} classes, but an array has the shape {array.shape}.")
        return array

    one_hot = bool((dense(label).sum(axis=1) == 1).all())

    def split(value: Any, role: str) -> Any:
        if isinstance(value, Mapping):
            return {name: split(each, role) for name, each in value.items()}
        if one_hot and role in ("label", "prediction"):
            if not _is_matrix(value):
                return value
            return [tags[row.argmax()] if row.sum() == 1 else None for row in dense(value)]
        return dict(zip(tags, dense(value).T, strict=True))

    soft = roles.get("score") if roles.get("probabilities") is None else roles["probabilities"]
    sides = {"label": label, "prediction": roles.get("prediction"), "probabilities": soft}
    found = {role: None if value is None else split(value, role) for role, value in sides.items()}
    return found | {"score": None, "classes": tags if one_hot and _is_matrix(roles.get("prediction")) else None}


class _Columns:
    """The arrays met so far, each under a name of its own."""

    def __init__(self, data: Any) -> None:
        self.data, self.found = data, dict[str, pl.Series]()
        self.indexes = [data.index] if hasattr(data, "iloc") else []

    @cached_property
    def stored(self) -> list[str]:
        return [str(name) for name in _names_in(self.data)]

    def named(self, value: Any, role: str, name: str | None = None) -> Any:
        """The value of a role, with column names for its arrays."""
        if isinstance(value, str | pl.Expr):
            return value
        if isinstance(value, int | np.integer):  # pandas numbers its columns
            return str(value)
        if is_table(value) and value.shape[1] > 1:
            value = {column: value[column] for column in value.columns}
        if isinstance(value, Mapping):
            stem = "" if role == "segments" else f"{name or role}_"
            found = {key: self.named(each, role, f"{stem}{key}") for key, each in value.items()}
            return list(found.values()) if role == "segments" else found
        if role not in _ONE_COLUMN and name is None and self._are_several(value, role):
            return [self.named(each, role) for each in value]
        return self._add(value, name, role)

    def is_vector(self, name: object) -> bool:
        return isinstance(name, str) and name in self.found and self.found[name].dtype.is_nested()

    def _are_several(self, value: Any, role: str) -> bool:
        """Whether a sequence lists columns, as names or as arrays, and is not itself one."""
        if is_table(value) or getattr(value, "ndim", 1) != 1 or not hasattr(value, "__len__"):
            return not hasattr(value, "shape")
        first = next(iter(value), "")
        if isinstance(value, list | tuple) and hasattr(first, "__len__") and not isinstance(first, str):
            # Models are fewer than rows, and classes or tags are not more.
            return role == "segments" or (hasattr(first, "shape") and len(first) > len(value))
        if self.data is None:
            return not len(value)
        if isinstance(first, str | pl.Expr) and not hasattr(value, "shape"):  # a list of classes repeats them
            return len(value) < 3 or not all(isinstance(each, str) for each in value) or len(set(value)) == len(value)
        return len(value) <= len(self.stored) and {str(each) for each in value} <= set(self.stored)

    def _add(self, values: Any, name: str | None, role: str) -> str:
        if is_table(values):
            values = values[values.columns[0]]
        if hasattr(values, "iloc"):
            self.indexes.append(values.index)
        own, series = getattr(values, "name", None), _series(values, role)
        is_stored = isinstance(own, str) and hasattr(self.data, "shape") and own in self.stored
        if is_stored and series.equals(_series(self.data[own], role)):
            return str(own)
        stem = name or (own if isinstance(own, str) else "") or role.replace("segments", "segment")
        choices = (stem if number == 1 else f"{stem} {number}" for number in count(1))
        name = next(each for each in choices if each not in self.found and each not in self.stored)
        self.found[name] = series.alias(name)
        return name

    def table(self) -> object:
        if not self.found:
            if self.data is None:
                raise PolarevalError("Give a table with the names of its columns, or arrays: label=y, score=p.")
            return self.data
        first, *others = self.found.values()
        for other in others:
            if len(other) != len(first):
                raise PolarevalError(f'"{first.name}" has {len(first):,} rows, but "{other.name}" has {len(other):,}.')
        _refuse_shuffled(self.indexes)
        frame = pl.DataFrame(list(self.found.values()))
        return frame if self.data is None else Beside(self.data, frame)


def _names_in(data: Any) -> Sequence[object]:
    if isinstance(data, pl.LazyFrame):
        return data.collect_schema().names()
    return list(data) if isinstance(data, Mapping) else getattr(data, "column_names", getattr(data, "columns", []))


def _series(values: Any, role: str) -> pl.Series:
    if isinstance(values, pl.Series):
        return values
    if hasattr(values, "iloc") or hasattr(values, "isna"):
        import pandas as pd

        return from_pandas(pd.Series(values))
    if hasattr(values, "null_count"):  # Arrow's
        return pl.Series(values=values)
    if isinstance(values, list | tuple):
        return pl.Series(values=[list(row) if isinstance(row, set | tuple) else row for row in values], strict=False)
    if isinstance(values, np.ma.MaskedArray):
        return _series(values.tolist(), role)
    array = values.toarray() if hasattr(values, "toarray") else np.asarray(values)
    array = array[:, 0] if array.shape[1:] == (1,) else array
    if array.ndim not in (1, 2):
        raise PolarevalError(f"{role} must be the name of a column, or an array with a value for each row.")
    if array.dtype.kind != "O":
        return pl.Series(array.astype("datetime64[us]") if array.dtype.str[-3:] in ("[s]", "[m]", "[h]") else array)
    return _series([None if value != value else value for value in array.tolist()], role)


def _refuse_shuffled(indexes: Sequence[Any]) -> None:
    """Rows are paired by position, where pandas would pair them by index."""
    for other in indexes[1:]:
        if not other.equals(indexes[0]) and len(other) == len(indexes[0]) and other.isin(indexes[0]).all():
            raise PolarevalError(
                "The pandas objects have the same index in different orders. Pair their rows by index with "
                ".sort_index(), or by position with .to_numpy()."
            )
