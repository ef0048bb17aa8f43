"""The options that say what each column is for, and their translation to `evaluate`'s arguments."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])
Texts = tuple[str, ...]


def pairs(values: Texts, form: str) -> dict[str, str]:
    """NAME=VALUE texts, split at the last equals sign, as a class may be called "<=50K"."""
    found = {}
    for text in values:
        name, _, value = text.rpartition("=")
        if not name or not value or name in found:
            raise click.BadParameter(f'"{text}" is {"given twice" if name in found else f"not of the form {form}"}.')
        found[name] = value
    return found


def number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise click.BadParameter(f'"{text}" is not a number.') from None


def _label(_: click.Context, __: click.Parameter, values: Texts) -> str | dict[str, str] | None:
    return pairs(values, "TAG=COLUMN") if values[1:] else next(iter(values), None)


def _predictions(ctx: click.Context, _: click.Parameter, values: Texts) -> list[str] | dict[str, str] | None:
    return (pairs(values, "TAG=COLUMN") if isinstance(ctx.params["label"], dict) else list(values)) or None


def _probabilities(_: click.Context, __: click.Parameter, values: Texts) -> str | dict[str, str] | None:
    return values[0] if len(values) == 1 and "=" not in values[0] else pairs(values, "CLASS=COLUMN") or None


def _classes(_: click.Context, __: click.Parameter, values: Texts) -> list[str] | None:
    return values[0].split(",") if len(values) == 1 else list(values) or None


def _threshold(_: click.Context, __: click.Parameter, values: Texts) -> float | dict[str, float] | None:
    if len(values) == 1 and "=" not in values[0]:
        return number(values[0])
    named = pairs(values, "MODEL=NUMBER")
    return {name: number(value) for name, value in named.items()} or None


def _several(_: click.Context, __: click.Parameter, values: Texts) -> list[str] | None:
    return list(values) or None


def _confidence(_: click.Context, __: click.Parameter, value: str) -> float | None:
    return None if value.lower() == "none" else number(value)


def _column(*names: str, help: str, **settings: Any) -> Callable[[F], F]:
    return click.option(*names, metavar="COL", help=help, **settings)


# fmt: off
_ROLES: list[Callable[[Any], Any]] = [
    _column("--label", multiple=True, callback=_label, is_eager=True,
            help="The true class; for tags, TAG=COL for each.  [default: guessed]"),
    _column("--score", multiple=True, callback=_several,
            help="Scores for the positive class. Repeat for each model.  [default: guessed]"),
    _column("--prediction", multiple=True, callback=_predictions,
            help="Predicted classes. Repeat for each model; for tags, TAG=COL for each."),
    click.option("--probability", "probabilities", metavar="[CLASS=]COL", multiple=True, callback=_probabilities,
                 help="A class and its probability, for each class; or one column of vectors."),
    _column("--prediction-score", multiple=True, callback=_several,
            help="The probability of whichever class was predicted. One for each --prediction."),
    click.option("--tag-separator", metavar="TEXT", help="What joins several tags in one cell, such as a comma."),
    click.option("--classes", metavar="A,B,C", multiple=True, callback=_classes,
                 help="The classes in their order. Any other prediction is no answer."),
    click.option("--positive", metavar="CLASS", help="The class that a high score points to. Any others are the rest."),
    click.option("--threshold", metavar="[MODEL=]NUMBER", multiple=True, callback=_threshold,
                 help="A score at or above it is positive.  [default: 0.5, for scores within 0..1]"),
    _column("--model", help="In long data, the name of each row's model."),
    _column("--id", help="In long data, what pairs rows across models."),
    _column("--cluster", help="What rows that are not independent share, such as a patient."),
    _column("--sample", help="What tells training rows, which are never judged, from the others."),
    click.option("--training", metavar="LEVEL", multiple=True, callback=_several,
                 help="A training level of --sample. Repeatable.  [default: train]"),
    _column("--fold", help="The cross-validation fold."),
    _column("--segment", "segments", multiple=True, help="A column to break results down by. Repeatable."),
    _column("--time", help="The date or time of each row."),
    click.option("--every", metavar="PERIOD", help="Cut --time into periods: 1d, 1w, 1mo."),
    _column("--weight", help="A sampling weight."),
    _column("--count", help="How many rows each row stands for."),
    click.option("--missing", type=click.Choice(["raise", "drop"]), default="raise", show_default=True,
                 help="Stop at rows with a missing value, or leave them out."),
    click.option("--confidence", metavar="LEVEL", default="0.95", show_default=True, callback=_confidence,
                 help="The level of the intervals, or none."),
    click.option("--approximate", is_flag=True, help="Tally scores on a grid, in bounded memory."),
    click.option("--encoding", metavar="NAME", help="A text file's encoding, such as cp1252."),
    click.option("--sheet", metavar="NAME", help="The sheet of an Excel file."),
    click.option("--date-format", metavar="FORMAT", help="How dates are written, such as %d/%m/%Y."),
]
# fmt: on


def role_options(command: F) -> F:
    """Add an option for each argument of `evaluate`, passed to the command under the same name."""
    for option in reversed(_ROLES):
        command = option(command)
    return command
