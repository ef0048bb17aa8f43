"""Decide which values name the same class, and which class is positive."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import polars as pl

from polareval.errors import PolarevalError, listing
from polareval.inputs.formats.cells import NA_WORDS

MOST_CLASSES = 50_000
# Pairs of (negative, positive). True and false are the same labels as 1 and 0.
OBVIOUS = (("0", "1"), ("-1", "1"), ("no", "yes"))
TRUTH = {"true": "1", "false": "0"}
_WHOLE = re.compile(r"\+?(-?(?:0|[1-9]\d*))\.0*|\+([1-9]\d*)")
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?|-?inf")


def spelling(value: object) -> str:
    """A value as the text of a class: no padding, and whole numbers without a fraction."""
    if isinstance(value, bool):
        return str(value).lower()
    if value is None or (isinstance(value, float) and value != value):
        return ""
    text = (format(value, "f") if isinstance(value, Decimal) else str(value)).strip()
    whole = _WHOLE.fullmatch(text)
    return str(int(whole[1] or whole[2])) if whole else text


@dataclass(frozen=True)
class Classes:
    """The classes of a problem. With a `binary` pair, the negative comes first."""

    names: tuple[str, ...]
    positive: int | None
    codes: Mapping[str, int]  # by spelling; a missing value has none
    notes: tuple[str, ...] = ()
    ranks: tuple[int, ...] | None = None  # each class's place on the scale, where they are ordered

    @property
    def binary(self) -> bool:
        return len(self.names) == 2 and self.positive is not None

    def code(self, value: object) -> int | None:
        return self.codes.get(spelling(value))

    def numbers(self, column: pl.Expr, values: Sequence[Any], dtype: pl.DataType) -> pl.Expr:
        """A column with these distinct values as class numbers, and null for what is no class."""
        codes = pl.Series([self.code(value) for value in values], dtype=pl.UInt16)
        return column.replace_strict(pl.Series(values, dtype=dtype), codes, default=None, return_dtype=pl.UInt16)

    def encode(self, column: pl.Expr, values: Sequence[Any], dtype: pl.DataType) -> pl.Expr:
        """As `numbers`, but in a binary problem true for the positive class."""
        if not self.binary:
            return self.numbers(column, values, dtype)
        hits = [value for value in values if self.code(value) == 1]
        if len(hits) == 1 and not dtype.is_float():
            return column if hits[0] is True else column.eq(hits[0])
        return column.is_in(pl.Series(hits, dtype=dtype).implode())


def find_classes(
    label: str,
    labels: Mapping[Any, int],
    predictions: Mapping[str, Mapping[Any, int]],
    declared: Sequence[Collection[Any]],
    *,
    positive: object,
    scored: bool,
    levels: Sequence[str] = (),
    tags: bool = False,
) -> Classes:
    """Settle the classes from each column's distinct values, with their numbers of rows.

    `declared` holds, for each model that gives probabilities, the classes that it gives them for.
    `levels` are those of an Enum, which put the classes in order. `tags` come out of lists, and form no pair.
    """
    actual = _spelt(labels)
    guessed = {name: _spelt(values) for name, values in predictions.items()}
    listed = [_spelt(dict.fromkeys(names, 0)) for names in declared]
    columns = [actual, *listed, *guessed.values()]
    keys = _keys([*columns, _spelt(dict.fromkeys(levels, 0))], any(map(_differ_in_case, [levels, *listed])))
    scale = [keys.get(spelling(level)) for level in levels]
    keys = {text: keys[text] for column in columns for text in column}

    # "NA" is a missing value unless labels and answers both use it as one class of several, such as a region.
    named = {keys[text] for column in listed for text in column}
    absent = {key for key in keys.values() if key.casefold() in NA_WORDS} - named - {fold(spelling(positive))}
    labelled, predicted = (
        {keys[text] for text in actual},
        {keys[text] for c in guessed.values() for text in c},
    )
    rest = labelled - absent
    if not (_obvious(rest) or all(map(_is_number, rest)) or listed or (scored and len(rest) == 2)):
        absent -= labelled if scored and len(rest) < 2 else (labelled & predicted) | {"none"}  # as in none and mild
    keys = {text: key for text, key in keys.items() if key not in absent}

    # True and false, as a comparison with a threshold gives them, fit any obvious pair of labels.
    if not tags and (pair := _obvious(labelled - absent)):
        keys |= {text: pair[keys[text] == "1"] for c in guessed.values() for text in c if text.casefold() in TRUTH}

    names: dict[str, str] = {}
    for column in columns:
        for text in sorted(column.keys() & keys.keys(), key=lambda text: (-column[text], text)):
            names.setdefault(keys[text], text)

    def classes_in(column: Iterable[str]) -> set[str]:
        return {keys[text] for text in column if text in keys}

    def shown(found: Iterable[str]) -> str:
        return listing(names[key] for key in _ordered(found))

    if tags:
        return Classes(tuple(names[key] for key in _ordered(names)), None, {})
    seen = classes_in(actual)
    if _fractions(seen) > 20:
        raise too_many(label, "label", len(seen))
    if scored and len(seen) > 2 and positive is None:
        raise PolarevalError(
            f'A score separates two classes, but "{label}" holds {len(seen):,}: {shown(seen)}. Name the one that it is '
            "for with positive= (--positive), give a probability for each (--probability), or if it is that of the "
            "predicted class, pass it as prediction_score= (--prediction-score)."
        )
    for name, column in guessed.items():
        given = classes_in(column)
        foreign = given - seen - named
        if _fractions(foreign) > _fractions(seen) or (_obvious(seen) and sum(map(_is_number, foreign)) > 2):
            raise PolarevalError(
                f'"{name}" holds {shown(given)}, which look like scores, not classes. '
                f'Pass it as score="{name}" (--score).'
            )
        if seen and given and not given & seen and not (_obvious(given | seen) or given | seen <= named):
            raise PolarevalError(
                f'"{name}" and "{label}" share no value: the predictions are {shown(given)} '
                f"and the labels {shown(seen)}. Spell the classes alike in both."
            )
        booleans = all(text.casefold() in TRUTH for text in column)
        recoded = len(given) == 2 and (_obvious(given) or (_obvious(seen) and given == {"1", "2"}))
        if len(seen) == 2 and given and ((foreign and recoded) or (booleans and not _obvious(seen))):
            raise PolarevalError(
                f'"{name}" and "{label}" seem to code two classes differently: the predictions are '
                f"{listing(sorted(column))} and the labels {shown(seen)}. Spell the classes alike in both."
            )
    for column in listed:
        if len(classes_in(column)) < len(column) or len(column) < 2:
            raise PolarevalError(f"probabilities needs two or more different classes; it has {listing(column)}.")
        if seen - classes_in(column):
            raise PolarevalError(
                f"No probability column is given for {shown(seen - classes_in(column))}: "
                f"the labels are {shown(seen)} and the probabilities are for {shown(classes_in(column))}."
            )

    order = _ordered(names)
    if set(order) <= set(scale):
        order.sort(key=scale.index)
    if scored and len(order) > 2 >= len(seen):
        raise PolarevalError(f"A score separates two classes, but the predictions bring in more: {shown(order)}.")
    chosen, pair = None, _obvious(order)
    if positive is not None:
        wanted = spelling(positive)
        chosen = keys.get(wanted, fold(wanted))
        alone = len(order) < 2 and (not pair or _obvious([*order, chosen]))  # a slice without positives
        if chosen not in order and not alone:
            raise PolarevalError(f'The positive class "{wanted}" is not in "{label}", which holds {shown(order)}.')
        names.setdefault(chosen, wanted)
        pair = _obvious(names)
    elif pair:
        chosen = pair[1]
    elif scored:
        raise _no_positive(label, [names[key] for key in order])
    if chosen is not None and scored and len(seen) > 2:
        others = f"not {names[chosen]}"
        note = f'"{names[chosen]}" is set against the rest: "{others}" stands for {shown(set(order) - {chosen})}.'
        return Classes((others, names[chosen]), 1, {text: int(key == chosen) for text, key in keys.items()}, (note,))
    if chosen is not None and len(names) <= 2:
        other = next((key for key in [*(pair or names)] if key != chosen), f"not {names.get(chosen)}")
        order = [other, chosen]
        if any(name.casefold() in TRUTH for name in names.values()):
            names = {key: text for text, key in TRUTH.items()} | names

    position = {key: index for index, key in enumerate(order)}
    alike: dict[str, list[str]] = {}
    for text in sorted(actual.keys() & keys.keys()):
        alike.setdefault(keys[text], []).append(text)
    return Classes(
        names=tuple(names.get(key, key) for key in order),
        positive=None if chosen is None else position[chosen],
        codes={text: position[key] for text, key in keys.items()},
        notes=tuple(f"The labels {listing(texts)} count as one class." for texts in alike.values() if texts[1:])[:5],
        ranks=tuple(map(scale.index, order)) if set(order) <= set(scale) else None,
    )


def declared_classes(
    given: Sequence[Any],
    label: str,
    labels: Mapping[Any, int],
    predictions: Mapping[str, Mapping[Any, int]],
    declared: Sequence[Collection[Any]],
    *,
    positive: object,
    scored: bool,
    tags: bool = False,
) -> Classes:
    """The classes that the user lists, in that order. A prediction outside them gets no code."""
    names = [spelling(name) for name in given]
    key_of = str if _differ_in_case(names) else fold
    scale = [key_of(name) for name in names]
    if len(set(scale) - {""}) < max(len(scale), 1 if tags else 2) or len(scale) > MOST_CLASSES:
        raise PolarevalError(f"classes needs two or more different classes, each once; it has {listing(names)}.")
    known = set(scale)
    if outside := [text for text in _spelt(labels) if key_of(text) not in known and text.casefold() not in NA_WORDS]:
        raise PolarevalError(
            f'"{label}" holds {listing(sorted(outside))}, which is not among the classes {listing(names)}. '
            "Add it to classes= (--classes), or mend the labels."
        )
    labelled = {key_of(text) for text in _spelt(labels)} & known
    for columns in declared:
        if not labelled <= {key_of(spelling(name)) for name in columns} <= known:
            raise PolarevalError(f"The classes are {listing(names)}, but the probabilities are for {listing(columns)}.")
    if scored and len(scale) > 2:
        raise PolarevalError(f"A score separates two classes, but classes lists {listing(names)}.")

    pair = None if tags or len(scale) > 2 else _obvious(scale)
    chosen = key_of(spelling(positive)) if positive is not None else pair and pair[1]
    if chosen is not None and chosen not in known:
        raise PolarevalError(f'The positive class "{positive}" is not among the classes {listing(names)}.')
    if chosen is None and scored:
        raise _no_positive(label, names)
    ranks = [1, 0] if len(scale) == 2 and chosen == scale[0] and not tags else list(range(len(scale)))
    position = {scale[rank]: code for code, rank in enumerate(ranks)}
    texts = [*names, *(text for column in (labels, *predictions.values(), *declared) for text in map(spelling, column))]
    return Classes(
        names=tuple(names[rank] for rank in ranks),
        positive=None if chosen is None else position[chosen],
        codes={text: position[key_of(text)] for text in texts if key_of(text) in known},
        ranks=None if tags else tuple(ranks),
    )


def yes_or_no(name: str, values: Mapping[Any, int]) -> Classes:
    """The two classes of a column that says whether a row has a tag."""
    keys = {text: fold(text) for text in _spelt(values) if text.casefold() not in NA_WORDS}
    pair = _obvious(keys.values())
    if pair is None:
        raise PolarevalError(
            f'"{name}" must say whether a row has the tag, as 1 or 0, true or false, or yes or no; '
            f"it holds {listing(_ordered(keys))}."
        )
    return Classes(pair, 1, {text: pair.index(key) for text, key in keys.items()})


def _no_positive(label: str, names: Sequence[str]) -> PolarevalError:
    return PolarevalError(
        f'Cannot tell which class of "{label}" is positive: it holds {listing(names)}. '
        f'Pass positive="{names[-1]}" (--positive {names[-1]}), or whichever a high score points to.'
    )


def _differ_in_case(names: Collection[str]) -> bool:
    return len({name.casefold() for name in names}) < len(set(names))


def too_many(name: str, role: str, found: int) -> PolarevalError:
    likely = "an id or a regression target" if role == "label" else "a score or an id"
    fix = "Name the column of true classes" if role == "label" else "Pass a score as score= (--score)"
    return PolarevalError(
        f'"{name}" holds at least {found:,} different values, so it looks like {likely}, not a {role}. {fix}.'
    )


def _spelt(values: Mapping[Any, int]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for value, rows in values.items():
        counts[spelling(value)] += rows
    del counts[""]
    return counts


def fold(text: str) -> str:
    return TRUTH.get(text.casefold(), text.casefold())


def _keys(columns: Sequence[Collection[str]], exact_case: bool) -> dict[str, str]:
    """What each spelling is matched by. Letter case counts only where it tells classes apart."""
    letters = [text for text in columns[0] if len(text) == 1 and text.isalpha()]
    folded = {letter.casefold() for letter in letters}
    by_letter = len(folded) < len(letters) and folded not in ({"y", "n"}, {"t", "f"})
    return {
        text: text if exact_case or (by_letter and len(text) == 1) else fold(text)
        for column in columns
        for text in column
    }


def _obvious(keys: Iterable[str]) -> tuple[str, str] | None:
    found = set(keys)
    return next((pair for pair in OBVIOUS if found <= set(pair)), None)


def _is_number(key: str) -> bool:
    return _NUMBER.fullmatch(key) is not None


def _fractions(keys: Iterable[str]) -> int:
    return sum(_is_number(key) and not float(key).is_integer() for key in keys)


def _ordered(keys: Iterable[str]) -> list[str]:
    return sorted(keys, key=lambda key: (0, float(key), key) if _is_number(key) else (1, 0.0, key))
