"""What a tree has to build, and what becomes of it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

from packaging.requirements import Requirement

from builder.errors import BuildFailure
from builder.events import Emit
from builder.index.candidate import Candidate
from builder.index.links import Link
from builder.index.urls import url_of
from builder.pipeline.context import BuildContext
from builder.pipeline.outputs import Result
from builder.records.model import Record, Wheel
from builder.records.recipe import Recipe
from builder.resolve.entries import Entry
from builder.settings import Settings
from builder.sources.sdist import Spec, expected_identity
from builder.tree.request import Request, label_of


@dataclass(frozen=True, eq=False)
class Buildable:
    """An sdist, a folder or a repository of which a wheel is wanted."""

    subject: Spec | Candidate
    label: str
    hashes: Collection[str] = ()
    locked_files: Sequence[Link] = ()
    """Where a lock file says that the project's files are."""
    project: str | None = None
    """What a folder or a file must build, where the user's files say so."""
    extras: Collection[str] = ()
    top_level: bool = True
    """False for a dependency, which --rebuild and -C do not reach."""
    size: int = 0
    """Of the sdist. Large ones start first, so that the run does not end on one of them alone."""
    extra: Recipe | None = None
    """What to add to its recipe."""
    make: Callable[[BuildContext, Emit, Path], Result | None] | None = None
    """Builds it into a folder from a lock's pins, or finds that there is no need to."""

    @classmethod
    def of(cls, entry: Entry, request: Request) -> Self:
        hashes = request.hashes_of(entry)
        return cls(entry.spec, label_of(entry), hashes, entry.files, entry.name, entry.extras)

    def own_settings(self, settings: Settings) -> Settings:
        return settings if self.top_level else settings.replace(rebuild=False, config_settings=())

    def locate(self, ctx: BuildContext, emit: Emit) -> Spec | Candidate:
        """Return what to build: the sdist that a lock file names, or else the subject itself."""
        if self.project and isinstance(self.subject, Path):
            return Requirement(f"{self.project} @ {url_of(self.subject)}")
        if not (self.locked_files and isinstance(self.subject, Requirement)):
            return self.subject
        from builder.index.locked import LockedFiles  # Slow, and a repeated request needs none.

        # Not the context's own finder, which build requirements come from: they are not locked.
        lock = LockedFiles({expected_identity(self.subject)[0]: self.locked_files})
        sdist = ctx.finder.with_lock(lock).sdist(self.subject, hashes=self.hashes, emit=emit)
        archive = ctx.fetcher.download(sdist.url, hashes=sdist.hashes, emit=emit)
        lock.check_size(sdist.name, sdist.filename, archive)
        return sdist


@dataclass(frozen=True)
class Outcome:
    """What became of a buildable. With no record and no failure, it is still to be built."""

    name: str
    version: str | None
    record: Record | None = None
    failure: BuildFailure | None = None
    declared: Sequence[Requirement] | None = None
    """What a folder that was not built says that it requires."""

    @classmethod
    def of(cls, record: Record) -> Self:
        if not (failed := record.failure):
            return cls(record.package, record.version, record)
        failure = BuildFailure(
            failed.cause,
            failed.message,
            hint=failed.hint,
            lines=failed.lines,
            permanent=failed.permanent,
        )
        return cls(record.package, record.version, record, failure)

    @classmethod
    def unbuilt(cls, buildable: Buildable, failure: BuildFailure | None = None) -> Self:
        name, version = expected_identity(buildable.subject)
        return cls(name, str(version) if version else None, failure=failure)

    @property
    def wheel(self) -> Wheel | None:
        """The wheel, which is in the cache."""
        return self.record.wheel if self.record else None


class Schedule(Protocol):
    """Whatever the resolver hands its buildables to."""

    def add(self, buildables: Collection[Buildable]) -> None: ...

    def withdraw(self, buildable: Buildable) -> None:
        """Drop one that is no longer needed."""

    def advance(self) -> dict[Buildable, Outcome]:
        """Wait until some have an outcome. Return nothing once all have."""


class Lookup:
    """A schedule that builds nothing, and only asks `look` about each buildable."""

    def __init__(self, look: Callable[[Buildable], Outcome] = Outcome.unbuilt) -> None:
        self._look = look
        self._waiting: list[Buildable] = []

    def add(self, buildables: Collection[Buildable]) -> None:
        self._waiting += buildables

    def withdraw(self, buildable: Buildable) -> None:
        if buildable in self._waiting:
            self._waiting.remove(buildable)

    def advance(self) -> dict[Buildable, Outcome]:
        waiting, self._waiting = self._waiting, []
        return {buildable: self._look(buildable) for buildable in waiting}
