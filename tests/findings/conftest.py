"""The findings are tried on the same tables as the report."""

import pytest

from tests.report.conftest import healthy, party, tallied, visits

__all__ = ["healthy", "party", "tallied", "visits"]


@pytest.fixture(scope="session")
def said():
    """The first finding under each code."""
    return lambda evaluation, **options: {
        row["code"]: row for row in reversed(evaluation.findings(**options).to_dicts())
    }
