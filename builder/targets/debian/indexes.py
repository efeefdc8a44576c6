"""The large indexes of a target's suite, each fetched only when a build has a question for it."""

import re
import threading
from collections.abc import Mapping, Sequence
from functools import cache, cached_property

from packaging.version import Version

from builder.cache.store import Cache
from builder.errors import BuildFailure, Cause
from builder.events import Emit, Progress, Warned, ignore
from builder.settings import Settings
from builder.targets.debian.apt import Apt
from builder.targets.debian.contents import Contents
from builder.targets.debian.locks import Locks
from builder.targets.debian.projects import DebianProject, find_project
from builder.targets.definition import Target, all_targets


class SuiteIndexes:
    def __init__(self, cache: Cache, settings: Settings, target: Target) -> None:
        self._cache = cache
        self._settings = settings
        self._target = target
        self._locks = Locks(cache, settings, target)
        self._lock = threading.Lock()

    def contents(self, emit: Emit = ignore) -> Contents:
        """Open the index that says which package has a file: the suite's, or else a near one's."""
        with self._lock:
            if "_contents" not in vars(self):
                emit(Progress(f"Reading the file lists of {self._target.name}"))
            contents, caveat = self._contents
        if caveat:
            emit(Warned("index", caveat))
        return contents

    def project(self, name: str) -> DebianProject | None:
        """Return what Debian says of a Python project."""
        relations = self._apt(self._locks).relations()
        return find_project(relations, name, self._target.platform.hardware)

    @cached_property
    def _contents(self) -> tuple[Contents, str]:
        triplet = self._target.platform.triplet
        try:
            return Contents(self._apt(self._locks).contents(), triplet), ""
        except BuildFailure as failure:
            if failure.cause is not Cause.INDEX_UNAVAILABLE or not (other := self._nearest()):
                raise
        index = self._apt(Locks(self._cache, self._settings, other)).contents()
        own, near = (each.sources[0].suite for each in (self._target, other))
        caveat = f"No verified Contents index of {own} can be had, so that of {near} is used."
        return Contents(index, triplet, cache(self._own_name)), caveat

    def _apt(self, locks: Locks) -> Apt:
        return locks.apt(self._locks.current(ignore).created)

    def _nearest(self) -> Target | None:
        """Find the target for this machine whose suite, from the same archive, is closest."""
        ours, source = self._target.platform, self._target.sources[0]
        others = [
            each
            for each in all_targets()
            if each.platform.architecture == ours.architecture
            and each.sources[0].url == source.url
            and each.sources[0].suite != source.suite
        ]
        glibc = Version(ours.glibc).minor
        return min(others, key=lambda t: abs(Version(t.platform.glibc).minor - glibc), default=None)

    def _own_name(self, package: str) -> str | None:
        return present_name(package, self._replaces)

    @cached_property
    def _replaces(self) -> dict[str, list[str]]:
        return self._apt(self._locks).replaces()


def present_name(package: str, replaces: Mapping[str, Sequence[str]]) -> str | None:
    """Name the package of a suite that has the files of another suite's `package`."""
    # The change to a 64-bit time_t renamed many libraries.
    names = (package, f"{package}t64", package.removesuffix("t64"))
    successors = (
        name
        for name, others in replaces.items()
        if package in others
        and not name.endswith(("-common", "-dev", "-doc"))
        and _unversioned(name) != _unversioned(package)  # That one has another soname.
    )
    return next(filter(replaces.__contains__, names), None) or next(successors, None)


def _unversioned(package: str) -> str:
    return re.sub(r"t64$|[^a-z]", "", package)
