"""Run the command line as `python -m polareval`."""

from polareval.cli import main

main()
