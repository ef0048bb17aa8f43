"""Print a result as a table for people, plain or in Markdown, or as CSV or JSON for programs."""

import math
from collections.abc import Sequence

import click
import polars as pl

from polareval.export import csv_text, json_text, table_text, terminal_text
from polareval.report.markdown import escaped

_OPTIONAL = ("class", "note", "positives", "lower", "upper")


def show(frame: pl.DataFrame, form: str, by: Sequence[str] = ()) -> None:
    if form == "table":
        click.echo(as_table(frame, by))
        return
    text = (
        as_table(frame, by, markdown=True) if form == "markdown" else {"csv": csv_text, "json": json_text}[form](frame)
    )
    click.echo(text.rstrip("\n").encode())


def as_table(frame: pl.DataFrame, by: Sequence[str] = (), *, markdown: bool = False) -> str:
    """Notes move beneath the table, each given once, so that rows stay short."""
    if frame.is_empty():
        return "Nothing was found."
    keys = {f"{name}_group" if f"{name}_group" in frame.columns else name for name in by}
    notes: dict[str, str] = {}
    if "note" in set(frame.columns) - keys:
        notes = {note: f"[{i}]" for i, note in enumerate(frame["note"].drop_nulls().unique(maintain_order=True), 1)}
        frame = frame.with_columns(note=pl.Series([notes.get(note) for note in frame["note"]], dtype=pl.String))
    shown = [column for column in frame if column.name in keys or column.name not in _OPTIONAL or column.count()]
    safe = escaped if markdown else terminal_text
    columns = []
    for column in shown:
        texts = _texts(column, is_key=column.name in keys)
        columns.append([safe(column.name), *(texts if column.dtype.is_numeric() else map(safe, texts))])
    table = table_text(list(zip(*columns, strict=True)), [each.dtype.is_numeric() for each in shown], markdown=markdown)
    footnotes = ("\n\n" if markdown else "\n").join(safe(f"{mark} {note}") for note, mark in notes.items())
    return f"{table}\n\n{footnotes}" if notes else table


def _texts(column: pl.Series, *, is_key: bool) -> list[str]:
    null = "" if column.name in _OPTIONAL and not is_key else "-"
    # A threshold is typed back in, and a key names its group, so neither is rounded.
    if is_key or column.name == "threshold" or not column.dtype.is_float():
        return [null if value is None else str(value) for value in column.to_list()]
    digits = 0 if column.name in ("tp", "fp", "fn", "tn") and (column % 1 == 0).all() else 3
    least = 0.001 if column.name.startswith("p_") else -math.inf
    return [null if value is None else f"<{least}" if value < least else f"{value:.{digits}f}" for value in column]
