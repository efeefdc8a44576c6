import os
from contextlib import ExitStack

import msgspec
import pytest

from builder.cache.store import Cache
from builder.errors import BuildFailure
from builder.index import transport
from builder.index.fetcher import Fetcher
from builder.index.finder import Finder
from builder.platforms import Platform
from builder.settings import Settings
from tests.support.index import LoopbackIndex
from tests.support.piwheels import use_as_defaults

PLATFORM = Platform(
    machine="armv7l",
    architecture="armhf",
    triplet="arm-linux-gnueabihf",
    python="3.11.2",
    glibc="2.36",
    cpu="cortex-a7",
)
OTHER_TARGETS = {
    "older": msgspec.structs.replace(PLATFORM, python="3.9.2"),
    "newer": msgspec.structs.replace(PLATFORM, python="3.13.5"),
}


class Events(list):
    """Pass it as `emit`."""

    __call__ = list.append

    def of(self, kind):
        return [event for event in self if isinstance(event, kind)]

    @property
    def kinds(self):
        return [type(event).__name__ for event in self]


@pytest.fixture(autouse=True)
def no_host_settings(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("PIP_", "SSL_CERT")) or name.upper().endswith(("_PROXY", "_CA_BUNDLE")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setattr(transport, "_FIRST_PAUSE", 0)


@pytest.fixture
def events():
    return Events()


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(LoopbackIndex(*args, **options))


@pytest.fixture
def index(serve):
    return serve()


@pytest.fixture
def piwheels(serve, index, monkeypatch):
    """Both default indexes, on loopback: `index` stands for PyPI."""
    stand_in = serve("html")
    use_as_defaults(monkeypatch, index, stand_in)
    return stand_in


@pytest.fixture
def cache(tmp_path):
    with Cache(tmp_path / "cache") as cache:
        yield cache


@pytest.fixture
def new_fetcher(cache):
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(Fetcher(Settings(**settings), cache))


@pytest.fixture
def new_finder(new_fetcher, index):
    def new(**settings):
        settings = {"index_url": index.url} | settings
        return Finder(new_fetcher(**settings), Settings(**settings), PLATFORM, OTHER_TARGETS)

    return new


@pytest.fixture
def fails():
    """Call a function that must raise a BuildFailure with this cause, and give the failure."""

    def call(cause, function, *args, **options):
        with pytest.raises(BuildFailure) as caught:
            function(*args, **options)
        assert caught.value.cause == cause, caught.value.message
        return caught.value

    return call
