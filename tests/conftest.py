"""Fixtures and hooks for all tests."""

import os

import pytest

import rowdist

pytest_plugins = ["support.servers"]


@pytest.fixture(scope="session")
def orders():
    return rowdist.demo.orders(600)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _convert_skip_to_failure((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _convert_skip_to_failure((yield))


def _convert_skip_to_failure(report):
    """Report a skip as a failure if ROWDIST_NO_SKIPS is set, as it is in CI."""
    if report.skipped and os.environ.get("ROWDIST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"CI may skip nothing: {report.longrepr}"
    return report


@pytest.fixture(params=["short", "long"])
def short_or_long(request, monkeypatch):
    """Run a test on both aggregation paths: NumPy for small tables, and DuckDB for large ones."""
    if request.param == "long":
        monkeypatch.setattr("rowdist_sql.schema.table.MAX_SMALL_TABLE_ROW_COUNT", 0)
