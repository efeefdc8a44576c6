"""A pytest plugin for `--quick`. A test's tier follows from its fixtures, so none is marked."""

import pytest

SLOW_FIXTURES = {
    "warm_cache",  # A target's root. `cli` and every sandbox stand on it.
    "docker",
    "postgres",
    "s3",
    "browser",
}


def pytest_addoption(parser):
    parser.addoption(
        "--quick",
        action="store_true",
        help="leave out the tests that need a target's root, a container, a server or a browser",
    )


def pytest_collection_modifyitems(config, items):
    if config.option.quick:
        config.hook.pytest_deselected(items=list(filter(_is_slow, items)))
        items[:] = [item for item in items if not _is_slow(item)]


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef, request):
    """Catch a fixture that is asked for only while a test runs."""
    if request.config.option.quick and fixturedef.argname in SLOW_FIXTURES:
        pytest.skip(f"--quick leaves out {fixturedef.argname}")


def _is_slow(item):
    return not SLOW_FIXTURES.isdisjoint(item.fixturenames)
