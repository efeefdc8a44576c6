"""What an sdist requires, as well as that can be told without waiting for its build."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path

from builder.cache.store import digest
from builder.errors import BuildFailure
from builder.index.candidate import Candidate
from builder.index.checks import python_fits
from builder.index.finder import Finder
from builder.index.links import Link
from builder.index.metadata import (
    BadMetadata,
    Metadata,
    metadata_beside,
    metadata_of_sdist,
    metadata_of_wheel,
)
from builder.records.model import Record
from builder.resolve.distributions import MOST_TRIAL_BUILDS

_LARGEST_WORTH_FETCHING = 5 * 10**6

Known = Callable[[Candidate], Metadata | None]
"""Gives the metadata of a wheel that was built from an sdist elsewhere. Called on any thread."""


class Evidence(Enum):
    """Where the requirements of a distribution are known from."""

    WHEEL = auto()
    DECLARED = auto()
    """Its PKG-INFO where that is binding, or a folder's pyproject.toml."""
    ANOTHER_WHEEL = auto()
    """The release's wheel for another platform."""
    NONE = auto()


class MetadataPredictor:
    """Safe to share among threads."""

    def __init__(self, finder: Finder, known: Known | None = None) -> None:
        self._finder = finder
        self._cache = finder.fetcher.cache
        self._max_members = finder.settings.max_members
        self._known = known
        self._predictions: dict[str, tuple[Metadata, Evidence]] = {}
        self._built: dict[str, list[Metadata]] = {}

    def presume(self, candidate: Candidate, sdist: Path) -> Metadata:
        return self.predict(candidate, sdist)[0]

    def predict(self, candidate: Candidate, sdist: Path) -> tuple[Metadata, Evidence]:
        """Go by the best evidence there is. A build will confirm it."""
        if sdist.name not in self._predictions:
            self._predictions.setdefault(sdist.name, self._best_evidence(candidate, sdist))
        return self._predictions[sdist.name]

    def confirm(self, record: Record) -> bool:
        """Learn from the wheel that was built. Return False if it is not as was presumed."""
        if not (record.source and record.wheel):
            return True
        sdist = record.source.sha256
        self._cache.save("built-from", self._key(sdist), record.wheel.sha256)
        presumed = self._predictions.get(sdist)
        if actual := self._built_before(record.package, sdist):
            self._predictions[sdist] = actual, Evidence.WHEEL
            self._built.setdefault(record.package, []).append(actual)
        return bool(actual and presumed and self._bearing(actual) == self._bearing(presumed[0]))

    def _best_evidence(self, candidate: Candidate, sdist: Path) -> tuple[Metadata, Evidence]:
        elsewhere = self._known(candidate) if self._known else None
        if found := elsewhere or self._built_before(candidate.name, sdist.name):
            return found, Evidence.WHEEL
        if found := _declared(candidate, metadata_of_sdist(sdist, self._max_members)):
            return found, Evidence.DECLARED
        if found := self._of_another_wheel(candidate):
            return found, Evidence.ANOTHER_WHEEL
        return self._guess(candidate), Evidence.NONE

    def _bearing(self, metadata: Metadata) -> object:
        """Return all that a resolution takes from it."""
        fits = python_fits(metadata.requires_python, self._finder.platform.python)
        return set(metadata.requirements or ()), metadata.extras, fits

    def _guess(self, candidate: Candidate) -> Metadata:
        """Guess nothing at first, and later the last one's, or a conflict would build them all."""
        built = self._built.get(candidate.name, [])
        if len(built) >= MOST_TRIAL_BUILDS:
            return replace(built[-1], version=candidate.version)
        return Metadata(candidate.name, candidate.version, None, (), frozenset())

    def _key(self, sdist: str) -> str:
        return digest(sdist, self._finder.platform)

    def _built_before(self, project: str, sdist: str) -> Metadata | None:
        if wheel := self._cache.file(self._cache.load("built-from", self._key(sdist), str) or ""):
            with suppress(BadMetadata):
                return metadata_of_wheel(wheel, project, self._max_members)
        return None

    def _of_another_wheel(self, candidate: Candidate) -> Metadata | None:
        """Read a wheel of the release. They nearly always agree, whatever their platforms."""
        with suppress(BuildFailure, BadMetadata):
            wheels = [
                link
                for link in self._finder.links(candidate.name, remember=True)
                if link.is_wheel and link.version(candidate.name) == candidate.version
            ]
            found = self._read(min(wheels, key=_cost), candidate.name) if wheels else None
            if found and (found.name, found.version) == (candidate.name, candidate.version):
                # That wheel may need a newer Python than the source does.
                return replace(found, requires_python=None)
        return None

    def _read(self, link: Link, project: str) -> Metadata | None:
        fetcher = self._finder.fetcher
        if link.metadata_hashes is not None:
            with suppress(BuildFailure):
                return metadata_beside(link.url, link.metadata_hashes, fetcher)
        if (link.size or 0) > _LARGEST_WORTH_FETCHING:
            return None
        wheel = fetcher.download(link.url, hashes=link.hashes, limit=_LARGEST_WORTH_FETCHING)
        return metadata_of_wheel(wheel, project, self._max_members)


def _declared(candidate: Candidate, metadata: Metadata | None) -> Metadata | None:
    if metadata and (metadata.name, metadata.version) == (candidate.name, candidate.version):
        return metadata if metadata.requirements is not None else None
    return None


def _cost(link: Link) -> tuple[bool, bool, int]:
    is_for_linux = "linux" in link.filename or link.filename.endswith("-any.whl")
    return not is_for_linux, link.metadata_hashes is None, link.size or 0
