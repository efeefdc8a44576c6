"""What a run would take, reuse and build. No package's build runs, and no wheel is written."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement

from builder.errors import BuildFailure, UsageError
from builder.events import Emit
from builder.pipeline.context import BuildContext, open_context
from builder.pipeline.outputs import host_faults
from builder.platforms import Platform
from builder.recipes.files import load_recipe
from builder.resolve.entries import Selection
from builder.resolve.requirements_file import read_requirements
from builder.sources.fetch import fetch_source
from builder.tree.buildable import Buildable, Lookup, Outcome
from builder.tree.model import Node
from builder.tree.prediction import Evidence
from builder.tree.request import Request
from builder.tree.resolve import resolve_tree

_CAVEATS = {
    Evidence.ANOTHER_WHEEL: "presumed to require what its wheel for another platform does",
    Evidence.NONE: "only a build tells what it requires",
}


@dataclass(frozen=True)
class Step:
    """What would be done about one project."""

    package: str
    version: str | None
    action: Literal["take", "reuse", "build", "fail"]
    unknown: str = ""
    """What cannot be known of it without a build."""
    failure: BuildFailure | None = None


def dry_run(request: Request, emit: Emit) -> list[Step]:
    """Resolve as a run does, looking in the cache where that would build."""
    with open_context(request.settings) as ctx:

        def look(buildable: Buildable) -> Outcome:
            return _look_in_cache(buildable, ctx, emit, request.locked)

        if request.settings.deps:
            nodes = resolve_tree(request, ctx, emit, Lookup(look)).nodes.values()
            steps = [_step_for(node, is_locked=node.name in request.locked) for node in nodes]
        else:
            steps = [_step(look(Buildable.of(e, request))) for e in request.distinct_entries()]
    return sorted(steps, key=lambda step: step.package)


def _step_for(node: Node, *, is_locked: bool) -> Step:
    if node.outcome:
        return _step(node.outcome, "" if is_locked else _CAVEATS.get(node.evidence, ""))
    return Step(node.name, node.version, "fail" if node.failure else "take", failure=node.failure)


def _step(outcome: Outcome, unknown: str = "") -> Step:
    if outcome.failure:
        return Step(outcome.name, outcome.version, "fail", failure=outcome.failure)
    return Step(outcome.name, outcome.version, "reuse" if outcome.wheel else "build", unknown)


def _look_in_cache(
    buildable: Buildable, ctx: BuildContext, emit: Emit, locked: set[str]
) -> Outcome:
    """Fetch a source, and see whether the cache has its wheel."""
    ctx = replace(ctx, settings=buildable.own_settings(ctx.settings))
    settings = ctx.settings
    try:
        with host_faults():
            subject = buildable.locate(ctx, emit)
            sdist = fetch_source(subject, ctx.finder, ctx.cache, settings, emit, buildable.hashes)
    except BuildFailure as failure:
        return Outcome.unbuilt(buildable, failure)
    recipe = load_recipe(sdist, settings, ctx.target.name, top_level=True)
    if not settings.rebuild and (record := ctx.results.get(ctx.results.sdist_key(sdist, recipe))):
        return Outcome.of(record)
    declared = None if sdist.name in locked else _declared(buildable, ctx.target.platform)
    return Outcome(sdist.name, str(sdist.version) if sdist.version else None, declared=declared)


def _declared(buildable: Buildable, platform: Platform) -> list[Requirement] | None:
    """Read what a folder's pyproject.toml requires, if it says."""
    if isinstance(folder := buildable.subject, Path):
        with suppress(UsageError):
            file = read_requirements(folder / "pyproject.toml", Selection.of(buildable.extras))
            return [e.spec for e in file.for_target(platform) if isinstance(e.spec, Requirement)]
    return None
