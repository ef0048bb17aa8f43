"""The commands that evaluate a table: the report, and one for each kind of result."""

import inspect
import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from polareval.cli.options import F, Texts, number, pairs, role_options
from polareval.cli.progress import finished

if TYPE_CHECKING:
    import polars as pl

    from polareval.engine.metrics.registry import Name
    from polareval.evaluation import Evaluation

log = logging.getLogger(__name__)

_DATA = "DATA is a CSV, Parquet, Arrow, JSON or Excel file, a folder, a glob, a URL, or - for standard input."
_SUITABLE = "one that suits the data"
_data = click.argument("data", nargs=-1, required=True)
_where = click.option("--where", metavar="SQL", help="Judge only these rows, such as \"region = 'west' AND age > 40\".")
_names = click.option("--metric", "names", metavar="NAME", multiple=True, help="A metric, such as f1. Repeatable.")
_by = click.option("--by", metavar="COL", multiple=True, help="A column to group by. Repeatable.")
_require = click.option("--require", metavar="RULE", multiple=True, help='Such as "precision >= 0.9". Repeatable.')
_bins = click.option("--bins", default=10, show_default=True, help="How many bins.")
_rows = click.option("-n", "--rows", "n", default=20, show_default=True, help="How many rows.")
_format = click.option(
    "--format",
    "form",
    type=click.Choice(["table", "csv", "json", "markdown"]),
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

    options = FileOptions(roles["encoding"], roles["sheet"], roles["date_format"])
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
@click.option("-o", "--output", "paths", multiple=True, type=Path, metavar="FILE",
              help="An .html, .pdf, .md or .json file. Repeatable.  [default: report.html]")  # fmt: skip
@click.option("--format", "form", type=click.Choice(["markdown", "json"]), help="Print the report instead.")
@_name(_SUITABLE)
@_require
@click.option("--title", help="The report's title.")
@click.option("--paper", type=click.Choice(["A4", "Letter"], case_sensitive=False), default="A4", help="For the PDF.")
@click.option("--templates", type=Path, metavar="FOLDER", help="Templates of your own, which extend the built-in ones.")
@_where
@role_options
def report(
    data: Texts,
    paths: tuple[Path, ...],
    form: str | None,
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
    from polareval.report import painter

    if not form:
        click.get_current_context().with_resource(painter.head_start())
    from polareval.report.document import text, write
    from polareval.report.render import check

    paths = paths or (() if form else (Path("report.html"),))
    check(paths)
    table = _evaluated(data, roles).checked
    printed = form and text(table, form, title=title, metric=name, require=require)
    if paths:
        write(table, paths, title=title, metric=name, require=require, paper=paper, templates=templates)
    finished()
    if printed:
        click.echo(printed.rstrip("\n").encode())
    for path in paths:
        click.echo(f"Wrote {path}", err=bool(printed))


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


@_question('--score logit --score gbm --require "precision >= 0.9"', _name(_SUITABLE), _require)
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


@_question(
    "--score gbm --strategy quantile",
    _bins,
    click.option("--strategy", type=click.Choice(["uniform", "quantile"]), default="uniform",
                 help="Bins of equal width, or of equal size."),
    _by,
)  # fmt: skip
def calibration(ev: "Evaluation", bins: int, strategy: Literal["uniform", "quantile"], by: Texts) -> "pl.DataFrame":
    """Set probabilities against how often they come true."""
    return ev.calibration(bins, strategy, by)


@_question("--score gbm --format csv", _by)
def calibration_curve(ev: "Evaluation", by: Texts) -> "pl.DataFrame":
    """Print the smooth calibration curve with its band."""
    return ev.calibration_curve(by)


@_question(
    "--score gbm --at 0.1 --at 0.2",
    click.option("--at", type=float, metavar="NUMBER", multiple=True, help="A threshold. Repeatable."),
)
def decision_curve(ev: "Evaluation", at: tuple[float, ...]) -> "pl.DataFrame":
    """Print the net benefit of acting at each threshold."""
    return ev.decision_curve(at or None)


@_question("--score gbm --sample part", _names)
def samples(ev: "Evaluation", names: Texts) -> "pl.DataFrame":
    """Set training, test and out-of-time rows side by side."""
    return ev.samples(names)


@_question(
    "--score gbm --unlabelled today.csv",
    click.option("--unlabelled", metavar="DATA", required=True, help="The rows whose labels have not come."),
    _names,
    _by,
)
def expected(ev: "Evaluation", unlabelled: str, names: Texts, by: Texts) -> "pl.DataFrame":
    """Estimate metrics for rows that have no labels yet."""
    return ev.expected(unlabelled, names, by)


@_question("--score gbm -n 10", _rows)
def errors(ev: "Evaluation", n: int) -> "pl.DataFrame":
    """Print the rows of the most confident mistakes."""
    return ev.errors(n)


@_question(
    "--score logit --score gbm",
    _rows,
    click.option("--between", nargs=2, metavar="MODEL MODEL", help="Which two.  [default: the only two]"),
)
def disagreements(ev: "Evaluation", n: int, between: Texts | None) -> "pl.DataFrame":
    """Print the rows on which two models differ most."""
    if len(pair := between or ev.models) != 2:
        raise click.UsageError("Give two models, or choose two with --between.")
    return ev.disagreements(pair[0], pair[1], n)


@_question("--score gbm", _bins)
def gains(ev: "Evaluation", bins: int) -> "pl.DataFrame":
    """Print the decile table of gains and lift."""
    return ev.gains(bins)


@_question("--score gbm --segment region --segment age", _names)
def segments(ev: "Evaluation", names: Texts) -> "pl.DataFrame":
    """Print metrics for each level of each segment."""
    return ev.segments(names)


@_question("--score gbm --segment region --segment plan", _name(_SUITABLE))
def weak_segments(ev: "Evaluation", name: str | None) -> "pl.DataFrame":
    """Find the segments where a model does worse."""
    return ev.weak_segments(name)


@_question("--score gbm --by sex", _by, _names)
def gaps(ev: "Evaluation", by: Texts, names: Texts) -> "pl.DataFrame":
    """Measure fairness gaps between groups."""
    return ev.gaps(by, names)


@_question("--score logit --score gbm --segment region", _name(_SUITABLE), _require)
def findings(ev: "Evaluation", name: str | None, require: Texts) -> "pl.DataFrame":
    """Print the report's conclusions."""
    return ev.findings(name, require)
