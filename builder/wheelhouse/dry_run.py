"""What a run would take, reuse and build. No package's build runs, and no wheel is written."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement

from builder.errors import BuildFailure, UsageError
from builder.events import Emit, Noted
from builder.pipeline.context import BuildContext, open_context
from builder.pipeline.outputs import host_faults
from builder.platforms import Platform
from builder.recipes.files import load_recipe
from builder.records.wheelhouse import Wheelhouse
from builder.reproduce.locked import wheel_beside
from builder.resolve.entries import Selection
from builder.resolve.requirements_file import read_requirements
from builder.resolve.resolved import Resolved
from builder.sources.fetch import fetch_source
from builder.tree.buildable import Buildable, Lookup, Outcome
from builder.tree.model import Node
from builder.tree.prediction import Evidence
from builder.tree.request import Request
from builder.tree.resolve import resolve_tree
from builder.wheelhouse.api import check_debian_names
from builder.wheelhouse.diff import Change, Kind, version_changes
from builder.wheelhouse.folder import earlier_wheelhouse
from builder.wheelhouse.restore import earlier_build, fetch_all
from builder.wheelhouse.updates import around_lock, keeping_versions, kept_members, what_is_kept

_CAVEATS = {
    Evidence.ANOTHER_WHEEL: "presumed to require what its wheel for another platform does",
    Evidence.NONE: "only a build tells what it requires",
}


@dataclass(frozen=True)
class Step:
    """What would be done about one project."""

    package: str
    version: str | None
    action: Literal["take", "reuse", "build", "fail", "use"]
    unknown: str = ""
    """What cannot be known of it without a build, or where it is taken from."""
    failure: BuildFailure | None = None
    sha256: str | None = None
    """Of the wheel, where that is known."""


def dry_run(request: Request, emit: Emit) -> tuple[list[Step], list[Change] | None]:
    """Resolve as a run does, looking in the cache where that would build.

    Under --deps, also list what would change in the wheelhouse.
    """
    with open_context(request.settings) as ctx:

        def look(buildable: Buildable) -> Outcome:
            return _look_in_cache(buildable, ctx, emit, request.locked)

        check_debian_names(request, ctx, emit)
        if not request.settings.deps:
            steps = [_step(look(Buildable.of(e, request))) for e in request.distinct_entries()]
            return sorted(steps, key=lambda step: step.package), None
        settings = request.settings
        earlier = earlier_wheelhouse(settings.wheel_dir, may_be_damaged=settings.upgrade)
        for text in what_is_kept(request, earlier):
            emit(Noted(text))
        of_lock, wheels = _steps_for_lock(request, ctx, emit)
        whole = around_lock(keeping_versions(request, earlier), wheels.values())
        planned = {name: step for name, step in of_lock.items() if name not in wheels}
        tree = resolve_tree(whole, ctx, emit, Lookup(look))
        for name, node in tree.nodes.items():
            is_kept = node.chosen in whole.kept
            planned[name] = (
                of_lock[name] if is_kept else _step_for(node, is_locked=name in request.locked)
            )
    steps = [planned[name] for name in sorted(planned)]
    used = (Step(d.name, d.version, "use", f"Debian's {d.package}") for d in tree.from_system)
    return [*steps, *used], _changes(earlier or request.lock, steps)


def _steps_for_lock(
    request: Request, ctx: BuildContext, emit: Emit
) -> tuple[dict[str, Step], dict[str, Resolved]]:
    """Say what the named lock's kept members take, and get the wheels that need no build."""
    if not (lock := request.lock):
        return {}, {}
    steps = {}
    for member in (members := kept_members(request)):
        step = Step(member.name, member.version, "take", sha256=member.wheel.sha256)
        if member.is_built and not ctx.settings.rebuild and earlier_build(lock, member, ctx):
            step = replace(step, action="reuse")
        elif member.is_built and (member.inputs or not wheel_beside(lock, member, ctx)):
            step = replace(step, action="build")
        steps[member.name] = step
    fetched = fetch_all(lock, [m for m in members if steps[m.name].action != "build"], ctx, emit)
    for name, failure in fetched.failures.items():
        steps[name] = replace(steps[name], action="fail", failure=failure)
    return steps, fetched.wheels


def _changes(earlier: Wheelhouse | None, steps: Sequence[Step]) -> list[Change]:
    before = earlier.by_name if earlier else {}
    versions = {step.package: step.version for step in steps}
    changes = version_changes({name: each.version for name, each in before.items()}, versions)
    for step in steps:
        member = before.get(step.package)
        if (
            member
            and member.version == step.version
            and step.sha256 != member.wheel.sha256
            and not step.failure
        ):
            cause = (
                "its wheel has other bytes" if step.sha256 else "a new build may give other bytes"
            )
            changes.append(Change(step.package, Kind.CHANGED, step.version, step.version, (cause,)))
    return sorted(changes, key=lambda change: change.name)


def _step_for(node: Node, *, is_locked: bool) -> Step:
    if node.outcome:
        return _step(node.outcome, "" if is_locked else _CAVEATS.get(node.evidence, ""))
    if node.chosen:
        return Step(node.name, node.version, "take", sha256=node.chosen.path.name)
    return Step(node.name, node.version, "fail", failure=node.failure)


def _step(outcome: Outcome, unknown: str = "") -> Step:
    if outcome.failure:
        return Step(outcome.name, outcome.version, "fail", failure=outcome.failure)
    if outcome.wheel:
        return Step(outcome.name, outcome.version, "reuse", unknown, sha256=outcome.wheel.sha256)
    return Step(outcome.name, outcome.version, "build", unknown)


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
