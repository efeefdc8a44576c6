"""The run-time tree, resolved and built at the same time.

Resolving never waits for a build: it goes by what each sdist is presumed to require. All the
sdists that it chooses are built side by side, and a wheel that says otherwise starts it again.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from builder.errors import BuildFailure
from builder.events import Emit, Progress
from builder.index.candidate import Candidate
from builder.index.urls import url_of
from builder.pipeline.context import BuildContext
from builder.resolve.failures import ProjectFailure
from builder.resolve.resolver import Resolved
from builder.tree.published import PublishedWheelCheck
from builder.tree.request import Request, project_of
from builder.tree.resolution import Resolution
from builder.wheelhouse.builds import Build, Builds


@dataclass(frozen=True)
class Tree:
    published: list[Resolved]
    builds: list[Build]
    unresolved: list[ProjectFailure]
    needless: list[Build]
    """Builds that had ended when it turned out that the tree does without them."""


def held_wheel(
    ctx: BuildContext, name: str, version: str | None, wheel: Path, filename: str = ""
) -> Resolved:
    """Describe a wheel that is at hand, for a resolution to keep."""
    candidate = Candidate(
        name=name,
        version=Version(version or "0"),
        filename=filename or wheel.name,
        url=url_of(wheel),
    )
    return Resolved(candidate, ctx.cache.add_file(wheel))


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
        self._emit = emit
        self._resolution = Resolution(request, ctx, check, self._build_at_once, emit)
        self._local = {
            Build.of(entry, request): entry
            for entry in request.distinct_entries()
            if isinstance(entry.spec, Path)
        }
        self._by_url: dict[str, Build] = {}
        self._withdrawn: dict[str, Build] = {}
        self._is_stale = True

    def resolve(self, held: Mapping[Resolved, Collection[str]], provided: Collection[str]) -> Tree:
        """Gather the tree, less the wheels that are `held` and the projects that are `provided`."""
        resolution = self._resolution
        for build in self._local:
            self._builds.add(build)
        self._builds.start()
        at_hand = dict(held)
        while self._is_stale or self._builds.busy:
            if self._is_stale:
                self._is_stale = False
                at_hand = {**held, **self._built_locally()}
                awaited = (project_of(e) for b, e in self._local.items() if not _wheel_of(b))
                resolution.run(at_hand, [*provided, *awaited])
                self._schedule(each for each in resolution.chosen if not each.candidate.is_wheel)
            else:
                self._advance()
        builds = [*self._local, *self._by_url.values()]
        failed = {build.member().name for build in builds if not _wheel_of(build)}
        for doubt in resolution.doubts:
            if doubt.message.partition(" ")[0] not in failed:
                self._emit(doubt)
        own = {each.candidate for each in at_hand}
        wheels = (each for each in resolution.chosen if each.candidate.is_wheel)
        return Tree(
            published=[each for each in wheels if each.candidate not in own],
            builds=builds,
            unresolved=[each for name, each in resolution.unresolved.items() if name not in failed],
            needless=[build for build in self._withdrawn.values() if build.result],
        )

    def _advance(self) -> None:
        builds = [*self._local, *self._by_url.values()]
        self._emit(Progress("Building", sum(bool(b.result) for b in builds), len(builds)))
        for build in self._builds.advance():
            assert build.result
            record = build.result.record
            is_as_presumed = self._resolution.predictor.confirm(record)
            self._is_stale |= build in self._local or not is_as_presumed

    def _built_locally(self) -> dict[Resolved, Collection[str]]:
        built: dict[Resolved, Collection[str]] = {}
        for build, entry in self._local.items():
            if wheel := _wheel_of(build):
                member = build.member()
                built[held_wheel(self._ctx, member.name, member.version, wheel)] = entry.extras
        return built

    def _schedule(self, sdists: Iterable[Resolved]) -> None:
        needed = {self._build_of(each.candidate, each.path.stat().st_size) for each in sdists}
        for url, build in list(self._by_url.items()):
            # One that failed before it gave its version is not among those chosen.
            is_culprit = build.result and build.member().name in self._resolution.unresolved
            if build not in needed and not (is_culprit and not _wheel_of(build)):
                self._withdrawn[url] = self._by_url.pop(url)
                self._builds.withdraw(build)

    def _build_of(self, candidate: Candidate, size: int = 0) -> Build:
        name, url = candidate.name, f"{candidate.url}#{candidate.subdirectory}"
        earlier = self._withdrawn.pop(url, None)
        if earlier and earlier.result:
            self._by_url[url] = earlier
        elif url not in self._by_url:
            build = self._by_url[url] = Build(
                candidate,
                f"{name}=={candidate.version}" if candidate.version_known else name,
                self._request.hashes.get(name, ()),
                top_level=self._resolution.is_named(name),
                size=size,
            )
            self._builds.add(build)
        return self._by_url[url]

    def _build_at_once(self, candidate: Candidate) -> Path:
        """Build a repository, or an archive at a URL, that tells its version only when built."""
        build = self._build_of(candidate)
        while not build.result:
            self._advance()
        if failure := build.result.record.failure:
            raise BuildFailure(failure.cause, failure.message, permanent=failure.permanent)
        assert build.result.wheel
        return self._ctx.cache.add_file(build.result.wheel)


def _wheel_of(build: Build) -> Path | None:
    return build.result.wheel if build.result else None
