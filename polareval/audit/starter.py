"""Write a first config from a file of predictions: its columns guessed, its limits taken from the data."""

import json
import math
import os
import re
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import polars as pl

from polareval.analysis.results import metrics
from polareval.errors import PolarevalError, listing
from polareval.inputs.checks import check
from polareval.inputs.roles import Roles, as_list
from polareval.inputs.sources import FileOptions, Source, open_source
from polareval.inputs.survey import totals
from polareval.inputs.table import Table
from polareval.report.render import TEMPLATES

_SAMPLE, _MOST_LEVELS, _ENOUGH = 100_000, 20, 200
_OUTPUTS = ("score", "prediction", "probabilities")
_NAMES = {
    "label": r"label|target|actual|outcome|truth|y|y_?true|class|ground.?truth",
    "prediction": r"(y_?)?pred(icted|iction)?(_?(class|label))?",
    "model": r"model(_?name)?",
    "fold": r"fold",
    "weight": r"(sample_?)?weight",
}


def starter_config(data: str, output: Path, given: Mapping[str, Any]) -> str:
    """The text of a config for `data`, to be saved as `output`. `given` are the roles that the user named."""
    import jinja2

    if data == "-":
        raise PolarevalError("An audit reads its rows anew each night, so it needs a path, not standard input.")
    defaults = {part.name: part.default for part in fields(Roles)}
    keys = {key: value for key, value in given.items() if value not in (None, (), defaults.get(key))}
    options = FileOptions(**{part.name: keys.get(part.name) for part in fields(FileOptions)})
    named = [column for key in ("label", "score", "prediction") for column in as_list(keys.get(key))]
    keys = _guessed(open_source(data, named, options), keys)
    roles = {key: value for key, value in keys.items() if key in defaults}
    table = check(data, replace(Roles(**roles), missing="drop"), options)

    scored = all(model.scored for model in table.models)
    metric = ("roc_auc" if table.positive is not None else "roc_auc_macro") if scored else "balanced_accuracy"
    worst = metrics(table, [metric]).drop_nulls("value").sort("value").head(1).to_dicts()
    if not worst:
        raise PolarevalError(f'"{table.label}" holds only one class, so there is nothing to set a limit by.')
    length, rows, last = _window(table, worst[0]["n"])
    # Twice the half-width of an interval, on a window's rows, is about four standard errors.
    width = (worst[0]["upper"] or 0) - (worst[0]["lower"] or 0)
    margin = max(0.05, width * math.sqrt(worst[0]["n"] / rows))
    path = Path(data).expanduser()
    source = path if path.is_absolute() else Path(os.path.relpath(path, output.parent))
    order = [*defaults, *(part.name for part in fields(FileOptions))]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES), trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters["toml"] = _toml
    return environment.get_template("audit/starter.toml.j2").render(
        name=output.stem if output.stem != "audit" else table.label,
        folder="audits" if output.stem == "audit" else f"audits/{output.stem}",
        data={"source": source.as_posix()} | {key: keys[key] for key in order if key in keys},
        timed=last is not None,
        last=last,
        length=length,
        min_rows=min(100, max(1, rows // 2)),
        metric=metric,
        value=f"{worst[0]['value']:.3f}",
        least=max(0, math.floor((worst[0]["value"] - margin) * 100) / 100),
        scored=scored,
        segments=[column for column in table.segments if _levels(table, column) * _ENOUGH <= rows],
        models=[model.name for model in table.models],
    )


def _guessed(source: Source, given: Mapping[str, Any]) -> dict[str, Any]:
    """The given roles, and those that the first rows leave in no doubt."""
    rows = source.scan(dict.fromkeys(filter(None, source.columns), "key")).head(_SAMPLE).collect()
    keys = dict(given)

    def free() -> list[pl.Series]:
        taken = [
            *(c for value in keys.values() for c in as_list(value)),
            *keys.get("probabilities", {}).values(),
        ]
        return [column.drop_nulls() for column in rows if column.name not in taken and not column.dtype.is_nested()]

    def guess(role: str, names: list[str]) -> None:
        if names and role not in keys:
            keys[role] = names if role in ("score", "segments") else names[0]

    answered = any(role in keys for role in _OUTPUTS)
    for role, pattern in _NAMES.items():
        if role != "prediction" or not answered:
            alike = [column for column in free() if re.fullmatch(pattern, column.name.strip(), re.IGNORECASE)]
            guess(role, [c.name for c in alike if role != "prediction" or not _is_score(c)])
    if not answered:
        guess("score", [column.name for column in free() if _is_score(column)])
    if "label" not in keys:
        pairs = [column.name for column in free() if _is_yes_or_no(column)]
        if len(pairs) != 1:
            choices = listing(pairs or rows.columns, 12)
            raise PolarevalError(f"Cannot tell which column holds the true class: there are {choices}. Give --label.")
        guess("label", pairs)
    classes = {str(value) for column in rows if column.name == keys["label"] for value in column.drop_nulls().unique()}
    if not answered and len(classes) > 1 and classes <= set(keys.get("score", [])):
        keys["probabilities"] = {name: name for name in keys.pop("score") if name in classes}
    guess("time", [column.name for column in free() if column.dtype in (pl.Date, pl.Datetime)])
    words = (column for column in free() if column.dtype in (pl.String, pl.Categorical, pl.Enum))
    guess("segments", [column.name for column in words if 1 < column.n_unique() <= _MOST_LEVELS][:4])
    return keys


def _is_score(column: pl.Series) -> bool:
    if not column.dtype.is_float() or column.n_unique() < 3:
        return False
    return bool(column.drop_nans().is_between(0, 1).all() or re.search("(?i)score|logit", column.name))


def _is_yes_or_no(column: pl.Series) -> bool:
    values = {str(value).strip().lower().removesuffix(".0") for value in column.unique().head(8)} - {"na", ""}
    return values in ({"0", "1"}, {"-1", "1"}, {"true", "false"}, {"yes", "no"})


def _window(table: Table, labelled: int) -> tuple[int, int, object]:
    """The shortest window that holds enough labelled rows, how many it holds, and the last labelled day."""
    if table.time is None:
        return 1, labelled, None
    time = table.rows.column(table.time)
    if table.rows.dtype(time) not in (pl.Date, pl.Datetime):
        raise PolarevalError(f'"{table.time}" holds no dates, so it cannot be cut into days.')
    kept = table.models[0].keep & time.is_not_null()
    days = totals(table.rows, kept, {"day": time.dt.date()}, {"n": pl.len()})["day"].sort()
    daily = labelled / ((days[-1] - days[0]).days + 1)
    length = next((length for length in (1, 7) if length * daily >= _ENOUGH), 28)
    return length, max(1, min(labelled, int(length * daily))), days[-1]


def _levels(table: Table, column: str) -> int:
    return totals(table.rows, pl.lit(True), {"level": table.rows.column(column)}, {"n": pl.len()}).height


def _toml(value: object) -> str:
    """JSON's strings, numbers and lists are TOML's too, but for the delete character."""
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
