"""The commands that evaluate a table: the report, and one for each kind of result."""

import inspect
import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from polareval.cli.options import F, number, pairs, role_options
from polareval.cli.progress import finished

if TYPE_CHECKING:
    import polars as pl

    from polareval.engine.metrics.registry import Name
    from polareval.evaluation import Evaluation

log = logging.getLogger(__name__)

Texts = tuple[str, ...]

_DATA = "DATA is a CSV, Parquet, Arrow, JSON or Excel file, a folder, a glob, a URL, or - for standard input."
_data = click.argument("data", nargs=-1, required=True)
_where = click.option("--where", metavar="SQL", help="Judge only these rows, such as \"region = 'west' AND age > 40\".")
_names = click.option("--metric", "names", metavar="NAME", multiple=True, help="A metric, such as f1. Repeatable.")
_by = click.option("--by", metavar="COL", multiple=True, help="A column to group by. Repeatable.")
_require = click.option("--require", metavar="RULE", multiple=True, help='Such as "precision >= 0.9". Repeatable.')
_bins = click.option("--bins", default=10, show_default=True, help="How many bins.")
_format = click.option(
    "--format",
    "form",
    type=click.Choice(["table", "csv", "json"]),
    default="table",
    help="How to print the result.",
)


def _name(default: str) -> Callable[[F], F]:
    return click.option("--metric", "name", metavar="NAME", help=f"The metric that matters.  [default: {default}]")


def _evaluated(data: Texts, roles: dict[str, Any], by: Texts = ()) -> "Evaluation":
    from polareval.evaluation import evaluate
    from polareval.export import terminal_text
    from polareval.inputs.guessing import ANSWERS, as_options, columns_in, guess_roles
    from polareval.inputs.sources import FileOptions, open_source

    options = FileOptions(roles.pop("encoding"), roles.pop("sheet"), roles.pop("date_format"))
    source = open_source(list(data), [*columns_in(roles), *by], options)
    if condition := roles.pop("where"):
        source = source.where(condition)
    if not roles["label"] or not any(roles.get(role) for role in ANSWERS):
        log.info("Working out what the columns are for")
        guessed = guess_roles(source, roles, options)
        finished()
        click.echo(f"Chose: {terminal_text(as_options(guessed))}", err=True)
        roles |= guessed
    # Naming the groups up front lets the file be read once.
    roles["segments"] = [*roles["segments"], *by]
    evaluation = evaluate(source, **roles)
    for model, rows in evaluation.dropped.items():
        if rows:
            log.warning(f'Rows left out for "{model}", for a missing value: {rows:,}.')
    log.info("Computing the results")
    return evaluation


def _question(example: str, *options: Any) -> Callable[[Callable[..., "pl.DataFrame"]], click.Command]:
    """Make a command from a function of an evaluation and these options, and print what it returns."""

    def build(answer: Callable[..., "pl.DataFrame"]) -> click.Command:
        name = answer.__name__.replace("_", "-")

        def run(data: Texts, form: str, **given: Any) -> None:
            from polareval.cli.output import show

            own = {key: given.pop(key) for key in list(inspect.signature(answer).parameters)[1:]}
            result = answer(_evaluated(data, given, own.get("by", ())), **own)
            finished()
            show(result, form, own.get("by", ()))

        command = role_options(run)
        for option in reversed([_data, *options, _format, _where]):
            command = option(command)
        text = f"{answer.__doc__}\n\n{_DATA}\n\n\b\nExample:\n  polareval {name} scores.csv --label churned {example}"
        return click.command(name, help=text)(command)

    return build


@click.command(epilog=_DATA)
@_data
@click.option("-o", "--output", "paths", multiple=True, type=Path, metavar="FILE", default=["report.html"],
              show_default=True, help="An .html or .pdf file. Repeat for both.")  # fmt: skip
@_name("one that suits the data")
@_require
@click.option("--title", help="The report's title.")
@click.option("--paper", type=click.Choice(["A4", "Letter"], case_sensitive=False), default="A4", help="For the PDF.")
@click.option("--templates", type=Path, metavar="FOLDER", help="Templates of your own, which extend the built-in ones.")
@_where
@role_options
def report(
    data: Texts,
    paths: tuple[Path, ...],
    name: str | None,
    require: Texts,
    title: str | None,
    paper: str,
    templates: Path | None,
    **roles: Any,
) -> None:
    """Write a report that says what to conclude.

    \b
    Examples:
      polareval report scores.csv
      polareval report scores.csv --label churned --score logit --score gbm -o report.html
      polareval report scores.csv --label churned --score gbm --segment region \\
          --metric recall --require "precision >= 0.9" -o report.html -o report.pdf
    """
    from polareval.report.document import write
    from polareval.report.render import check

    check(paths)
    table = _evaluated(data, roles).checked
    write(table, paths, title=title, metric=name, require=require, paper=paper, templates=templates)
    finished()
    for path in paths:
        click.echo(f"Wrote {path}")


@_question("--score gbm --metric f1 --metric roc_auc --by region", _names, _by)
def metrics(ev: "Evaluation", names: Texts, by: Texts) -> "pl.DataFrame":
    """Print metrics with their intervals."""
    return ev.metrics(names, by)


@_question("--prediction predicted", _by)
def confusion(ev: "Evaluation", by: Texts) -> "pl.DataFrame":
    """Count each pair of actual and predicted class."""
    return ev.confusion(by)


@_question("--prediction predicted", _by)
def per_class(ev: "Evaluation", by: Texts) -> "pl.DataFrame":
    """Print precision, recall and F1 for each class."""
    return ev.per_class(by)


@_question("--score gbm --format csv", _by)
def curve(ev: "Evaluation", by: Texts) -> "pl.DataFrame":
    """Print counts and rates at every threshold."""
    return ev.curve(by)


def _payoff(ctx: click.Context, option: click.Parameter, values: Texts) -> "Name | None":
    cells = click.Choice(["tp", "fp", "fn", "tn"])
    worth = {cells.convert(cell, option, ctx): number(amount) for cell, amount in pairs(values, "CELL=AMOUNT").items()}
    if not worth:
        return None
    from polareval.engine.metrics.counts import Metric

    return Metric("payoff", lambda c: sum((amount * getattr(c, cell) for cell, amount in worth.items()), 0 * c.tp))


@_question(
    '--score gbm --metric recall --require "precision >= 0.9"',
    _name("youden"),
    click.option("--payoff", metavar="CELL=AMOUNT", multiple=True, callback=_payoff,
                 help="Maximise a total instead: --payoff tp=90 --payoff fp=-10."),
    _require,
    _by,
)  # fmt: skip
def threshold(ev: "Evaluation", name: str | None, payoff: "Name | None", require: Texts, by: Texts) -> "pl.DataFrame":
    """Choose the best threshold."""
    if name and payoff:
        raise click.UsageError("Give --metric or --payoff, not both.")
    return ev.best_threshold(payoff or name or "youden", require, by)


@_question('--score logit --score gbm --require "precision >= 0.9"', _name("f1"), _require)
def rank(ev: "Evaluation", name: str | None, require: Texts) -> "pl.DataFrame":
    """Rank the models that meet your requirements."""
    return ev.rank(name, require)


@_question(
    "--score logit --score gbm --metric roc_auc",
    _names,
    click.option("--baseline", metavar="MODEL", help="The model to compare with.  [default: the first]"),
    _by,
)
def compare(ev: "Evaluation", names: Texts, baseline: str | None, by: Texts) -> "pl.DataFrame":
    """Test whether models differ beyond noise."""
    return ev.compare(names, baseline, by)


@_question("--score gbm --fold fold", _names)
def folds(ev: "Evaluation", names: Texts) -> "pl.DataFrame":
    """Summarise metrics over cross-validation folds."""
    return ev.cv_summary(names)


@_question("--score gbm", _bins)
def calibration(ev: "Evaluation", bins: int) -> "pl.DataFrame":
    """Set probabilities against how often they come true."""
    return ev.calibration(bins)


@_question("--score gbm", _bins)
def gains(ev: "Evaluation", bins: int) -> "pl.DataFrame":
    """Print the decile table of gains and lift."""
    return ev.gains(bins)


@_question("--score gbm --segment region --segment age", _names)
def segments(ev: "Evaluation", names: Texts) -> "pl.DataFrame":
    """Print metrics for each level of each segment."""
    return ev.segments(names)


@_question("--score gbm --segment region --segment plan", _name("balanced_accuracy"))
def weak_segments(ev: "Evaluation", name: str | None) -> "pl.DataFrame":
    """Find the segments where a model does worse."""
    return ev.weak_segments(name or "balanced_accuracy")


@_question("--score gbm --by sex", _by, _names)
def gaps(ev: "Evaluation", by: Texts, names: Texts) -> "pl.DataFrame":
    """Measure fairness gaps between groups."""
    return ev.gaps(by, names)


@_question("--score logit --score gbm --segment region", _name("one that suits the data"), _require)
def findings(ev: "Evaluation", name: str | None, require: Texts) -> "pl.DataFrame":
    """Print the report's conclusions."""
    return ev.findings(name, require)
