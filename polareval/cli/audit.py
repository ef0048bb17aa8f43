"""The commands `audit`, `schedule` and `init`."""

import logging
import os
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from polareval.cli.options import role_options
from polareval.cli.progress import finished
from polareval.cli.schedule import schedule  # noqa: F401
from polareval.errors import PolarevalError

log = logging.getLogger(__name__)

_CONFIG = click.argument("config", type=click.Path(dir_okay=False, path_type=Path))
_DAY = click.DateTime(["%Y-%m-%d"])
_MOST_FAILURES = 10


@click.command()
@_CONFIG
@click.option("--date", type=_DAY, metavar="DAY", help="The day to audit. [default: yesterday, less label_delay]")
@click.option("--since", type=_DAY, metavar="DAY", help="First fill the days from here on that have no verdict.")
@click.option("--catch-up", is_flag=True, help="First fill recent nights that were missed or could not run.")
@click.option("--accept", is_flag=True, help="Take this day's level as the new normal for change and drift.")
@click.option("--junit", type=click.Path(dir_okay=False, path_type=Path), help="Also write the checks as JUnit XML.")
@click.option("--env-file", type=click.Path(path_type=Path), help="Take secrets from this file of NAME=value lines.")
def audit(
    config: Path,
    date: datetime | None,
    since: datetime | None,
    catch_up: bool,
    accept: bool,
    junit: Path | None,
    env_file: Path | None,
) -> int:
    """Judge a day's predictions by the rules in CONFIG.

    Exits with 0 if every check passed, 1 if one failed, and 2 if the audit could not run.

    \b
    Examples:
      polareval audit audit.toml
      polareval audit audit.toml --since 2026-04-01 --date 2026-04-29
      polareval audit audit.toml --accept
    """
    from polareval.atomic import write_whole
    from polareval.audit.outputs.junit import xml
    from polareval.audit.result import EXIT_CODES
    from polareval.audit.run import run_audits
    from polareval.audit.secrets import load_env_file
    from polareval.report.style import printable

    if env_file:
        load_env_file(env_file)
    try:
        results = run_audits(config, date, since=since, catch_up=catch_up, accept=accept)
    except PolarevalError as fault:
        if junit:
            write_whole({junit: xml([], {config.stem: str(fault)})})
        raise
    if junit:
        write_whole({junit: xml(results, {})})
    finished()
    for result in results:
        lines = [f"{result.name} {result.date} {result.status.upper()}: {result.verdict}"]
        lines += [
            f"  {'new' if check.since == result.date else f'since {check.since}'}: {check.reason}"
            for check in result.failed[:_MOST_FAILURES]
        ]
        if len(result.failed) > _MOST_FAILURES:
            lines.append(f"  and {len(result.failed) - _MOST_FAILURES:,} more")
        lines += [f"  recovered: {check.reason}" for check in result.recovered[:_MOST_FAILURES]]
        click.echo("\n".join(map(printable, lines)))
        for error in result.errors:
            click.echo(f"  error: {printable(error)}", err=True)
    if results[-1].folder:
        click.echo(f"See {_shown(results[-1].folder / results[-1].page)}")
    return max(EXIT_CODES[result.status] for result in results)


@click.command()
@click.argument("data")
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), default="audit.toml", show_default=True
)
@role_options
def init(data: str, output: Path, **given: Any) -> None:
    """Write a commented audit config for the predictions in DATA.

    Columns that you do not name are guessed, and the limits start from what DATA shows.

    \b
    Examples:
      polareval init predictions.parquet
      polareval init 'scores/*.csv' --label churned --score gbm --time scored_at -o churn.toml
    """
    from polareval.atomic import write_whole
    from polareval.audit.starter import starter_config

    if output.exists():
        raise PolarevalError(f'"{output}" exists already. Remove it, or name another file with -o.')
    write_whole({output: starter_config(data, output, given).encode()})
    finished()
    click.echo(f"Wrote {output}. Check its columns and limits, then run: polareval audit {output}")


next(option for option in init.params if option.name == "label").required = False


def _shown(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
