"""Fixtures that every part of the suite shares."""

import os
import shutil
import sys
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


@pytest.fixture(scope="session")
def spark(program, tmp_path_factory):
    """A local Spark on loopback. POLAREVAL_SPARK=local-cluster[2,1,1024] gives it separate executors."""
    program("java")
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    from pyspark.sql import SparkSession

    settings = {
        "spark.master": os.environ.get("POLAREVAL_SPARK", "local[2]"),
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    session = SparkSession.builder.config(map=settings).getOrCreate()
    yield session
    session.stop()


def pytest_sessionfinish(session):
    """CI installs every system program, so a skip there is a failure."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("POLAREVAL_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
