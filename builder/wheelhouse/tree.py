"""The run-time tree, resolved and built at the same time.

Resolving never waits for a build: it goes by what each sdist is presumed to require. All the
sdists that it chooses are built side by side, and a wheel that says otherwise starts it again.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from builder.errors import BuildFailure
from builder.events import Emit, Event, Progress, Warned
from builder.index.candidate import Candidate
from builder.index.urls import url_of
from builder.pipeline.context import BuildContext
from builder.resolve.failures import ProjectFailure
from builder.resolve.requirements_file import read_constraints
from builder.resolve.resolver import Resolved, resolve
from builder.sources.sdist import expected_identity
from builder.wheelhouse.builds import Build, Builds
from builder.wheelhouse.prediction import MetadataPredictor
from builder.wheelhouse.published import PublishedWheelCheck
from builder.wheelhouse.request import Request, label_of

# Beyond this many projects out of reach, it is the index that is down, and trying on is futile.
_MOST_OUTAGES = 2


@dataclass(frozen=True)
class Tree:
    published: list[Resolved]
    builds: list[Build]
    unresolved: list[ProjectFailure]
    needless: list[Build]
    """Builds that had ended when it turned out that the tree does without them."""


class TreeResolver:
    def __init__(
        self,
        request: Request,
        ctx: BuildContext,
        builds: Builds,
        check: PublishedWheelCheck,
        emit: Emit,
    ) -> None:
        self._request = request
        self._ctx = ctx
        self._builds = builds
        self._check = check
        self._emit = emit
        self._predictor = MetadataPredictor(ctx.finder)
        self._roots = [e.spec for e in request.entries if isinstance(e.spec, Requirement)]
        self._constraints = [*request.constraints, *read_constraints(request.settings.constraint)]
        self._local = {
            Build(entry.spec, label_of(entry), entry.hashes): entry.extras
            for entry in request.distinct_entries()
            if isinstance(entry.spec, Path)
        }
        self._by_url: dict[str, Build] = {}
        self._withdrawn: dict[str, Build] = {}
        self._unresolved: dict[str, ProjectFailure] = {}
        self._doubts: list[Warned] = []
        self._is_stale = True

    def resolve(self) -> Tree:
        for build in self._local:
            self._builds.add(build)
        self._builds.start()
        chosen: list[Resolved] = []
        while self._is_stale or self._builds.busy:
            if self._is_stale:
                self._is_stale = False
                chosen = self._resolve(chosen)
                self._schedule([each for each in chosen if not each.candidate.is_wheel])
            else:
                self._advance()
        builds = [*self._local, *self._by_url.values()]
        failed = {build.member().name for build in builds if not build.member().wheel}
        for doubt in self._doubts:
            if doubt.message.partition(" ")[0] not in failed:
                self._emit(doubt)
        local = {each.candidate for each in self._built_locally().values()}
        return Tree(
            published=[r for r in chosen if r.candidate.is_wheel and r.candidate not in local],
            builds=builds,
            unresolved=[each for name, each in self._unresolved.items() if name not in failed],
            needless=[build for build in self._withdrawn.values() if build.result],
        )

    def _advance(self) -> None:
        builds = [*self._local, *self._by_url.values()]
        self._emit(Progress("Building", sum(bool(b.result) for b in builds), len(builds)))
        for build in self._builds.advance():
            assert build.result
            is_as_presumed = self._predictor.confirm(build.result.record)
            self._is_stale |= build in self._local or not is_as_presumed

    def _resolve(self, so_far: list[Resolved]) -> list[Resolved]:
        """As much of the tree as can be had. A project that cannot is set aside."""
        self._emit(Progress("Resolving the requirements"))
        # A conflict may have come from a wrong presumption, so each is tried anew.
        self._unresolved = {name: f for name, f in self._unresolved.items() if f.cause.transient}
        while True:
            try:
                return self._resolve_without(self._unresolved)
            except ProjectFailure as failure:
                if failure.project in self._unresolved:
                    raise
                self._unresolved[failure.project] = failure
            outages = [each for each in self._unresolved.values() if each.cause.transient]
            if len(outages) > _MOST_OUTAGES and not self._request.settings.offline:
                self._give_up(outages[-1], {each.candidate.name for each in so_far})
                return so_far

    def _give_up(self, outage: ProjectFailure, chosen: Collection[str]) -> None:
        message = f"Not tried, after several other projects failed like this: {outage.message}"
        failure = BuildFailure(outage.cause, message, hint=outage.hint)
        for name in (canonicalize_name(root.name) for root in self._roots):
            if name not in chosen:
                self._unresolved.setdefault(name, ProjectFailure(name, failure))

    def _resolve_without(self, projects: Iterable[str]) -> list[Resolved]:
        settings, built = self._request.settings, self._built_locally()
        pins = [
            Requirement(f"{c.name}[{','.join(self._local[build])}]=={c.version}")
            for build, c in ((build, each.candidate) for build, each in built.items())
        ]
        awaited = [expected_identity(b.subject)[0] for b in self._local if b not in built]
        self._doubts.clear()
        return resolve(
            [*pins, *self._roots],
            finder=self._ctx.finder,
            build=self._build_at_once,
            presume=self._predictor.presume,
            constraints=self._constraints,
            installed=list(built.values()),
            provided=[*projects, *awaited],
            emit=self._listen,
            prefer_binary=settings.prefer_binary,
            no_binary=settings.no_binary,
            hashes=self._request.hashes,
            require_hashes=settings.require_hashes,
            reject=self._check.reject,
        )

    def _listen(self, event: Event) -> None:
        if isinstance(event, Warned) and event.kind == "extra":
            self._doubts.append(event)  # True only once nothing is presumed any more.
        else:
            self._emit(event)

    def _built_locally(self) -> dict[Build, Resolved]:
        built = {}
        for build in self._local:
            if build.result and build.result.wheel:
                record, wheel = build.result.record, build.result.wheel
                version = Version(record.version or "0")
                candidate = Candidate(
                    name=record.package, version=version, filename=wheel.name, url=url_of(wheel)
                )
                built[build] = Resolved(candidate, self._ctx.cache.add_file(wheel))
        return built

    def _schedule(self, sdists: Iterable[Resolved]) -> None:
        needed = {self._build_of(each.candidate, each.path.stat().st_size) for each in sdists}
        for url, build in list(self._by_url.items()):
            # One that failed before it gave its version is not among those chosen.
            is_culprit = build.result and build.result.record.package in self._unresolved
            if build not in needed and not (is_culprit and not build.member().wheel):
                self._withdrawn[url] = self._by_url.pop(url)
                self._builds.withdraw(build)

    def _build_of(self, candidate: Candidate, size: int = 0) -> Build:
        earlier = self._withdrawn.pop(candidate.url, None)
        if earlier and earlier.result:
            self._by_url[candidate.url] = earlier
        elif candidate.url not in self._by_url:
            name = candidate.name
            build = self._by_url[candidate.url] = Build(
                candidate,
                f"{name}=={candidate.version}" if candidate.version_known else name,
                self._request.hashes.get(name, ()),
                top_level=any(canonicalize_name(root.name) == name for root in self._roots),
                size=size,
            )
            self._builds.add(build)
        return self._by_url[candidate.url]

    def _build_at_once(self, candidate: Candidate) -> Path:
        """For an archive at a URL that tells its version only when it is built."""
        build = self._build_of(candidate)
        while not build.result:
            self._advance()
        if failure := build.result.record.failure:
            raise BuildFailure(failure.cause, failure.message)
        assert build.result.wheel
        return self._ctx.cache.add_file(build.result.wheel)
