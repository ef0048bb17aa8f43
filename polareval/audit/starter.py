"""Write a first config from a file of predictions: its limits set by the spread of past nights, and tried on them."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from polareval.analysis.results import metrics
from polareval.audit.auditor import Auditor
from polareval.audit.checks.change import series_of
from polareval.audit.checks.drift import Binned
from polareval.audit.config import Config, parse_config
from polareval.audit.ordinary import ENOUGH_NIGHTS, learn, median
from polareval.audit.result import AuditResult
from polareval.audit.window import DAY, Days
from polareval.engine.stats.intervals import Array, quiet
from polareval.errors import PolarevalError
from polareval.inputs.checks import check
from polareval.inputs.formats.remote import is_url
from polareval.inputs.guessing import as_options, guess_roles
from polareval.inputs.roles import Roles, as_list
from polareval.inputs.sources import FileOptions
from polareval.inputs.survey import totals
from polareval.inputs.table import Table
from polareval.report.render import TEMPLATES

# A window has at least so many labelled rows, and so many outside the commonest class. Evidence adds up over windows.
_FEWEST_ROWS, _FEWEST_OTHERS = 30, 5
_MOST_REPLAYED = 90
_LEAST_DROP, _LEAST_PSI = 0.02, 0.25


@dataclass(frozen=True)
class Starter:
    text: str
    lines: list[str]  # what to tell the user


def starter_config(data: str, output: Path, given: Mapping[str, Any]) -> Starter:
    """A config for `data`, to be saved as `output`. `given` are the roles and features that the user named."""
    if data == "-":
        raise PolarevalError("An audit reads its rows anew each night, so it needs a path, not standard input.")
    defaults = {part.name: part.default for part in fields(Roles)}
    keys = {key: value for key, value in given.items() if value not in (None, (), defaults.get(key))}
    options = FileOptions(**{part.name: keys.get(part.name) for part in fields(FileOptions)})
    guessed = guess_roles(data, {key: keys[key] for key in keys if key in defaults}, options)
    keys |= guessed
    if "segments" in guessed:
        keys["segments"] = [column for column in as_list(keys["segments"]) if column not in keys.get("features", ())]
    table = check(data, replace(Roles(**{key: keys[key] for key in keys if key in defaults}), missing="drop"), options)
    if keys.get("features") and table.time is None:
        raise PolarevalError("Features are held against earlier days, so they need a time column. Give --time.")

    scored = all(model.scored for model in table.models)
    metric = ("roc_auc" if table.positive is not None else "roc_auc_macro") if scored else "balanced_accuracy"
    worst = metrics(table, [metric]).drop_nulls("value").sort("value").head(1).to_dicts()
    if not worst:
        raise PolarevalError(f'"{table.label}" holds only one class, so there is nothing to set a limit by.')
    path = Path(data).expanduser()
    source = (
        data
        if is_url(data)
        else (path if path.is_absolute() else Path(os.path.relpath(path, output.parent))).as_posix()
    )
    order = [*defaults, "features", *(part.name for part in fields(FileOptions))]
    terms: dict[str, Any] = {
        "name": output.stem if output.stem != "audit" else table.label,
        "folder": "audits" if output.stem == "audit" else f"audits/{output.stem}",
        "data": {"source": source} | {key: keys[key] for key in order if keys.get(key, []) != []},
        "metric": metric,
        "value": worst[0]["value"],
        "chance": 0.5 if scored else 1 / len(table.classes),
        "scored": scored,
        "models": [model.name for model in table.models],
        "timed": table.time is not None,
    }
    lines = [f"Chose: {as_options(guessed)}"] if guessed else []
    if table.time is None:
        return Starter(_rendered(terms | _gate(worst[0], terms["chance"])), lines)

    def tried(text: str) -> Config:
        config = parse_config(text, output)  # whose folder may not exist yet
        return replace(config, data=replace(config.data, folder=Path.cwd(), sources=(data,)))

    days, window = _window(table)
    terms |= window | {"least": None, "most_psi": _LEAST_PSI}
    terms |= _limits(tried(_rendered(terms)), terms)
    text = _rendered(terms)
    return Starter(text, [*lines, *_replayed(tried(text), days)])


def _gate(worst: Mapping[str, Any], chance: float) -> dict[str, Any]:
    """Twice the half-width of an interval is about four standard errors. No floor is over halfway to chance."""
    margin = max(0.05, (worst["upper"] or 0) - (worst["lower"] or 0))
    least = math.floor(max(worst["value"] - margin, (worst["value"] + chance) / 2) * 100) / 100
    if least <= chance:
        raise PolarevalError(
            f'"{worst["model"]}" has a {worst["metric"]} of {worst["value"]:.3f}, which is no better than chance, so '
            "there is no floor to set. Check --score and --positive."
        )
    return {"least": least, "min_rows": min(100, max(1, worst["n"] // 2))}


def _window(table: Table) -> tuple[Days, dict[str, Any]]:
    """The days that have labels, and the shortest window with enough of them."""
    time = table.rows.column(str(table.time))
    if table.rows.dtype(time) not in (pl.Date, pl.Datetime):
        raise PolarevalError(f'"{table.time}" holds no dates, so it cannot be cut into days.')
    day = {"day": time.dt.date()}
    size = {"n": pl.len().cast(pl.Int64) if table.row_count is None else table.row_count.sum()}
    busiest = max(table.models, key=lambda model: model.rows)
    found = totals(table.rows, busiest.keep & time.is_not_null(), day | {"class": table.actual}, size)
    found = found.group_by("day").agg(pl.col("n").sum(), others=pl.col("n").sum() - pl.col("n").max())
    first, last = found["day"].sort()[[0, -1]]
    days = Days(max(first, last - _MOST_REPLAYED * DAY), last)
    daily = pl.DataFrame({"day": list(days)}).join(found, "day", "left", maintain_order="left").fill_null(0)
    for length in (1, 7, 28):
        rows, others = (np.convolve(daily[name], np.ones(min(length, len(days))), "valid") for name in ("n", "others"))
        if np.median(rows) >= _FEWEST_ROWS and np.median(others) >= _FEWEST_OTHERS:
            break
    usual = int(np.median(rows))
    # A thin night is for the volume check to judge, so only one far thinner than any so far is an error.
    least = int(np.clip(min(rows[rows > 0].min() // 3, usual // 10), 1, 100))
    levels = {
        column: totals(table.rows, pl.lit(True), {"level": table.rows.column(column)}, size).height
        for column in table.segments
    }
    newest = totals(table.rows, time.is_not_null(), day, size)["day"].max()
    assert isinstance(newest, date)
    return days, {
        "last": last,
        "length": length,
        "reference": 28 if length == 1 else 8 * length,
        "patience": 7 + (newest - last).days,
        "min_rows": least,
        "floor_rows": max(least, usual // 2),
        "segment_rows": _FEWEST_ROWS,
        "drops": dict.fromkeys(
            [None, *(c for c, count in levels.items() if usual >= _FEWEST_ROWS * count)], _LEAST_DROP
        ),
    }


@quiet
def _limits(config: Config, terms: Mapping[str, Any]) -> dict[str, Any]:
    """From the last reference's nights, each limit beyond their ordinary movement."""
    with Auditor(config) as auditor:
        result, night = auditor.audit(terms["last"], terms["last"], None)
        if night is None:
            raise PolarevalError(result.errors[0])
        usable, drops, floors = night.current & night.labelled, {}, []
        for column in terms["drops"]:
            by = (column,) if column else ()
            places = list(night.nights.tested(terms["metric"], by).rows)
            series = series_of(night, terms["metric"], by, places)
            ordinary = learn(series, np.tile(usable, (len(places), 1)), night.weekdays)
            level = series.scale.to(ordinary.level)
            movement = ordinary.level - series.scale.back(level - ordinary.movement)
            typical = np.nansum(movement * ordinary.n) / max(ordinary.n.sum(), 1)
            drops[column] = max(_LEAST_DROP, round(float(typical) / 2, 2))
            if not by:  # a limit is hard, so it has to clear any storm, and the seasons to come
                spread = np.hypot(ordinary.movement, median(np.where(usable, series.errors[0], np.nan)))
                lowest = np.where(usable & (series.n >= terms["floor_rows"]), series.scaled, np.nan)
                floor = np.fmin(level - 6 * spread, np.fmin.reduce(lowest, axis=1) - 2 * spread)
                floors = np.minimum(series.scale.back(floor), ordinary.level - 0.1)[ordinary.n > 0].tolist()
        binned = (Binned.of(scores, night.current) for scores in night.nights.scores(()).on("scores", night.columns))
        indices = [_most_psi(one, night.current) for one in binned if one]
    least = math.floor(min(floors, default=0) * 100) / 100
    most_psi = round(max([_LEAST_PSI, *indices]) * 20) / 20
    return {"least": least if least > terms["chance"] else None, "drops": drops, "most_psi": most_psi}


def _most_psi(binned: Binned, nights: Array) -> float:
    """What nine nights in ten stay under, and at least the customary limit above what sampling alone gives."""
    sampling = binned.shares.shape[1] / np.median(binned.sizes[binned.sizes > 0])
    return float(np.fmax(np.nanquantile(binned.against(nights)[0], 0.9), _LEAST_PSI + sampling))


def _replayed(config: Config, days: Days) -> Iterator[str]:
    """Judge the past nights that have a week before them, storing nothing."""
    nights = Days(days.first + max(ENOUGH_NIGHTS, 2 * config.window.length) * DAY, days.last)
    if not nights:
        yield f"There are only {len(days)} days, too few to try the config on. Its limits are a first guess."
        return
    results: list[AuditResult] = []
    with Auditor(config) as auditor:
        for day in nights:
            results.append(auditor.audit(day, nights.last, results[-1] if results else None)[0])
    failed, errors = ([result for result in results if result.status == status] for status in ("fail", "error"))
    also = f", and {len(errors)} could not be judged" if errors else ""
    yield f"Replayed {len(nights)} past nights ({nights}): {len(failed)} would have failed{also}."
    starts = [(result, check) for result in failed for check in result.failed[:1] if check.since == result.date]
    yield from (f"  {result.date}: {check.reason}" for result, check in starts[:5])
    yield from (f"  {result.date}: {result.errors[0]}" for result in errors[:2] if result.errors)


def _rendered(terms: Mapping[str, Any]) -> str:
    import jinja2

    loader = jinja2.FileSystemLoader(TEMPLATES)
    environment = jinja2.Environment(loader=loader, trim_blocks=True, keep_trailing_newline=True)
    environment.filters["toml"] = _toml
    return environment.get_template("audit/starter.toml.j2").render(terms)


def _toml(value: object) -> str:
    """JSON's strings, numbers and lists are TOML's too, but for the delete character."""
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_toml(str(key))} = {_toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
