"""Finished builds in the cache, by everything in a request that could change their bytes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from builder.cache.store import Cache, digest
from builder.events import Emit, Succeeded, Warned, WheelReused
from builder.records.digest import platform_inputs
from builder.records.model import Record
from builder.records.recipe import Recipe
from builder.settings import Settings
from builder.targets.definition import Target
from builder.targets.locks import stored_lock

_BEARING_ON_THE_RESULT = (
    *("index_url", "extra_index_url", "no_extra_index", "no_index", "find_links"),
    *("package_index", "only_binary", "pre", "as_of"),
    *("no_repair", "strict", "allow_network"),
)


@dataclass(frozen=True)
class Outcome:
    record: Record
    wheel: Path | None
    """In the cache."""


class SharedWheels(Protocol):
    """A place beyond this machine's cache for build requirements that had to be built."""

    def get(self, key: str, folder: Path) -> tuple[Record, Path] | None: ...

    def put(self, key: str, record: Record, wheel: Path) -> None: ...


def request_key(
    cache: Cache, settings: Settings, target: Target, subject: object, recipe: Recipe
) -> str:
    """`subject` is an exact pin, or an sdist's hash. The key is the same on every machine."""
    lock = stored_lock(cache, target)
    packages = [package.sha256 for package in lock.packages] if lock else None
    options = [getattr(settings, name) for name in _BEARING_ON_THE_RESULT]
    return digest(subject, target.name, platform_inputs(target.platform), packages, recipe, options)


class Results:
    def __init__(self, cache: Cache, settings: Settings, target: Target) -> None:
        self._cache = cache
        self._settings = settings
        self._target = target

    def _local(self, key: str) -> str:
        # An update may change only packages that builds add. The other two are no inputs, but
        # someone who names them wants the record of a build that used them.
        lock = stored_lock(self._cache, self._target)
        return digest(key, lock and lock.created, self._settings.emulate_all, self._settings.engine)

    def get(self, key: str) -> Outcome | None:
        record = self._cache.load("results", self._local(key), Record)
        wheel = record and record.wheel and self._cache.file(record.wheel.sha256)
        return Outcome(record, wheel) if record and wheel else None

    def adopt(self, key: str, shared: SharedWheels) -> Outcome | None:
        """Take over another machine's result."""
        with self._cache.scratch("shared") as folder:
            if found := shared.get(key, folder):
                self._cache.add_file(found[1])
                self.put(key, found[0])
        return self.get(key)

    def put(self, key: str, record: Record) -> None:
        # What came from the network, or from a root that no lock describes, may differ next time.
        settled = record.host.pinned and not record.allow_network
        if record.wheel and settled and all(w.kind != "unchecked" for w in record.warnings):
            self._cache.save("results", self._local(key), record)


def announce_reuse(record: Record, emit: Emit) -> None:
    wheel = record.wheel
    assert wheel
    pins = tuple((pin.name, pin.version) for pin in record.build_requirements)
    built_at = record.started.isoformat()
    emit(WheelReused(record.package, wheel.filename, wheel.size, wheel.sha256, built_at, pins))
    for warning in record.warnings:
        if warning.kind != "index":
            emit(Warned(warning.kind, warning.message))
    emit(Succeeded(record.package))
