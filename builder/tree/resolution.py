"""One request's resolution, which goes on without the projects that cannot be had."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from builder.errors import BuildFailure
from builder.events import Emit, Event, Progress, Warned
from builder.index.candidate import Candidate
from builder.index.locked import LockedFiles
from builder.pipeline.context import BuildContext
from builder.resolve.failures import ProjectFailure
from builder.resolve.requirements_file import read_constraints
from builder.resolve.resolver import Resolved, resolve
from builder.tree.prediction import MetadataPredictor
from builder.tree.published import PublishedWheelCheck
from builder.tree.request import NOT_NAMED, Request

# Beyond this many projects out of reach, it is the index that is down, and trying on is futile.
_MOST_OUTAGES = 2


class Resolution:
    """Chooses a file for each project. It can be run again, as builds tell more."""

    def __init__(
        self,
        request: Request,
        ctx: BuildContext,
        check: PublishedWheelCheck,
        build: Callable[[Candidate], Path],
        emit: Emit,
    ) -> None:
        """`build` is only for a source that tells its version in no other way."""
        self._roots = [e.spec for e in request.entries if isinstance(e.spec, Requirement)]
        self.chosen: list[Resolved] = []
        self.unresolved: dict[str, ProjectFailure] = {}
        self.doubts: list[Warned] = []
        """Warnings that are true only once nothing is presumed any more."""
        self._finder = ctx.finder.with_lock(LockedFiles(request.locked_files))
        self.predictor = MetadataPredictor(self._finder)
        self._request = request
        self._check = check
        self._build = build
        self._emit = emit
        self._constraints = [*request.constraints, *read_constraints(request.settings.constraint)]

    def run(self, held: Mapping[Resolved, Collection[str]], provided: Collection[str]) -> None:
        """Resolve around the wheels that are `held`, each with its extras.

        Whatever asks for a `provided` project is taken to be satisfied.
        """
        self._emit(Progress("Resolving the requirements"))
        # A conflict may have come from a wrong presumption, so each is tried anew.
        self.unresolved = {name: f for name, f in self.unresolved.items() if f.cause.transient}
        while True:
            try:
                self.chosen = self._resolve(held, [*provided, *self.unresolved])
                return
            except ProjectFailure as failure:
                if failure.project in self.unresolved:
                    raise
                self.unresolved[failure.project] = failure
            outages = [each for each in self.unresolved.values() if each.cause.transient]
            if len(outages) > _MOST_OUTAGES and not self._request.settings.offline:
                self._give_up(outages[-1])
                return

    def is_named(self, project: str) -> bool:
        return any(e.project == project and e.origin != NOT_NAMED for e in self._request.entries)

    def _resolve(
        self, held: Mapping[Resolved, Collection[str]], provided: Sequence[str]
    ) -> list[Resolved]:
        settings = self._request.settings
        pins = [
            Requirement(f"{each.candidate.name}[{','.join(extras)}]=={each.candidate.version}")
            for each, extras in held.items()
        ]
        self.doubts.clear()
        return resolve(
            [*pins, *self._roots],
            finder=self._finder,
            build=self._build,
            presume=self.predictor.presume,
            constraints=self._constraints,
            installed=list(held),
            provided=provided,
            locked=self._request.locked,
            emit=self._listen,
            prefer_binary=settings.prefer_binary,
            no_binary=settings.no_binary,
            hashes=self._request.hashes,
            require_hashes=settings.require_hashes,
            reject=self._check.reject,
        )

    def _give_up(self, outage: ProjectFailure) -> None:
        message = f"Not tried, after several other projects failed like this: {outage.message}"
        failure = BuildFailure(outage.cause, message, hint=outage.hint, permanent=outage.permanent)
        chosen = {each.candidate.name for each in self.chosen}
        for name in (canonicalize_name(root.name) for root in self._roots):
            if name not in chosen:
                self.unresolved.setdefault(name, ProjectFailure(name, failure))

    def _listen(self, event: Event) -> None:
        if isinstance(event, Warned) and event.kind == "extra":
            self.doubts.append(event)
        else:
            self._emit(event)
