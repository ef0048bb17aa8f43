"""The command line. Libraries load inside the commands, so that help is instant."""

import io
import os
import sys
from typing import NoReturn

import click

from polareval import __version__
from polareval.cli import audit, questions, schedule
from polareval.cli.progress import progress
from polareval.errors import PolarevalError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="polareval")
def commands() -> None:
    """Judge classifiers from a table of their predictions.

    \b
    Examples:
      polareval report scores.csv
      polareval metrics scores.csv --label churned --score gbm --by region
      polareval audit audit.toml

    Exit codes: 0 done or passed, 1 an audit rule failed, 2 could not run.
    """


for module in (questions, audit, schedule):
    for command in vars(module).values():
        if isinstance(command, click.Command):
            commands.add_command(command)


def main() -> NoReturn:
    """Run a command. Whatever goes wrong ends in exit code 2, since 1 means that an audit rule failed."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a letter that the terminal's code page lacks is no reason to stop
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with progress():
            sys.exit(commands.main(prog_name="polareval", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message(), err=True)
    except click.UsageError as error:
        hint = f"\nSee `{error.ctx.command_path} --help`." if error.ctx else ""
        click.echo(f"Error: {error.format_message()}{hint}", err=True)
    except (PolarevalError, click.ClickException) as error:
        click.echo(f"Error: {error}", err=True)
    except click.Abort:
        sys.exit(130)
    except SystemExit:
        raise
    except BaseException as error:  # a panic in Polars is no Exception
        if os.environ.get("POLAREVAL_DEBUG"):
            sys.excepthook(type(error), error, error.__traceback__)
        cause = str(error).partition("\n")[0]
        click.echo(f"Error: {type(error).__name__}: {cause}\nSet POLAREVAL_DEBUG=1 for the details.", err=True)
    sys.exit(2)
