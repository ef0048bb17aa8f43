"""The per-class table as text, with its accuracy, macro and weighted rows."""

import polars as pl

from polareval.analysis.results import metrics, per_class
from polareval.export import table_text, terminal_text
from polareval.inputs.table import Table

_RATES = ("precision", "recall", "f1")
_AVERAGES = ("macro", "weighted")


def summary(table: Table) -> str:
    return "\n\n".join(_of_model(table.only(model.name)) for model in table.models)


def _of_model(table: Table) -> str:
    classes = per_class(table)
    found = metrics(table, ["accuracy", *(f"{rate}_{kind}" for kind in _AVERAGES for rate in _RATES)])
    values, total = (
        dict(zip(found["metric"], map(_rate, found["value"]), strict=True)),
        classes["support"].sum(),
    )
    body = [[row["class"], *(_rate(row[rate]) for rate in _RATES), _size(row["support"])] for row in classes.to_dicts()]
    foot = [["accuracy", "", "", values["accuracy"], _size(total)]]
    foot += [[kind, *(values[f"{rate}_{kind}"] for rate in _RATES), _size(total)] for kind in _AVERAGES]
    lines = [[table.models[0].name, *_RATES, "support"], *body, [""] * 5, *foot]
    cells = pl.DataFrame([list(map(terminal_text, line)) for line in lines], orient="row")
    text = table_text(cells, [False, True, True, True, True])
    notes = found.select(pl.col("note").drop_nulls().unique(maintain_order=True)).to_series()
    return "\n".join([text, *(f"Note: {note}." for note in notes)])


def _rate(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"


def _size(value: object) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:,.1f}"
