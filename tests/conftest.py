import os
import shutil
import signal
from pathlib import Path

import platformdirs
import pytest

from builder.events import ignore
from builder.pipeline.context import open_context
from builder.settings import DEFAULT_TARGET, Settings
from builder.targets.definition import load_target
from tests.support.cli import Cli
from tests.support.index import LoopbackIndex
from tests.support.projects import tiny_sdist
from tests.support.real import real_file

pytest_plugins = ["tests.support.tiers"]

# Debian's packages take a minute to fetch and unpack, so they are kept between test runs.
KEPT_CACHE = Path(os.environ.get("TEST_CACHE") or platformdirs.user_cache_path("builder-tests"))
KEPT_NOTES = ("targets", "locks")
PERSONAL = ("BUILDER_", "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_NO_INDEX")


# A shell's background job inherits an ignored SIGINT, and would pass that on to `builder`.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--all-targets", action="store_true", help="build for every shipped target")
    parser.addoption("--emulated-pip", action="store_true", help="run a page's commands verbatim")


@pytest.fixture(scope="session", autouse=True)
def _no_personal_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(PERSONAL)]:
            patch.delenv(name)
        patch.setenv("BUILDER_CONFIG_DIR", str(tmp_path_factory.mktemp("config")))
        yield


@pytest.fixture(scope="session")
def warm_cache(tmp_path_factory):
    """A cache with the default target prepared, and with no result of an earlier test run."""
    folder = tmp_path_factory.mktemp("cache")
    for name in ("files", "trees", "locks", "runs", *(f"notes/{kind}" for kind in KEPT_NOTES)):
        (KEPT_CACHE / name).mkdir(parents=True, exist_ok=True)
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).symlink_to(KEPT_CACHE / name)
    settings = Settings(cache_dir=folder)
    with (
        open_context(settings, load_target(DEFAULT_TARGET)) as ctx,
    ):
        ctx.preparer.build_root([], ignore)
    return folder


@pytest.fixture
def own_cache(tmp_path, warm_cache):
    """A cache that shares downloads and trees, and whose notes a test may change."""
    (folder := tmp_path / "cache").mkdir()
    for name in ("files", "trees", "locks", "runs"):
        (folder / name).symlink_to((warm_cache / name).resolve())
    for kind in KEPT_NOTES:
        shutil.copytree(warm_cache / "notes" / kind, folder / "notes" / kind)
    return folder


@pytest.fixture
def index():
    with LoopbackIndex() as index:
        yield index


@pytest.fixture
def cli(tmp_path, warm_cache, index):
    """`builder`, in a folder of its own, with `index` as its only index."""
    return Cli(tmp_path, warm_cache, index)


@pytest.fixture
def publish(tmp_path, index):
    """Makes a `tiny_sdist`, or another kind of sdist, and lists it on `index`."""

    def publish(name, version="1.0", *, make=tiny_sdist, uploaded=None, **options):
        path = make(tmp_path / "published", name, version, **options)
        index.add(path, uploaded=uploaded)
        return path

    return publish


@pytest.fixture
def mirror(tmp_path, warm_cache, index):
    """Lists real wheels on `index`."""
    return lambda *specs: [index.add(real_file(warm_cache, spec, tmp_path)) for spec in specs]
