"""Print a result as a table for people, or as CSV or JSON for programs."""

import math
import re
import unicodedata
from collections.abc import Sequence

import click
import polars as pl

from polareval.export import csv_text, json_text

_OPTIONAL = ("class", "note", "positives", "lower", "upper")


def show(frame: pl.DataFrame, form: str, by: Sequence[str] = ()) -> None:
    if form == "table":
        click.echo(as_table(frame, by))
    else:
        text = csv_text(frame) if form == "csv" else json_text(frame)
        click.echo(text.rstrip("\n").encode())


def as_table(frame: pl.DataFrame, by: Sequence[str] = ()) -> str:
    """Notes move beneath the table, each given once, so that rows stay short."""
    if frame.is_empty():
        return "Nothing was found."
    keys = {f"{name}_group" if f"{name}_group" in frame.columns else name for name in by}
    notes: dict[str, str] = {}
    if "note" in set(frame.columns) - keys:
        notes = {note: f"[{i}]" for i, note in enumerate(frame["note"].drop_nulls().unique(maintain_order=True), 1)}
        frame = frame.with_columns(note=pl.Series([notes.get(note) for note in frame["note"]], dtype=pl.String))
    shown = [column for column in frame if column.name in keys or column.name not in _OPTIONAL or column.count()]
    columns = [_aligned(column, _texts(column, is_key=column.name in keys)) for column in shown]
    lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    return "\n".join([*lines, *[""] * bool(notes), *(f"{mark} {_plain(note)}" for note, mark in notes.items())])


def _texts(column: pl.Series, *, is_key: bool) -> list[str]:
    null = "" if column.name in _OPTIONAL and not is_key else "-"
    # A threshold is typed back in, and a key names its group, so neither is rounded.
    if is_key or column.name == "threshold" or not column.dtype.is_float():
        return [null if value is None else str(value) for value in column]
    digits = 0 if column.name in ("tp", "fp", "fn", "tn") and (column % 1 == 0).all() else 3
    least = 0.001 if column.name.startswith("p_") else -math.inf
    return [null if value is None else f"<{least}" if value < least else f"{value:.{digits}f}" for value in column]


def _aligned(column: pl.Series, texts: list[str]) -> list[str]:
    texts = [_plain(text) for text in (column.name, *texts)]
    sizes = [_width(text) for text in texts]
    widest = max(sizes)
    pads = [" " * (widest - size) for size in sizes]
    return [pad + text if column.dtype.is_numeric() else text + pad for text, pad in zip(texts, pads, strict=True)]


def _plain(text: str) -> str:
    """Control characters in a name would otherwise act on the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
