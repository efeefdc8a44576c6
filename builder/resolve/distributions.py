"""What a resolution learns about each candidate, by the cheapest means that will do."""

import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from builder.errors import BuildFailure, Cause
from builder.events import Emit, Warned
from builder.index.background import Job
from builder.index.candidate import Candidate
from builder.index.checks import python_fits
from builder.index.fetcher import check_allowed
from builder.index.finder import Finder
from builder.index.metadata import (
    BadMetadata,
    Metadata,
    metadata_beside,
    metadata_of_sdist,
    metadata_of_wheel,
)
from builder.index.repositories import is_private
from builder.resolve.failures import concerning
from builder.resolve.resolved import Resolved
from builder.util.text import printable

_DOWNLOADS_AT_ONCE = 8
_MOST_OUTAGES = 2
"""Files of the optional index that may be out of reach before its others are not tried."""
_INDEX_IS_DOWN = "its index does not serve its files"
MOST_TRIAL_BUILDS = 3
"""Sdists of one project that are built only to learn their requirements."""


@dataclass(frozen=True)
class _Reading:
    metadata: Metadata | None = None
    wheel: Path | None = None
    """Or the sdist itself, where its metadata is presumed."""
    problem: str | None = None
    """Why the candidate cannot be used."""


class Revised(Exception):
    """A candidate is not what the resolver took it for, so resolving must start again."""


class Distributions:
    """Only `begin` may be called from several threads."""

    def __init__(
        self,
        finder: Finder,
        build: Callable[[Candidate], Path],
        installed: Iterable[Resolved],
        present: Mapping[Candidate, Metadata],
        hashes: Mapping[str, Collection[str]],
        reject: Callable[[Candidate, Path], str | None] | None,
        presume: Callable[[Candidate, Path], Metadata] | None,
        emit: Emit,
    ) -> None:
        self._finder = finder
        self._build = build
        self._hashes = hashes
        self._reject = reject
        self._presume = presume
        self._emit = emit
        self._lock = threading.Lock()
        self._slots = threading.Semaphore(_DOWNLOADS_AT_ONCE)
        self._jobs: dict[Candidate, Job[_Reading]] = {}
        self._readings = {each: _Reading(metadata) for each, metadata in present.items()}
        self._installed = {each.candidate: each.path for each in installed}
        self._accepted = set(self._installed)
        self._trial_builds: Counter[str] = Counter()
        self._outages = 0

    def begin(self, candidate: Candidate) -> Job[_Reading]:
        """Start on a candidate's metadata in the background."""
        with self._lock:
            if candidate not in self._jobs:
                self._jobs[candidate] = Job(
                    partial(self._read_without_build, candidate), self._slots
                )
            return self._jobs[candidate]

    def is_new(self, candidate: Candidate) -> bool:
        return candidate not in self._readings and candidate not in self._installed

    def is_usable(self, candidate: Candidate) -> bool:
        """As far as can be told without a build."""
        if candidate not in self._readings:
            self._learn(candidate, self.begin(candidate).result(self._emit))
        if self.needs_build(candidate) and self._trial_builds[candidate.name] >= MOST_TRIAL_BUILDS:
            problem = f"only a build tells what it requires, and {MOST_TRIAL_BUILDS} were tried"
            self._readings[candidate] = _Reading(problem=problem)
        return not self._readings[candidate].problem

    def needs_build(self, candidate: Candidate) -> bool:
        """Whether only a build can tell the requirements of a candidate that was read."""
        reading = self._readings.get(candidate)
        if not reading or reading.problem:
            return False
        return not reading.metadata or reading.metadata.requirements is None

    def problems(self, project: str) -> dict[Candidate, str]:
        return {
            candidate: reading.problem
            for candidate, reading in self._readings.items()
            if candidate.name == project and reading.problem
        }

    def metadata(self, candidate: Candidate) -> Metadata:
        """That of a usable candidate, which is built if need be. May raise Revised."""
        if self.needs_build(candidate):
            self._trial_builds[candidate.name] += 1
            self._learn(candidate, self._read_wheel(candidate, self._build(candidate)))
        if metadata := self._readings[candidate].metadata:
            return metadata
        raise Revised

    def with_version(self, candidate: Candidate) -> Candidate:
        """Build an archive that states no version, to learn it."""
        reading = self._read_wheel(candidate, self._build(candidate))
        if reading.metadata:
            candidate = replace(candidate, version=reading.metadata.version, version_known=True)
        self._learn(candidate, reading)
        return candidate

    def wheels(self, chosen: Sequence[Candidate]) -> list[Resolved]:
        """Download and build what is still missing. Raises Revised if that brings a surprise."""
        downloads = {
            candidate: Job(partial(self._download_wheel, candidate), self._slots)
            for candidate in chosen
            if candidate.is_wheel and not self._readings[candidate].wheel
        }
        paths = {}
        # Builds come last: any surprise before them may make them needless.
        for candidate in sorted(chosen, key=lambda candidate: not candidate.is_wheel):
            reading = assumed = self._readings[candidate]
            with concerning(candidate.name):
                if candidate in downloads:
                    reading = downloads[candidate].result(self._emit)
                elif not reading.wheel:
                    reading = self._read_wheel(candidate, self._build(candidate))
                reading = self._unless_rejected(candidate, reading)
            if reading is not assumed:
                self._learn(candidate, reading)
            if not reading.wheel or _requirements(reading) != _requirements(assumed):
                for other, job in downloads.items():
                    if other not in paths and other != candidate:
                        with concerning(other.name):
                            self._learn(other, job.result(self._emit))
                raise Revised
            paths[candidate] = reading.wheel
        return [Resolved(candidate, paths[candidate]) for candidate in chosen]

    def _unless_rejected(self, candidate: Candidate, reading: _Reading) -> _Reading:
        if (
            self._reject
            and candidate.is_wheel
            and reading.wheel
            and candidate not in self._accepted
        ):
            if reason := self._reject(candidate, reading.wheel):
                return _Reading(problem=reason)
            self._accepted.add(candidate)
        return reading

    def _learn(self, candidate: Candidate, reading: _Reading) -> None:
        self._readings[candidate] = reading
        if reading.problem and reading.problem is not _INDEX_IS_DOWN:
            message = f"Passing over {candidate.filename}: {reading.problem.rstrip('.')}."
            self._emit(Warned("passed-over", printable(message)))

    def _read_without_build(self, candidate: Candidate, emit: Emit) -> _Reading:
        if candidate in self._installed:
            return self._read_wheel(candidate, self._installed[candidate])
        if not candidate.is_wheel:
            sdist = self._download(candidate, emit)
            if self._presume:
                return self._checked(candidate, self._presume(candidate, sdist), sdist)
            metadata = metadata_of_sdist(sdist, self._finder.settings.max_members)
            # Only the build may condemn an sdist for its name, version or requirements.
            is_its_own = metadata and metadata.version == candidate.version
            return (
                self._checked(candidate, metadata, None) if metadata and is_its_own else _Reading()
            )
        return self._read_sidecar(candidate, emit) or self._download_wheel(candidate, emit)

    def _read_sidecar(self, candidate: Candidate, emit: Emit) -> _Reading | None:
        """From the `.metadata` file. Whatever is wrong with that, the wheel is still there."""
        fetcher, hashes = self._finder.fetcher, candidate.metadata_hashes
        if hashes is None or fetcher.cache.file(candidate.hashes.get("sha256", "")):
            return None
        try:
            metadata = metadata_beside(candidate.url, hashes, fetcher, emit)
            return self._checked(candidate, metadata, None)
        except (BuildFailure, BadMetadata):
            return None

    def _download_wheel(self, candidate: Candidate, emit: Emit) -> _Reading:
        if candidate.optional and self._outages >= _MOST_OUTAGES:
            return _Reading(problem=_INDEX_IS_DOWN)
        try:
            return self._read_wheel(candidate, self._download(candidate, emit))
        except BuildFailure as failure:
            if not candidate.optional or failure.cause is Cause.HOST:
                raise
            self._outages += failure.cause.transient and not self._finder.settings.offline
            return _Reading(problem=failure.message)

    def _download(self, candidate: Candidate, emit: Emit) -> Path:
        path = self._finder.fetcher.download(candidate.url, hashes=candidate.hashes, emit=emit)
        check_allowed(
            path, candidate.filename, candidate.name, self._hashes.get(candidate.name, ())
        )
        self._finder.lock.check_size(candidate.name, candidate.filename, path)
        return path

    def _read_wheel(self, candidate: Candidate, wheel: Path) -> _Reading:
        try:
            metadata = metadata_of_wheel(wheel, candidate.name, self._finder.settings.max_members)
            return self._checked(candidate, metadata, wheel)
        except BadMetadata as error:
            return _Reading(problem=str(error))

    def _checked(self, candidate: Candidate, metadata: Metadata, wheel: Path | None) -> _Reading:
        python = self._finder.platform.python
        is_other_version = candidate.version_known and metadata.version != candidate.version
        if (metadata.name != candidate.name or is_other_version) and (wheel or candidate.is_wheel):
            return _Reading(problem=f"its metadata says {metadata.name[:100]} {metadata.version}")
        if not python_fits(metadata.requires_python, python):
            wanted = (metadata.requires_python or "")[:100]
            return _Reading(problem=f"it requires Python {wanted}, and the target has {python}")
        urls = (requirement.url or "" for requirement in metadata.requirements or ())
        if not is_private(candidate.url) and any(map(is_private, urls)):
            return _Reading(
                problem="it comes from a server and requires a local file or an SSH key"
            )
        return _Reading(metadata, wheel)


def _requirements(reading: _Reading) -> frozenset[object]:
    return frozenset((reading.metadata and reading.metadata.requirements) or ())
