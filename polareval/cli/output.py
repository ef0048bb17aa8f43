"""Print a result as a table for people, or as CSV or JSON for programs."""

import re
import unicodedata

import click
import polars as pl

from polareval.export import csv_text, json_text


def show(frame: pl.DataFrame, form: str) -> None:
    if form == "table":
        click.echo(as_table(frame))
    else:
        text = csv_text(frame) if form == "csv" else json_text(frame)
        click.echo(text.rstrip("\n").encode())


def as_table(frame: pl.DataFrame) -> str:
    """Notes move beneath the table, each given once, so that rows stay short."""
    if frame.is_empty():
        return "Nothing was found."
    notes: dict[str, str] = {}
    if "note" in frame.columns:
        notes = {note: f"[{i}]" for i, note in enumerate(frame["note"].drop_nulls().unique(maintain_order=True), 1)}
        frame = frame.with_columns(note=pl.Series([notes.get(note) for note in frame["note"]], dtype=pl.String))
    blank = ("class", "note", "positives", "lower", "upper")
    columns = [_cells(c, "" if c.name in blank else "-") for c in frame if c.name not in blank or c.count()]
    lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    return "\n".join([*lines, *[""] * bool(notes), *(f"{mark} {_plain(note)}" for note, mark in notes.items())])


def _cells(column: pl.Series, null: str) -> list[str]:
    whole = column.dtype.is_float() and column.name in ("tp", "fp", "fn", "tn") and (column % 1 == 0).all()
    texts = [
        _plain(column.name),
        *(null if v is None else _text(int(v) if whole else v, column.name) for v in column),
    ]
    sizes = [_width(text) for text in texts]
    widest = max(sizes)
    pads = [" " * (widest - size) for size in sizes]
    return [pad + text if column.dtype.is_numeric() else text + pad for text, pad in zip(texts, pads, strict=True)]


def _text(value: object, column: str) -> str:
    if not isinstance(value, float):
        return _plain(str(value))
    if column.startswith("p_"):
        return f"{value:.3f}" if value >= 0.001 else "<0.001"
    # A threshold is typed back in, and a group's key names it, so neither is rounded.
    return f"{value:.3f}" if column in _MEASURES else repr(value)


_MEASURES = set(
    "value lower upper held_out mean std min max difference rest ratio lowest_value highest_value count support "  # noqa: SIM905
    "precision recall f1 fpr tp fp fn tn mean_score observed share_of_rows share_of_positives lift bin_lift".split()
)


def _plain(text: str) -> str:
    """Control characters in a name would otherwise act on the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
