"""What all builds for one target share within a run."""

import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from builder.boards import Board, boards_for
from builder.cache.store import Cache, digest
from builder.errors import UsageError
from builder.index.pip_config import with_pip_indexes
from builder.index.urls import is_local, path_of
from builder.pipeline.results import LocalFile, Results, SharedWheels
from builder.settings import Settings
from builder.targets.definition import Target, all_platforms, load_target
from builder.util.files import sha256_of

if TYPE_CHECKING:
    from builder.index.fetcher import Fetcher
    from builder.index.finder import Finder
    from builder.targets.kernels import Kernels
    from builder.targets.prepared import Preparer

_REMOTE = re.compile(r"([\w.-]+=)?https?://")


@dataclass(frozen=True)
class BuildContext:
    """Holds the cache, index client and roots that one target's builds share. Thread-safe.

    A copy with other `settings` shares them too, so it must name the same indexes and engine.
    """

    settings: Settings
    target: Target
    cache: Cache
    cancel: threading.Event | None
    shared: SharedWheels | None
    _clients: "_Clients"

    @property
    def results(self) -> Results:
        return Results(self.cache, self.settings, self.target, self.shared, self.local_files)

    def local_files(self, project: str) -> list[LocalFile]:
        """List what the indexes and --find-links places on this machine offer for a project."""
        settings = with_pip_indexes(self.settings)
        places = (settings.index_url, *settings.extra_index_url, *settings.find_links)
        if all(_REMOTE.match(each) for each in (*places, *settings.package_index) if each):
            return []
        files = []
        for link in self.finder.local_links(project):
            path = path_of(link.url) if is_local(link.url) else None
            content = sha256_of(path) if path and path.is_file() else digest(link.url, link.hashes)
            files.append(LocalFile(link.filename, content, link.yanked is not None))
        return files

    @property
    def fetcher(self) -> "Fetcher":
        with self._clients.lock:
            return self._clients.fetcher

    @property
    def finder(self) -> "Finder":
        with self._clients.lock:
            return self._clients.finder

    @property
    def preparer(self) -> "Preparer":
        with self._clients.lock:
            return self._clients.preparer

    @property
    def boards(self) -> list[Board]:
        """Those of --test-on."""
        return boards_for(self.settings.test_on, self.target.name, self.target.platform.machine)

    @property
    def kernels(self) -> "Kernels":
        from builder.targets.kernels import Kernels

        return Kernels(self.cache, self.preparer, self.settings)


@contextmanager
def open_context(
    settings: Settings,
    target: Target | None = None,
    *,
    cancel: threading.Event | None = None,
    shared: SharedWheels | None = None,
) -> Iterator[BuildContext]:
    """Open the cache for builds for `target`, or for the first one that `settings` names."""
    if not (target or settings.target):
        raise UsageError("No target is set.", hint="Name one with --target.")
    if settings.python and not target:
        from builder.targets.pythons.choice import with_python

        settings = with_python(settings)
    target = target or load_target(settings.target[0])
    with Cache(settings.cache_dir, cancel) as cache, ExitStack() as exits:
        clients = _Clients(settings, target, cache, exits)
        yield BuildContext(settings, target, cache, cancel, shared, clients)


class _Clients:
    """Imports and makes each client on first use, since a repeated request needs none."""

    def __init__(self, settings: Settings, target: Target, cache: Cache, exits: ExitStack) -> None:
        self.lock = threading.Lock()
        self._settings = settings
        self._target = target
        self._cache = cache
        self._exits = exits

    @cached_property
    def fetcher(self) -> "Fetcher":
        from builder.index.fetcher import Fetcher

        return self._exits.enter_context(Fetcher(self._settings, self._cache))

    @cached_property
    def finder(self) -> "Finder":
        from builder.index.finder import Finder

        return Finder(self.fetcher, self._settings, self._target.platform, all_platforms())

    @cached_property
    def preparer(self) -> "Preparer":
        from builder.targets.prepared import Preparer

        return Preparer(self._cache, self.fetcher, self._settings, self._target)
