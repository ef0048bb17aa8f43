"""Time whole processes, and read their peak memory."""

import os
import subprocess
import sys
import time
from pathlib import Path

POLAREVAL = str(Path(sys.executable).with_name("polareval"))
# Without cached bytecode, imports take three times as long as a user would see.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
# A child's peak memory starts from its parent's, so a small process of its own starts each command.
STARTER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def run(*command, **environment):
    """Seconds, peak MB and what was printed."""
    line = [sys.executable, "-S", "-c", STARTER, *map(str, command)]
    printed = subprocess.run(line, env=ENVIRONMENT | environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    *output, figures = printed.splitlines()
    return *map(float, figures.split()), "\n".join(output)


def best(commands, rounds):
    """Each command's fastest run after one to warm up. They take turns, so that all meet the same noise."""
    runs = [[run(*command) for command in commands] for _ in range(rounds + 1)][1:]
    return [min(own) for own in zip(*runs, strict=True)]


def timed(work, *arguments):
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result
