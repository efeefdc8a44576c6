"""What a run would take, reuse and build. No package's build runs, and no wheel is written."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from builder.errors import BuildFailure, Cause, UsageError
from builder.events import Emit
from builder.index.candidate import Candidate
from builder.index.metadata import Metadata, metadata_of_wheel
from builder.pipeline.context import BuildContext, open_context
from builder.pipeline.outputs import host_faults
from builder.recipes.files import load_recipe
from builder.records.model import Record
from builder.resolve.entries import Entry, Selection
from builder.resolve.requirements_file import read_requirements
from builder.resolve.resolved import Resolved
from builder.sources.fetch import fetch_source
from builder.sources.sdist import expected_identity
from builder.tree.prediction import UNKNOWN
from builder.tree.published import PublishedWheelCheck
from builder.tree.request import Request, project_of
from builder.tree.resolution import Resolution
from builder.tree.unmet import for_other_kernels
from builder.wheelhouse.builds import Build, locate
from builder.wheelhouse.tree import held_wheel


@dataclass
class Step:
    """What would be done about one project."""

    package: str
    version: str | None
    action: Literal["take", "reuse", "build", "fail"]
    unknown: str = ""
    """What cannot be known of it without a build."""
    failure: BuildFailure | None = None
    record: Record | None = None
    """Of the build that would be reused."""


def dry_run(request: Request, emit: Emit) -> list[Step]:
    with open_context(request.settings) as ctx:
        if request.settings.deps:
            steps = _Tree(request, ctx, emit).steps()
        else:
            builds = (Build.of(entry, request) for entry in request.distinct_entries())
            steps = [_step(build, ctx, emit) for build in builds]
    return sorted(steps, key=lambda step: step.package)


def _step(build: Build, ctx: BuildContext, emit: Emit) -> Step:
    """Fetch a source, and see whether the cache has its wheel."""
    ctx = replace(ctx, settings=build.own_settings(ctx.settings))
    try:
        with host_faults():
            subject = locate(build, ctx, emit)
            sdist = fetch_source(subject, ctx.finder, ctx.cache, ctx.settings, emit, build.hashes)
    except BuildFailure as failure:
        name, version = expected_identity(build.subject)
        return Step(name, str(version) if version else None, "fail", failure=failure)
    recipe = load_recipe(sdist, ctx.settings, ctx.target.name, top_level=True)
    key = ctx.results.sdist_key(sdist, recipe)
    if not ctx.settings.rebuild and (record := ctx.results.get(key)):
        return Step(record.package, record.version, "reuse", record=record)
    return Step(sdist.name, str(sdist.version) if sdist.version else None, "build")


class _Tree:
    def __init__(self, request: Request, ctx: BuildContext, emit: Emit) -> None:
        self._request = request
        self._ctx = ctx
        self._emit = emit
        self._steps: dict[str, Step] = {}
        self._sources: dict[Candidate, Step] = {}
        self._metadata: dict[str, Metadata] = {}
        self._held: dict[Resolved, Collection[str]] = {}

    def steps(self) -> list[Step]:
        request = self._request
        declared = [each for entry in request.distinct_entries() for each in self._local(entry)]
        self._resolve(request.with_entries([*request.entries, *declared]))
        own = set(self._steps)
        while entries := for_other_kernels(self._metadata, request, self._steps):
            self._resolve(request.with_entries(entries))
            for name in map(project_of, entries):
                self._steps.setdefault(name, Step(name, None, "fail"))
        for name in request.locked & self._steps.keys():
            self._steps[name].unknown = ""
        return [step for name, step in self._steps.items() if name in own or step.action != "fail"]

    def _resolve(self, request: Request) -> None:
        ctx = self._ctx
        check = PublishedWheelCheck(ctx, self._emit, may_import=True)
        self._resolution = resolution = Resolution(request, ctx, check, self._reuse, self._emit)
        provided = self._steps.keys() - {each.candidate.name for each in self._held}
        resolution.run(self._held, provided)
        while self._learn_from_the_cache():
            resolution.run(self._held, provided)
        for each in resolution.chosen:
            candidate, name = each.candidate, each.candidate.name
            if candidate.is_wheel or name in self._steps:
                self._steps.setdefault(name, Step(name, str(candidate.version), "take"))
                self._metadata[name] = metadata_of_wheel(each.path, name, ctx.settings.max_members)
                continue
            self._metadata[name] = resolution.predictor.presume(candidate, each.path)
            if (step := self._steps.setdefault(name, self._step_of(candidate))).action == "build":
                step.unknown = resolution.predictor.doubts.get(each.path.name, "")
        for name, failure in resolution.unresolved.items():
            self._steps.setdefault(name, Step(name, None, "fail", failure=failure.own))

    def _local(self, entry: Entry) -> list[Entry]:
        """Add a folder or a file. Return what it declares, unless the cache has its wheel."""
        if not isinstance(entry.spec, Path):
            return []
        step = _step(Build.of(entry, self._request), self._ctx, self._emit)
        self._steps[step.package] = step
        if step.record and step.record.wheel:
            wheel = step.record.wheel
            path = self._ctx.cache.path_of(wheel.sha256)
            held = held_wheel(self._ctx, step.package, step.version, path, wheel.filename)
            self._held[held] = entry.extras
        elif not (entry.is_locked or step.failure):
            with suppress(UsageError):
                file = read_requirements(entry.spec / "pyproject.toml", Selection.of(entry.extras))
                return file.for_target(self._ctx.target.platform)
            step.unknown = UNKNOWN
        return []

    def _learn_from_the_cache(self) -> bool:
        """Say whether a wheel that would be reused requires other things than was presumed."""
        chosen = (each.candidate for each in self._resolution.chosen)
        new = [c for c in chosen if not (c.is_wheel or c in self._sources or c.name in self._steps)]
        records = filter(None, (self._step_of(candidate).record for candidate in new))
        return False in [self._resolution.predictor.confirm(record) for record in records]

    def _step_of(self, candidate: Candidate) -> Step:
        if candidate not in self._sources:
            hashes = self._request.hashes.get(candidate.name, ())
            top_level = self._resolution.is_named(candidate.name)
            build = Build(candidate, candidate.name, hashes, top_level=top_level)
            self._sources[candidate] = _step(build, self._ctx, self._emit)
        return self._sources[candidate]

    def _reuse(self, candidate: Candidate) -> Path:
        """Stand in for the build of a source that tells its version only when it is built."""
        step = self._steps.setdefault(candidate.name, self._step_of(candidate))
        if step.record and step.record.wheel:
            return self._ctx.cache.path_of(step.record.wheel.sha256)
        step.unknown = "" if step.failure else UNKNOWN
        raise BuildFailure(Cause.UNRESOLVABLE, UNKNOWN)  # The resolution goes on without it.
