"""Finished builds in the cache.

A result is reused only if building now would give the same, apart from newer files on a remote
index. Its key covers the request. What a build finds out on its way is checked at each reuse: the
files that this machine offers for it, and the build requirements that were built for it.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import msgspec
from packaging.requirements import Requirement
from packaging.utils import canonicalize_version
from packaging.version import Version

from builder.cache.store import Cache, digest
from builder.index.pins import pinned_version
from builder.index.pip_config import with_pip_indexes
from builder.recipes.files import recipe_for, recipe_from_flags
from builder.records.digest import platform_inputs
from builder.records.model import BuildRequirement, Record, Source, Verdict
from builder.records.recipe import Recipe
from builder.records.revision import REVISION
from builder.records.storage import input_hashes
from builder.resolve.requirements_file import read_constraints
from builder.settings import Settings
from builder.settings.declaration import Group
from builder.sources.sdist import Sdist, Spec, expected_identity
from builder.targets.debian.locks import TargetLock, stored_lock
from builder.targets.definition import Target

# Raise this when earlier results must not be reused.
_FORMAT = 4


class SharedWheels(Protocol):
    """A place beyond this machine's cache for build requirements that had to be built."""

    def get(self, key: str, folder: Path) -> tuple[Record, Path] | None: ...

    def put(self, key: str, record: Record, wheel: Path) -> None: ...


class LocalFile(NamedTuple):
    """A file that an index or a --find-links place on this machine offers."""

    filename: str
    sha256: str
    yanked: bool


class _Stored(msgspec.Struct, frozen=True):
    record: Record
    local_files: str


@dataclass(frozen=True)
class Results:
    """Stores and finds the results of one target's builds."""

    cache: Cache
    settings: Settings
    target: Target
    shared: SharedWheels | None
    local_files: Callable[[str], Sequence[LocalFile]]

    @property
    def target_lock(self) -> TargetLock | None:
        return stored_lock(self.cache, self.target)

    def is_of_current_lock(self, record: Record, at_its_start: TargetLock | None) -> bool:
        """Say whether no `targets update` has come between a build's start and now."""
        now = self.target_lock
        if at_its_start and now:
            return at_its_start.created == now.created
        return not now or {p.sha256 for p in now.packages} <= {
            p.sha256 for p in record.debian_packages
        }

    def spec_key(self, spec: Spec) -> str:
        """Return the key of a request. Farms store it, so what it hashes must not change."""
        settings, (name, version) = self.settings, expected_identity(spec)
        recipe = recipe_for(settings, name, version, self.target.name) | recipe_from_flags(settings)
        constraints = read_constraints(settings.constraint)
        return self._key((name, version, getattr(spec, "specifier", ""), constraints), recipe)

    def sdist_key(self, sdist: Sdist, recipe: Recipe) -> str:
        return self._source_key(sdist.source, sdist.name, sdist.version, sdist.promised, recipe)

    def offered(self, projects: Iterable[str]) -> str:
        """Hash where `projects` are looked for, and the files that this machine has of them."""
        files = [self.local_files(project) for project in sorted(projects)]
        return digest(files, self._settings_with_pips.inputs(Group.FILES))

    def for_pin(self, spec: Requirement) -> Record | None:
        """Return the result of the sdist that an exact pin led to last time."""
        if pinned_version(spec.specifier) is None:
            return None
        key = self.cache.load("pins", self._pin_key(spec), str)
        return self.get(key) if key else None

    def put_pin(self, spec: Requirement, sdist: Sdist, key: str) -> None:
        # A file on this machine may change under its name, so it is always looked at again.
        if pinned_version(spec.specifier) and sdist.source.url:
            self.cache.save("pins", self._pin_key(spec), key)

    def get(self, key: str, *, share: bool = False) -> Record | None:
        """Return a result that still holds; with `share`, another machine's too."""
        if (record := self._current(key, share=share)) or not (share and self.shared):
            return record
        with self.cache.scratch("shared") as folder:
            if (found := self.shared.get(key, folder)) and found[0].revision == REVISION:
                self.cache.add_file(found[1])
                self.put(key, found[0])
        return self._current(key, share=share)

    def put(self, key: str, record: Record, *, share: bool = False) -> None:
        if not record.wheel:
            return
        stored = _Stored(record, self._offered_for(record)) if _is_settled(record) else None
        self.cache.save("results", self._local(key), stored)
        if stored and share and self.shared:
            self.shared.put(key, record, self.cache.path_of(record.wheel.sha256))

    def _current(self, key: str, *, share: bool) -> Record | None:
        if not (stored := self.cache.load("results", self._local(key), _Stored)):
            return None
        record = stored.record
        holds = (
            record.wheel
            and (record.reproducibility or not self.settings.verify)
            and stored.local_files == self._offered_for(record)
            and all(self._still_built(pin, share=share) for pin in record.build_requirements)
            and self.cache.file(record.wheel.sha256)
        )
        if holds:
            self.cache.keep(input_hashes(record))
        return record if holds else None

    def _still_built(self, pin: BuildRequirement, *, share: bool) -> bool:
        """Say whether a build requirement that we built would be the same wheel now."""
        if not (pin.record and pin.record.source):
            return True
        for version in (Version(pin.version), None):  # A direct URL may not give the version.
            recipe = recipe_for(self.settings, pin.name, version, self.target.name)
            key = self._source_key(pin.record.source, pin.name, version, True, recipe)
            if (now := self.get(key, share=share)) and now.wheel:
                return now.wheel.sha256 == pin.sha256
        return False

    def _offered_for(self, record: Record) -> str:
        return self.offered(pin.name for pin in record.build_requirements)

    def _source_key(
        self, source: Source, name: str, version: Version | None, promised: bool, recipe: Recipe
    ) -> str:
        subject = (source.sha256, name, version and canonicalize_version(version), promised)
        return self._key(subject, recipe)

    def _pin_key(self, spec: Requirement) -> str:
        offered = self.local_files(expected_identity(spec)[0])
        sdists = [file for file in offered if not file.filename.endswith(".whl")]
        return self._local(digest(self.spec_key(spec), sdists))

    def _key(self, subject: object, recipe: Recipe) -> str:
        """Hash a request in the same way on every machine."""
        lock, platform = self.target_lock, platform_inputs(self.target.platform)
        packages = [package.sha256 for package in lock.packages] if lock else None
        options = self._settings_with_pips.inputs()
        return digest(subject, self.target.name, platform, packages, recipe, options)

    @property
    def _settings_with_pips(self) -> Settings:
        return with_pip_indexes(self.settings)

    def _local(self, key: str) -> str:
        lock, settings = self.target_lock, self.settings
        # `engine` and `emulate_all` do not change the wheel. They are in the key so that the
        # record shows the mode that was asked for.
        modes = settings.emulate_all, settings.engine
        # An update may change only packages that builds add, so the lock's date counts too.
        return digest(_FORMAT, REVISION, key, lock and lock.created, *modes)


def _is_settled(record: Record) -> bool:
    """Say whether a build used only what is pinned, or can be checked when it is reused."""
    requirements = (*record.recipe.build_requires, *record.recipe.build_constraints)
    return (
        record.host.pinned
        and not record.allow_network
        and "ccache" not in record.host_speed_tools
        and not any("file:" in text for text in requirements)
        and all(warning.verdict is not Verdict.UNCHECKED for warning in record.warnings)
    )
