"""The command `schedule`."""

import logging
from datetime import datetime
from pathlib import Path

import click

log = logging.getLogger(__name__)


@click.command()
@click.argument("config", type=click.Path(dir_okay=False, path_type=Path))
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
    if not (checked.data.sources or checked.data.url_env or checked.data.spark_table):
        raise click.UsageError("The config does not say where the rows are, and a schedule has no frame to pass.")
    secrets = env_file and env_file.absolute()
    if checked.variables and scheduler == "github":
        log.warning("Add to the repository's Actions secrets: %s.", ", ".join(checked.variables))
    elif checked.variables:
        secrets = secrets or schedules.default_env_file(checked)
        if not secrets.is_file():
            lines = ", ".join(f"{name}='...'" for name in checked.variables)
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
    else:
        click.echo('Commit the workflow, then run it once by hand with "start" ticked, to begin its history.', err=True)
