"""Print a result as a table for people, plain or in Markdown, or as CSV or JSON for programs."""

from collections.abc import Callable, Sequence

import click
import polars as pl

from polareval.export import as_texts, csv_text, json_text, numbered_columns, table_text, terminal_text, unrounded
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

    def safe(text: str) -> str:
        return terminal_text(escaped(text) if markdown else text)

    columns = zip(shown, numbered_columns(pl.DataFrame(shown)), strict=True)
    cells = pl.DataFrame(
        pl.Series(column.name, [safe(own.name)]).append(_texts(own.name, column, safe, is_key=own.name in keys))
        for own, column in columns
    )
    table = table_text(cells, [each.dtype.is_numeric() for each in shown], markdown=markdown)
    footnotes = ("\n\n" if markdown else "\n").join(safe(f"{mark} {note}") for note, mark in notes.items())
    return f"{table}\n\n{footnotes}" if notes else table


def _texts(name: str, column: pl.Series, safe: Callable[[str], str], *, is_key: bool) -> pl.Series:
    null = "" if name in _OPTIONAL and not is_key else "-"
    if not column.dtype.is_numeric():
        return as_texts(column, lambda value: safe(null if value is None else str(value)))
    # A threshold is typed back in, and a key names its group, so neither is rounded.
    if is_key or name == "threshold" or not column.dtype.is_float():
        return unrounded(column).fill_null(null)
    digits = 0 if name in ("tp", "fp", "fn", "tn") and (column % 1 == 0).all() else 3
    written = column.to_frame().write_csv(include_header=False, float_precision=digits, float_scientific=False)
    texts = pl.Series(column.name, [written]).str.split("\n").explode().head(len(column))
    if name.startswith("p_"):
        texts = texts.set(column < 0.001, "<0.001")
    return texts.set(column.is_null(), null)
