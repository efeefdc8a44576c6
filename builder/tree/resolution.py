"""One request's resolution, which goes on without the projects that cannot be had."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from builder.errors import BuildFailure, Cause
from builder.events import Emit, Event, Progress, Warned
from builder.index.candidate import Candidate
from builder.index.finder import Finder
from builder.index.locked import LockedFiles
from builder.index.metadata import Metadata
from builder.resolve.failures import ProjectFailure
from builder.resolve.requirements_file import read_constraints
from builder.resolve.resolved import Resolved
from builder.resolve.resolver import resolve
from builder.targets.debian.python_modules import SystemModules
from builder.tree.request import Request
from builder.tree.shadowing import Shadowing, harmful_versions, present_in

Held = Mapping[Resolved, Collection[str]]
"""Wheels that are at hand, each with the extras that are asked of it."""

# Beyond this many projects out of reach, it is the index that is down, and trying on is futile.
_MOST_OUTAGES = 2


class Resolution:
    """Chooses a file for each project. It can be run again, as builds tell more."""

    def __init__(
        self,
        request: Request,
        finder: Finder,
        system: SystemModules,
        *,
        presume: Callable[[Candidate, Path], Metadata],
        reject: Callable[[Candidate, Path], str | None],
        build: Callable[[Candidate], Path],
        emit: Emit,
    ) -> None:
        """`build` is only for a source that tells its version in no other way."""
        settings = request.settings
        self.chosen: list[Resolved] = []
        self.unresolved: dict[str, ProjectFailure] = {}
        self._roots = [e.spec for e in request.entries if isinstance(e.spec, Requirement)]
        self._provided = request.provided
        self._kept = request.kept
        self._offline = settings.offline
        self._emit = emit
        self._system = system
        self._platform = finder.platform
        self._constraints = [*request.constraints, *read_constraints(settings.constraint)]
        self._resolve = partial(
            resolve,
            finder=finder.with_lock(LockedFiles(request.locked_files)),
            build=build,
            presume=presume,
            reject=reject,
            present=present_in(system, finder.platform).values(),
            locked=request.locked,
            preferred=request.preferred,
            emit=self._listen,
            prefer_binary=settings.prefer_binary,
            no_binary=settings.no_binary,
            hashes=request.hashes,
            require_hashes=settings.require_hashes,
        )

    @property
    def wheels(self) -> list[Resolved]:
        return [each for each in self.chosen if each.candidate.is_wheel]

    def run(self, more: Sequence[Requirement], held: Held, provided: Collection[str]) -> None:
        """Resolve the request and `more`. Whatever asks for a `provided` project is satisfied."""
        self._emit(Progress("Resolving the requirements"))
        pins = [
            Requirement(f"{each.candidate.name}[{','.join(extras)}]=={each.candidate.version}")
            for each, extras in held.items()
        ]
        # A conflict may have come from a wrong presumption, so each is tried anew.
        self.unresolved = {name: f for name, f in self.unresolved.items() if f.cause.transient}
        ruled_out: list[Shadowing] = []
        while True:
            try:
                self.chosen = self._resolve(
                    [*pins, *self._roots, *more],
                    constraints=[*self._constraints, *(each.allowed for each in ruled_out)],
                    installed=[*self._kept, *held],
                    provided=[*self._provided, *provided, *self.unresolved],
                )
                versions = {each.candidate.name: each.candidate.version for each in self.chosen}
                if not (harmful := list(harmful_versions(versions, self._system, self._platform))):
                    return
                ruled_out += harmful
            except ProjectFailure as failure:
                if failure.project in self.unresolved:
                    raise
                self.unresolved[failure.project] = _explained(failure, ruled_out)
            outages = [each for each in self.unresolved.values() if each.cause.transient]
            if len(outages) > _MOST_OUTAGES and not self._offline:
                self._give_up(outages[-1])
                return

    def _give_up(self, outage: ProjectFailure) -> None:
        message = f"Not tried, after several other projects failed like this: {outage.message}"
        failure = BuildFailure(outage.cause, message, hint=outage.hint, permanent=outage.permanent)
        chosen = {each.candidate.name for each in self.chosen}
        for name in (canonicalize_name(root.name) for root in self._roots):
            if name not in chosen:
                self.unresolved.setdefault(name, ProjectFailure(name, failure))

    def _listen(self, event: Event) -> None:
        # Which extras an sdist has is known only once it is built. The finished tree tells.
        if not (isinstance(event, Warned) and event.kind == "extra"):
            self._emit(event)


def _explained(failure: ProjectFailure, ruled_out: Sequence[Shadowing]) -> ProjectFailure:
    """Say so where a project fails because its version would break one of Debian's."""
    for each in ruled_out if failure.cause is Cause.UNRESOLVABLE else ():
        if each.project == failure.project:
            return ProjectFailure(each.project, each.failure(failure))
    return failure
