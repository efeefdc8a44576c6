"""Finished builds in the cache, by everything in a request that could change their bytes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from packaging.requirements import Requirement

from builder.cache.store import Cache, digest
from builder.events import Emit, Succeeded, Warned, WheelReused
from builder.index.pins import pinned_version
from builder.recipes.files import recipe_for, recipe_from_flags
from builder.records.digest import platform_inputs
from builder.records.model import Record
from builder.records.recipe import Recipe
from builder.resolve.requirements_file import read_constraints
from builder.settings import Settings
from builder.sources.sdist import Sdist, Spec, expected_identity
from builder.targets.definition import Target
from builder.targets.locks import stored_lock

# Raise this when earlier results must not be reused.
_FORMAT = 2
_BEARING_ON_THE_RESULT = (
    *("index_url", "extra_index_url", "no_extra_index", "no_index", "find_links"),
    *("package_index", "only_binary", "pre", "as_of"),
    *("no_repair", "strict", "allow_network"),
)


class SharedWheels(Protocol):
    """A place beyond this machine's cache for build requirements that had to be built."""

    def get(self, key: str, folder: Path) -> tuple[Record, Path] | None: ...

    def put(self, key: str, record: Record, wheel: Path) -> None: ...


@dataclass(frozen=True)
class Results:
    """Stores and finds the results of one target's builds."""

    cache: Cache
    settings: Settings
    target: Target
    shared: SharedWheels | None = None

    def spec_key(self, spec: Spec) -> str:
        """Return the key of a request. Farms store it, so what it hashes must not change."""
        settings, (name, version) = self.settings, expected_identity(spec)
        recipe = recipe_for(settings, name, version, self.target.name) | recipe_from_flags(settings)
        constraints = read_constraints(settings.constraint)
        return self._key((name, version, getattr(spec, "specifier", ""), constraints), recipe)

    def sdist_key(self, sdist: Sdist, recipe: Recipe) -> str:
        return self._key((sdist.source.sha256, sdist.name, sdist.version, sdist.promised), recipe)

    def for_pin(self, spec: Requirement) -> Record | None:
        """Return the result of the sdist that an exact pin led to last time."""
        if pinned_version(spec.specifier) is None:
            return None
        key = self.cache.load("pins", self._local(self.spec_key(spec)), str)
        return self.get(key) if key else None

    def put_pin(self, spec: Requirement, sdist: Sdist, key: str) -> None:
        # A file on this machine may change under its name, so it is always looked at again.
        if pinned_version(spec.specifier) and sdist.source.url:
            self.cache.save("pins", self._local(self.spec_key(spec)), key)

    def get(self, key: str, *, share: bool = False) -> Record | None:
        """Return a result whose wheel is in the cache; with `share`, another machine's too."""
        record = self.cache.load("results", self._local(key), Record)
        if record and record.wheel and self.cache.file(record.wheel.sha256):
            return record
        if not (share and self.shared):
            return None
        with self.cache.scratch("shared") as folder:
            if found := self.shared.get(key, folder):
                self.cache.add_file(found[1])
                self.put(key, found[0])
        return self.get(key)

    def put(self, key: str, record: Record, *, share: bool = False) -> None:
        if not record.wheel:
            return
        # What came from the network, or from a root that no lock describes, may differ next time.
        settled = record.host.pinned and not record.allow_network
        if settled and all(warning.kind != "unchecked" for warning in record.warnings):
            self.cache.save("results", self._local(key), record)
        if share and self.shared:
            self.shared.put(key, record, self.cache.path_of(record.wheel.sha256))

    def _key(self, subject: object, recipe: Recipe) -> str:
        """Hash a request in the same way on every machine."""
        lock, platform = stored_lock(self.cache, self.target), platform_inputs(self.target.platform)
        packages = [package.sha256 for package in lock.packages] if lock else None
        options = [getattr(self.settings, name) for name in _BEARING_ON_THE_RESULT]
        return digest(subject, self.target.name, platform, packages, recipe, options)

    def _local(self, key: str) -> str:
        # An update may change only packages that builds add. The other two are no inputs, but
        # someone who names them wants the record of a build that used them.
        lock, settings = stored_lock(self.cache, self.target), self.settings
        return digest(_FORMAT, key, lock and lock.created, settings.emulate_all, settings.engine)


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
