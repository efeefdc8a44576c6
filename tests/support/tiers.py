"""A pytest plugin for `--quick`. A test's tier follows from its fixtures, so none is marked."""

SLOW_FIXTURES = {
    "warm_cache",  # A target's root. `cli` and every sandbox stand on it.
    "docker",
    "postgres",
    "s3",
    "browser",
}
SLOW_FARMS = {"postgres_farm", "shared_farm"}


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


def _is_slow(item):
    # A test that runs on several kinds of farm has their fixtures' names as parameters.
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    named = [each for each in parameters if isinstance(each, str) and each in SLOW_FARMS]
    return bool(named) or not SLOW_FIXTURES.isdisjoint(item.fixturenames)
