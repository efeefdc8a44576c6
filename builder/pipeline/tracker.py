"""The chain of builds that wait for one another, which pip's log calls the build tracker."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

from builder.cache.build_locks import BuildLocks
from builder.errors import BuildFailure, Cause
from builder.events import (
    Emit,
    Progress,
    TrackerEntered,
    TrackerRemoved,
    TrackingEnded,
    TrackingStarted,
)
from builder.pipeline.context import BuildContext
from builder.sources.sdist import Sdist


@dataclass(frozen=True)
class Tracker:
    folder: str
    max_depth: int
    locks: BuildLocks
    parents: tuple[Sdist, ...] = ()
    """The builds that need this one, outermost first."""

    def below(self, parent: Sdist) -> "Tracker":
        """Return the tracker for the build requirements of `parent`."""
        return replace(self, parents=(*self.parents, parent))

    def check_nesting(self, sdist: Sdist) -> None:
        """Raise if building `sdist` now would close a cycle, or nest too deeply."""
        chain = " -> ".join(f"{s.name} {s.version or ''}".strip() for s in (*self.parents, sdist))
        if any(parent.source.sha256 == sdist.source.sha256 for parent in self.parents):
            raise BuildFailure(
                Cause.UNRESOLVABLE,
                f"The build requirements form a cycle: {chain}.",
                hint="Give a wheel for one of them with --find-links, "
                "or choose other versions with --build-constraint.",
            )
        if len(self.parents) > self.max_depth:
            raise BuildFailure(
                Cause.LIMIT,
                f"Builds are nested more than {self.max_depth} deep: {chain}.",
                hint="If that is right, raise --max-depth.",
            )

    def wait_for_others(self, key: str, sdist: Sdist, emit: Emit) -> AbstractContextManager[None]:
        """Hold the lock of one result, so that concurrent runs build it only once."""
        waiting = Progress(f"Waiting for another build of {sdist.name}")
        return self.locks.take(f"build-{key}", lambda: emit(waiting))

    @contextmanager
    def track(self, sdist: Sdist, emit: Emit) -> Iterator[None]:
        """Mark in the log the time in which the requirements of `sdist` are gathered."""
        emit(TrackingStarted(sdist.shown, self.folder))
        try:
            yield
        finally:
            emit(TrackingEnded(sdist.shown, self.folder))


@contextmanager
def open_tracker(ctx: BuildContext, emit: Emit) -> Iterator[Tracker]:
    with ctx.cache.scratch("build-tracker") as folder:
        emit(TrackerEntered(str(folder)))
        yield Tracker(str(folder), ctx.settings.max_depth, BuildLocks(ctx.cache))
    emit(TrackerRemoved(str(folder)))
