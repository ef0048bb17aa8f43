"""Fixtures that every part of the suite shares."""

import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def samples():
    return Path(__file__).parent.parent / "sample_data"


@pytest.fixture(scope="session")
def program():
    """Find a system program on PATH or in the given folders, or skip the test and name it."""

    def find(name, *folders):
        path = os.pathsep.join([os.environ.get("PATH", ""), *map(str, folders)])
        return shutil.which(name, path=path) or pytest.skip(f"needs the program {name}")

    return find


def pytest_sessionfinish(session):
    """CI installs every system program, so a skip there is a failure."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("POLAREVAL_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
