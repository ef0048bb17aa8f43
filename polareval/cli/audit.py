"""The commands `audit`, `schedule` and `init`."""

import logging
import os
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from polareval.cli.options import role_options
from polareval.cli.progress import finished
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
def audit(config: Path, date: datetime | None, since: datetime | None, catch_up: bool, accept: bool) -> int:
    """Judge a day's predictions by the rules in CONFIG.

    Exits with 0 if every check passed, 1 if one failed, and 2 if the audit could not run.

    \b
    Examples:
      polareval audit audit.toml
      polareval audit audit.toml --since 2026-04-01 --date 2026-04-29
      polareval audit audit.toml --accept
    """
    from polareval.audit.result import EXIT_CODES
    from polareval.audit.run import run_audits
    from polareval.report.style import printable

    results = run_audits(config, date, since=since, catch_up=catch_up, accept=accept)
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
@_CONFIG
@click.option(
    "--at",
    type=click.DateTime(["%H:%M"]),
    metavar="HH:MM",
    default="02:00",
    show_default=True,
    help="When to run, by the machine's clock (UTC on GitHub).",
)
@click.option("--for", "scheduler", type=click.Choice(["cron", "systemd", "github"]), default="cron", show_default=True)
@click.option("--install", is_flag=True, help="Add this audit to your crontab, or update its entry.")
@click.option("--remove", is_flag=True, help="Take this audit out of your crontab.")
@click.option(
    "--env-file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A file of NAME='value' lines with the secrets. [default: ~/.config/polareval/NAME.env]",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write the systemd units or the workflow into this folder.",
)
def schedule(
    config: Path,
    at: datetime,
    scheduler: str,
    install: bool,
    remove: bool,
    env_file: Path | None,
    output: Path | None,
) -> None:
    """Print or install what runs the audit in CONFIG every night.

    \b
    Examples:
      polareval schedule audit.toml --at 02:00 --install
      polareval schedule audit.toml --for systemd -o ~/.config/systemd/user
      polareval schedule audit.toml --for github -o .github/workflows
    """
    from polareval.atomic import write_whole
    from polareval.audit.config import load_config
    from polareval.audit.outputs import schedule as schedules

    if install and remove:
        raise click.UsageError("Give --install or --remove, not both.")
    if (install or remove) and scheduler != "cron":
        raise click.UsageError("--install and --remove are for cron. Write the files of the others with -o.")
    if output and scheduler == "cron":
        raise click.UsageError("-o is for systemd and github. Put the cron line in place with --install.")
    if remove:  # works on a config that is broken or gone
        had = schedules.edit_crontab(config, None)
        click.echo("Removed the audit from your crontab." if had else "Your crontab has no entry for this audit.")
        return

    checked = load_config(config)
    secrets = env_file and env_file.absolute()
    if checked.variables and scheduler == "github":
        log.warning("Add %s to the repository's Actions secrets.", " and ".join(checked.variables))
    elif checked.variables:
        secrets = secrets or schedules.default_env_file(checked)
        if not secrets.is_file():
            lines = " and ".join(f"{name}='...'" for name in checked.variables)
            log.warning("A scheduled run has none of your variables. Put %s in %s (mode 600).", lines, secrets)
    if scheduler == "cron":
        line = schedules.cron_line(checked, at.time(), secrets)
        if install:
            done = "Updated" if schedules.edit_crontab(config, line) else "Added to"
            click.echo(f"{done} your crontab:", err=True)
        click.echo(line)
        return
    if scheduler == "systemd":
        files = schedules.systemd_units(checked, at.time(), secrets)
    else:
        files = schedules.github_workflow(checked, at.time())
    if output:
        write_whole({output / name: text.encode() for name, text in files.items()})
        click.echo("\n".join(str(output / name) for name in files))
    else:
        click.echo("\n".join(f"# {name}\n{text}" for name, text in files.items()), nl=False)
    if scheduler == "systemd":
        start = f"systemctl --user enable --now {list(files)[-1]} && loginctl enable-linger"
        click.echo(f"With both files in ~/.config/systemd/user, run: {start}", err=True)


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
