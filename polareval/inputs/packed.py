"""Answers and labels that come packed in one cell: a vector of probabilities, or tags in a text."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import polars as pl

from polareval.errors import PolarevalError, listing
from polareval.inputs.formats.cells import NA_WORDS
from polareval.inputs.formats.header import holders
from polareval.inputs.labels import OBVIOUS, fold, spelling
from polareval.inputs.parts import Part
from polareval.inputs.roles import Roles, kinds_of
from polareval.inputs.sources import Source

LISTS = "[]"  # in place of a separator: the cells are lists as JSON or Python prints them


class HoldsLists(Exception):
    """The labels turn out to be lists of tags, written as text."""


def unpacked(source: Source, roles: Roles) -> Roles | None:
    """The roles with a column for each part of the vectors that were given as scores. None if there are none."""
    given = {name: output.score for name, output in roles.outputs.items() if output.score is not None}
    parts = {
        name: source.parts(column) if isinstance(column, str) and not holders(column, source.columns) else []
        for name, column in given.items()
    }
    if not any(parts.values()):
        return None
    predictions = {name: out.prediction for name, out in roles.outputs.items() if out.prediction is not None}
    named: dict[str, Any] = {"prediction": predictions or None, "score": None, "probabilities": None}
    if all(len(found) <= 1 for found in parts.values()):
        named["score"] = {name: found[0].name if found else given[name] for name, found in parts.items()}
    elif all(len(found) > 1 for found in parts.values()):
        named["probabilities"] = {name: _by_class(found, source, roles) for name, found in parts.items()}
    else:
        last = max(parts.values(), key=len)[-1]
        raise PolarevalError(f'"{last.column}" holds vectors, unlike other scores. Name one part, as in "{last.name}".')
    return replace(roles, **named)


def _by_class(parts: list[Part], source: Source, roles: Roles) -> dict[Any, str]:
    """An object has its classes for keys. A vector has only places, which are no names unless the labels say so."""
    column, names = parts[0].column, [part.name for part in parts]
    if isinstance(parts[0].steps[-1], str):
        return {part.steps[-1]: part.name for part in parts}
    if roles.classes is not None:
        if len(roles.classes) != len(parts):
            raise PolarevalError(
                f'"{column}" has {len(parts):,} values a row, but classes lists {len(roles.classes):,}.'
            )
        return dict(zip(roles.classes, names, strict=True))
    assert isinstance(roles.label, str | pl.Expr)
    rows = source.scan(kinds_of([(roles.label, "label")]))
    labels = rows.select(pl.first() if isinstance(roles.label, str) else roles.label).unique().collect().to_series()
    found = sorted({spelling(each) for each in (labels.explode() if labels.dtype.is_nested() else labels)})
    found = [each for each in found if each.casefold() not in NA_WORDS]
    for order in (tuple(map(str, range(len(parts)))), *OBVIOUS):
        if len(order) == len(parts) and set(map(fold, found)) <= set(order):
            return dict(zip(order, names, strict=True))
    raise PolarevalError(
        f'Which class is each of the {len(parts):,} values in "{column}" for? The labels are {listing(found)}. '
        "List the classes in the order of the values with classes= (--classes), such as a model's classes_."
    )


def split_tags(cell: pl.Expr, separator: str) -> pl.Expr:
    """Each text as a list of tags. Between separators a blank cell has no tags; among lists it is missing."""
    text = cell.cast(pl.String).str.strip_chars()
    if separator == LISTS:
        tags = text.str.strip_chars("[]").str.extract_all(r""" *(?:"[^"]*"|'[^']*'|[0-9]+ |[^,]+)""")
        tags = tags.list.eval(pl.element().str.strip_chars(" \"'"))
    else:
        tags = text.fill_null("").str.split(separator).list.eval(pl.element().str.strip_chars())
    return tags.list.filter(pl.element() != "")


def refuse_joined(name: str, labels: Collection[Any]) -> None:
    """As classes, each combination of tags would be one of its own, and a near miss wholly wrong."""
    texts = [label.strip() for label in labels if isinstance(label, str)]
    if texts and all(re.fullmatch(r"\[.*\]", text, re.DOTALL) for text in texts):
        is_interval = len({text.count(",") for text in texts}) == 1 and not re.search("['\"]", "".join(texts))
        if "[]" in texts or not is_interval or re.fullmatch(r"[][01, ]*", "".join(texts)):
            raise HoldsLists
    for separator in ",|;":
        split = [{tag.strip() for tag in text.split(separator)} for text in texts if separator in text]
        if not split:
            continue
        uses = Counter(tag for text in texts for tag in {tag.strip() for tag in text.split(separator)})
        recombined = sum(all(uses[tag] > 1 for tag in tags) for tags in split)
        if 2 * recombined >= len(split) and len({text.count(separator) for text in texts}) > 1:
            example = next(text for text in texts if separator in text)
            raise PolarevalError(
                f'Does "{name}" hold several tags in a cell, as in "{example[:80]}"? If so pass '
                f'tag_separator="{separator}" (--tag-separator "{separator}"), or "" if each cell is one class.'
            )
