"""Sorts the tests into the quick ones and the rest. `pytest --suite quick` is `make test`."""

import os
import re
import tempfile

import pytest

NOT_QUICK = ("judged", "slow", "cluster")
# A test that asks for one of these needs something from outside.
JUDGED_FIXTURES = {"tf", "samples", "dask", "s3_server", "postgres_url"}


def pytest_addoption(parser):
    parser.addoption(
        "--suite",
        choices=["quick", "rest"],
        help="the quick tests, or the judged and slow ones. Neither has the cluster engines",
    )


def pytest_configure(config):
    if config.option.suite == "quick":
        # A quick test that needs the Hub fails, also on a machine that has the model.
        empty = tempfile.TemporaryDirectory()
        config.add_cleanup(empty.cleanup)
        os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_CACHE=empty.name)


def pytest_ignore_collect(collection_path, config):
    """The quick run does not import a module that is judged as a whole."""
    if config.option.suite == "quick" and collection_path.match("test_*.py"):
        whole = re.search(r"(?m)^pytestmark = .*\.judged\b", collection_path.read_text("utf-8"))
        return True if whole else None
    return None


def _suite_of(item):
    marks = {mark.name for mark in item.iter_markers()}
    return "cluster" if "cluster" in marks else "rest" if marks & set(NOT_QUICK) else "quick"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if JUDGED_FIXTURES.intersection(item.fixturenames):
            item.add_marker("judged")
    if suite := config.option.suite:
        config.hook.pytest_deselected(items=[item for item in items if _suite_of(item) != suite])
        items[:] = [item for item in items if _suite_of(item) == suite]
    # The longest tests go first, so that no worker is left waiting for them at the end.
    items.sort(key=lambda item: item.get_closest_marker("timeout") is None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and _suite_of(item) == "quick":
        report.outcome = "failed"
        report.longrepr = f"a quick test must not skip: {report.longrepr}"
    return report
