"""The commands `audit` and `init`."""

import os
import sys
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from polareval.cli.options import role_options
from polareval.cli.progress import finished
from polareval.errors import PolarevalError

if TYPE_CHECKING:
    from polareval.audit.result import AuditResult

_FILE = click.Path(dir_okay=False, path_type=Path)
_DAY = click.DateTime(["%Y-%m-%d"])
_MOST_LINES = 10


@click.command()
@click.argument("configs", metavar="CONFIG...", nargs=-1, required=True, type=_FILE)
@click.option("--date", type=_DAY, metavar="DAY", help="The day to audit. [default: yesterday, less label_delay]")
@click.option("--since", type=_DAY, metavar="DAY", help="First fill the days from here on that have no verdict.")
@click.option("--catch-up", is_flag=True, help="First fill recent nights that were missed or could not run.")
@click.option("--accept", is_flag=True, help="Take this day's level as the new normal.")
@click.option("--overview", type=_FILE, help="The page of all audits. [default, for several: audits.html beside them]")
@click.option("--junit", type=_FILE, help="Also write the checks as JUnit XML.")
@click.option("--env-file", type=click.Path(path_type=Path), help="Take secrets from this file of NAME=value lines.")
def audit(
    configs: tuple[Path, ...],
    date: datetime | None,
    since: datetime | None,
    catch_up: bool,
    accept: bool,
    overview: Path | None,
    junit: Path | None,
    env_file: Path | None,
) -> int:
    """Judge a day's predictions by the rules in each CONFIG.

    Exits with 0 if every check passed or waits for labels, 1 if one failed, and 2 if an audit could not run.

    \b
    Examples:
      polareval audit audit.toml
      polareval audit audit.toml --since 2026-04-01 --date 2026-04-29
      polareval audit audit.toml --accept
      polareval audit models/*.toml --catch-up
    """
    from polareval.atomic import write_whole
    from polareval.audit.auditor import FAULTS, explained
    from polareval.audit.outputs.junit import xml
    from polareval.audit.outputs.overview import write_overview
    from polareval.audit.run import run_audit
    from polareval.audit.secrets import load_env_file

    if env_file:
        load_env_file(env_file)
    results: list[AuditResult] = []
    broken: dict[Path, str] = {}
    codes = []
    for config in dict.fromkeys(configs):
        try:
            result = run_audit(config, date, since=since, catch_up=catch_up, accept=accept)
        except FAULTS as error:  # one broken audit does not stop the others
            finished()
            broken[config] = explained(error)
            _say(f"Error: {broken[config]}", err=True)
            codes.append(2)
            continue
        finished()
        for night in sorted([result, *result.others], key=lambda night: night.date):
            results.append(night)
            _print(night)
        if result.folder:
            _say(f"See {_shown(result.folder / result.page)}")
        else:
            broken[config] = " ".join(result.errors)
        codes.append(result.exit_code)
    if junit:
        names = {night.name for night in results}
        write_whole(
            {junit: xml(results, {str(config): why for config, why in broken.items() if config.stem not in names})}
        )
    if overview or len(configs) > 1:
        page = overview or Path(os.path.commonpath([config.absolute().parent for config in configs]), "audits.html")
        write_overview(page, configs, broken)
        _say(f"See {_shown(page)} for all audits")
    return max(codes)


@click.command()
@click.argument("data")
@click.option("-o", "--output", type=_FILE, default="audit.toml", show_default=True)
@role_options
@click.option(
    "--feature", "features", multiple=True, metavar="COLUMN", help="An input of the model to watch. Repeatable."
)
def init(data: str, output: Path, **given: Any) -> None:
    """Write a commented audit config for the predictions in DATA.

    Columns that you do not name are guessed. The limits are set by how much past nights differ, and tried on them.

    \b
    Examples:
      polareval init predictions.parquet
      polareval init 'scores/*.csv' --label churned --score gbm --time scored_at --feature usage -o churn.toml
    """
    from polareval.atomic import write_whole
    from polareval.audit.starter import starter_config

    if output.exists():
        raise PolarevalError(f'"{output}" exists already. Remove it, or name another file with -o.')
    starter = starter_config(data, output, given)
    write_whole({output: starter.text.encode()})
    finished()
    for line in [*starter.lines, f"Wrote {output}. Check its columns and limits, then run: polareval audit {output}"]:
        _say(line)


def _print(result: "AuditResult") -> None:
    _say(f"{result.name} {result.date} {result.status.upper()}: {result.verdict}")
    for check in result.failed[:_MOST_LINES]:
        _say(f"  {'new' if check.since == result.date else f'since {check.since}'}: {check.reason}")
    if len(result.failed) > _MOST_LINES:
        _say(f"  and {len(result.failed) - _MOST_LINES:,} more")
    if result.diagnosis and result.diagnosis.check.since == result.date:
        _say(f"  likeliest cause: {result.diagnosis.cause}")
    for check in result.set_aside[:_MOST_LINES]:
        _say(f"  {'warning' if check.status == 'warn' else 'waived'}: {check.reason}")
    for heading, checks in {"recovered": result.recovered, "let go": result.released}.items():
        for check in checks[:_MOST_LINES]:
            _say(f"  {heading}: {check.reason}")
    for error in result.errors:
        _say(f"  error: {error}", err=True)


def _say(line: str, *, err: bool = False) -> None:
    """A character that the terminal's encoding lacks is spelt out, and costs no verdict."""
    from polareval.findings.formats import printable

    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    click.echo(printable(line).encode(encoding, "backslashreplace").decode(encoding), err=err)


def _shown(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
