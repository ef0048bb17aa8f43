"""Find the columns that say whose and which rows these are: models, people, folds, samples, times and segments."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import polars as pl

from polareval.errors import PolarevalError
from polareval.inputs.guessing import names
from polareval.inputs.guessing.answers import is_answer
from polareval.inputs.guessing.profiles import Profile, separation
from polareval.inputs.sources import FileOptions, open_source

_MOST_SEGMENTS, _MOST_LEVELS = 4, 20
_TRAINING = {"train", "training"}
_HELD_OUT = r"(test|val|valid|dev|eval|hold.?out|oot|oos|out.of)"


def find_context(
    label: Profile,
    answers: list[Profile],
    columns: list[Profile],
    *,
    one_model: bool,
    given: Mapping[str, Any],
    options: FileOptions,
) -> dict[str, Any]:
    """A role that several columns could have is left out, unless the results would then be wrong."""
    grouping = [each for each in columns if len(each.classes) > 1]
    claims = {
        "model": [each for each in grouping if one_model and each.says(names.MODEL)],
        "fold": [each for each in grouping if each.says(names.FOLD) or _all_match(each, r"fold.?\d")],
        "sample": [each for each in grouping if _is_sample(each)],
        "weight": [each for each in columns if each.says(names.WEIGHT) and each.numbers is not None],
        "time": _times(columns, options),
    }
    claims = {role: rivals for role, rivals in claims.items() if role not in given}
    if models := claims.get("model"):
        _confirm_model(models)
    found = {role: rivals[0] for role, rivals in claims.items() if rivals and (role != "time" or len(rivals) == 1)}
    if {"model", "fold"} & {*found, *given}:
        ids = [each for each in columns if each.says(names.ROW) and each not in found.values()]
        if pairing := [each for each in ids if _pairs_rows(each, label)]:
            found["id"] = pairing[0]
    people = [
        each for each in columns if each.says(names.PERSON) and _MOST_LEVELS < _distinct(each) < each.keys.count()
    ]
    if people and "id" not in {*found, *given}:
        found["cluster"] = people[0]
    roles: dict[str, Any] = {role: column.name for role, column in found.items()}
    rest = [each for each in grouping if each not in found.values() and not _looks_dated(each)]
    segments = [each.name for each in rest if _is_segment(each, label, answers)][:_MOST_SEGMENTS]
    return roles | ({"segments": segments} if segments else {})


def _all_match(column: Profile, pattern: str) -> bool:
    return all(re.match(pattern, key) for key in column.classes)


def _is_sample(column: Profile) -> bool:
    return bool(_TRAINING & set(column.classes)) and any(re.match(_HELD_OUT, key) for key in column.classes)


def _confirm_model(rivals: list[Profile]) -> None:
    """Long data has as many rows for each model. A car's model, or a method of payment, does not."""
    sizes = rivals[0].keys.drop_nulls().unique_counts().to_numpy()
    is_even = sizes.min() > 0.9 * sizes.max()
    if len(rivals) == 1 and (is_even or " " in rivals[0].words):
        return
    if len(rivals) > 1 and all(rivals[0].settles(each) for each in rivals):
        return
    name = rivals[0].name
    raise PolarevalError(f'Does "{name}" say which model made each row? If so give --model, and if not --segment.')


def _pairs_rows(column: Profile, label: Profile) -> bool:
    """An id comes back for each model or repeat, with the same label."""
    return _MOST_LEVELS < _distinct(column) < column.keys.count() and column.settles(label)


def _distinct(column: Profile) -> int:
    return 0 if column.has_fractions else column.keys.drop_nulls().n_unique()


def _times(columns: list[Profile], options: FileOptions) -> list[Profile]:
    dated = [each for each in columns if not each.says(names.NO_TIME) and _holds_dates(each, options)]
    return [each for each in dated if each.says(names.TIME)] or dated


def _looks_dated(column: Profile) -> bool:
    first = column.cells.drop_nulls().head(1).cast(pl.String)
    day = r"^\s*(?:[0-9]+[-/., ]+\w+|[A-Za-z]{3,9}[-/., ]+[0-9]{1,2})[-/., ]+[0-9]{2}"
    return column.numbers is None and bool(first.str.contains(day).any())


def _holds_dates(column: Profile, options: FileOptions) -> bool:
    if _looks_dated(column):
        with suppress(PolarevalError):
            return open_source(column.cells.to_frame(), [], options).read({column.name: "time"}).dtypes[0].is_temporal()
    return False


def _is_segment(column: Profile, label: Profile, answers: list[Profile]) -> bool:
    """A few words for each row, which were not themselves made from the label or the answers."""
    if column.numbers is not None or len(column.classes) > min(_MOST_LEVELS, len(column.cells) / 10):
        return False
    if is_answer(column) or column.says(names.TRUTH, names.TARGET, names.DERIVED, names.SCORE, names.PLAIN):
        return False
    if column.settles(label) or column.speaks_in(label) > bool(label.obvious_pair):
        return False
    first = answers[0]
    if first.classes:
        return not column.settles(first) or len(first.classes) == 1
    return all(0.02 < separation(first.numbers, column, key).auc < 0.98 for key in column.classes)
