"""Turn the columns of labels and predictions into class numbers, or for tags into a flag for each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import polars as pl

from polareval.errors import PolarevalError, listing
from polareval.inputs.fields import Field
from polareval.inputs.labels import Classes, declared_classes, find_classes, spelling, yes_or_no
from polareval.inputs.packed import refuse_joined
from polareval.inputs.roles import Roles

Found: TypeAlias = Callable[[Field], dict[Any, int]]  # a field's distinct values, with their numbers of rows
MOST_TAGS = 5_000


@dataclass(frozen=True, eq=False)
class Coding:
    """The classes, and each side as one column of class numbers or as a column for each tag."""

    classes: Classes
    actual: list[pl.Expr]
    predicted: dict[str, list[pl.Expr]]  # by the name of the output
    unanswered: frozenset[str] = frozenset()
    foreign_tags: Mapping[str, int] | None = None


def one_class_a_row(roles: Roles, label: Field, guesses: Mapping[str, Field], found: Found) -> Coding:
    values = {field: found(field) for field in (label, *guesses.values())}
    labels = values[label]
    if roles.tag_separator is None and not set(map(spelling, labels)) <= set(map(spelling, roles.classes or ())):
        refuse_joined(label.name, labels)
    predictions = {field.name: values[field] for field in guesses.values()}
    listed = [output.probabilities for output in roles.outputs.values() if output.probabilities]
    options: dict[str, Any] = {"positive": roles.positive, "scored": roles.score is not None}
    if roles.classes is not None:
        classes = declared_classes(list(roles.classes), label.name, labels, predictions, listed, **options)
    else:
        levels = label.dtype.categories.to_list() if isinstance(label.dtype, pl.Enum) else []
        classes = find_classes(label.name, labels, predictions, listed, levels=levels, **options)

    def encoded(field: Field) -> pl.Expr:
        _note_missing_words(field, values[field], classes)
        return classes.encode(field.values, list(values[field]), field.dtype)

    predicted, unanswered = {}, set()
    for name, field in guesses.items():
        given = list(values[field])
        if roles.classes is not None and (field.gaps or any(classes.code(value) is None for value in given)):
            field.gaps = 0
            unanswered.add(name)
            predicted[name] = [classes.numbers(field.values, given, field.dtype).fill_null(len(classes.names))]
        else:
            predicted[name] = [encoded(field)]
    return Coding(classes, [encoded(label)], predicted, frozenset(unanswered))


def tags_in_columns(
    roles: Roles, labels: Sequence[Field], guesses: Mapping[str, Sequence[Field]], found: Found
) -> Coding:
    """A column of yes or no for each tag."""
    assert isinstance(roles.label, Mapping)
    tags = list(roles.label)
    classes = declared_classes(tags, "label", {}, {}, [], positive=roles.positive, scored=False, tags=True)

    def flags(fields: Sequence[Field]) -> list[pl.Expr]:
        columns = []
        for field in fields:
            values = found(field)
            pair = yes_or_no(field.name, values)
            _note_missing_words(field, values, pair)
            columns.append(pair.encode(field.values, list(values), field.dtype))
        return columns

    predicted = {}
    for name, output in roles.outputs.items():
        if output.probabilities:
            _in_order_of_tags(classes, output.probabilities, "probabilities")
        if name in guesses:
            assert isinstance(output.prediction, Mapping)
            columns = flags(guesses[name])
            predicted[name] = [columns[at] for at in _in_order_of_tags(classes, output.prediction, "prediction")]
    return Coding(classes, flags(labels), predicted)


def tags_in_lists(roles: Roles, label: Field, guesses: Mapping[str, Field], found: Found) -> Coding:
    """A list of tags in each cell. With `classes`, any other predicted tag is passed over."""
    values = {field: found(field) for field in (label, *guesses.values())}
    labels = values[label]
    predictions = {field.name: values[field] for field in guesses.values()}
    listed = [output.probabilities for output in roles.outputs.values() if output.probabilities]
    tags = roles.classes
    if tags is None:
        tags = find_classes(label.name, labels, predictions, listed, positive=None, scored=False, tags=True).names
    if not 0 < len(tags) <= MOST_TAGS:
        raise PolarevalError(f'"{label.name}" holds {len(tags):,} different tags; there can be 1 to {MOST_TAGS:,}.')
    classes = declared_classes(
        list(tags), label.name, labels, predictions, listed, positive=roles.positive, scored=False, tags=True
    )
    for columns in listed:
        _in_order_of_tags(classes, columns, "probabilities")

    def flags(field: Field) -> list[pl.Expr]:
        spellings: list[list[Any]] = [[] for _ in classes.names]
        for value in values[field]:
            if (code := classes.code(value)) is not None:
                spellings[code].append(value)
        nothing = field.values.is_null()
        return [pl.any_horizontal(nothing, *map(field.values.list.contains, values)) for values in spellings]

    foreign = {}
    for name, field in guesses.items() if roles.classes is None and not listed else ():
        foreign[name] = len(tags) - len({classes.code(value) for value in (*labels, *values[field])} - {None})
    return Coding(classes, flags(label), {name: flags(field) for name, field in guesses.items()}, foreign_tags=foreign)


def _in_order_of_tags(classes: Classes, columns: Mapping[Any, Any], role: str) -> list[int]:
    """For each tag, the place of its column."""
    places = {classes.code(tag): at for at, tag in enumerate(columns)}
    if len(columns) != len(classes.names) or set(places) != set(range(len(classes.names))):
        raise PolarevalError(f"The tags are {listing(classes.names)}, but {role} has columns for {listing(columns)}.")
    return [places[code] for code in range(len(classes.names))]


def _note_missing_words(field: Field, values: Mapping[Any, int], classes: Classes) -> None:
    """Count blanks and words such as NA among the gaps of a text column."""
    if field.dtype in (pl.String, pl.Enum):
        field.missing_words = [word for word in values if classes.code(word) is None]
        field.gaps += sum(values[word] for word in field.missing_words)
