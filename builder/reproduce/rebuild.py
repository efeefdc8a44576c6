"""Builds again from a record's pinned inputs. No index is searched, and no result is reused."""

from pathlib import Path

from packaging.version import InvalidVersion, Version

from builder import events
from builder.environment.plan import BuildPlan, Pins
from builder.errors import BuildFailure, Cause, UsageError
from builder.events import Emit, Phase
from builder.pipeline.attempt import build_from_pins
from builder.pipeline.context import BuildContext
from builder.pipeline.outcomes import Failed
from builder.pipeline.tracker import Tracker, open_tracker
from builder.recipes.files import recipe_for, recipe_from_flags
from builder.records import secrets
from builder.records.model import BuildRequirement, Record, Wheel
from builder.records.storage import with_nested
from builder.reproduce.pinned import PinnedFiles
from builder.settings import Settings
from builder.sources.sdist import Sdist
from builder.targets.definition import Target

UNREPRODUCED_REQUIREMENT = "verify"
"""The kind of the warning that a build requirement did not come out the same."""


def rebuild(ctx: BuildContext, record: Record, files: PinnedFiles, emit: Emit) -> Wheel:
    """Build a record's wheel into the cache. `ctx` must be for `target_of(record)`."""
    with open_tracker(ctx, emit) as tracker:
        return _rebuild(ctx, record, files, tracker, emit)


def require_pinned(record: Record, shown: object) -> None:
    """Raise UsageError unless the record pins enough to be built again."""
    if not all(each.host.pinned for each in with_nested(record)):
        raise UsageError(
            f"{shown} comes from --engine none, which does not pin the system's packages.",
            hint="Build with another engine to get a record that can be verified.",
        )


def target_of(record: Record) -> Target:
    """Describe the record's target, which needs no sources: every package is pinned."""
    return Target(name=record.target, platform=record.platform, sources=(), packages=())


def _rebuild(
    ctx: BuildContext, record: Record, files: PinnedFiles, tracker: Tracker, emit: Emit
) -> Wheel:
    with events.phase(emit, Phase.FETCH, record.package):
        plan = _plan_of(record, files, ctx.settings)
    tracker.check_nesting(plan.sdist)
    below = tracker.below(plan.sdist)
    outcome = build_from_pins(
        ctx, plan, lambda pin: _requirement(ctx, pin, files, below, emit), tracker, emit
    )
    if isinstance(outcome, Failed):
        raise outcome.failure
    return outcome.wheel


def _plan_of(record: Record, files: PinnedFiles, settings: Settings) -> BuildPlan:
    """Fetch a record's files, and take its secrets from the user's flags and recipes."""
    source, wheel = record.source, record.wheel
    if not (source and wheel):
        raise UsageError(f"The record of {record.package} is that of a failed build.")
    try:
        version = Version(record.version or "")
    except InvalidVersion:
        raise UsageError(f"The record's version, {record.version!r}, is not valid.") from None
    given = recipe_for(settings, record.package, version, record.target)
    reveal = secrets.revealer(source.sha256, given | recipe_from_flags(settings))
    recipe = secrets.with_changed_values(record.recipe, reveal)
    pins = Pins(
        packages=record.debian_packages,
        tool_packages=record.host.tool_packages,
        variables=secrets.changed_variables(record.environment, reveal),
        requirements=record.build_requirements,
        crates=record.crates,
        host_speed_rust=record.host_speed_rust,
        wheel=wheel,
    )
    archive = files.get(source.filename, source.url, source.sha256)
    for download in recipe.downloads:
        # The record's URL may have lost a token that today's recipe still has.
        url = next((d.url for d in given.downloads if d.sha256 == download.sha256), download.url)
        files.get(Path(download.path).name, url, download.sha256)
    for each in filter(None, (record.platform.python_archive, *record.crates)):
        files.get(each.filename, each.url, each.sha256)
    shown = f"{record.package}=={version} from {source.url or source.filename}"
    sdist = Sdist(record.package, version, source, archive, shown, promised=True)
    return BuildPlan(sdist, recipe, record.allow_network, pins)


def _requirement(
    ctx: BuildContext, pin: BuildRequirement, files: PinnedFiles, tracker: Tracker, emit: Emit
) -> Path:
    """Fetch a pinned build requirement, or rebuild it if it was built."""
    if pin.record is None:
        return files.get(pin.filename, pin.url, pin.sha256)
    wheel = _rebuild(ctx, pin.record, files, tracker, lambda event: emit(events.Nested(event)))
    if wheel.sha256 == pin.sha256:
        return ctx.cache.path_of(wheel.sha256)
    problem = f"The build requirement {pin.filename} did not come out the same."
    if original := files.at_hand(pin.filename, pin.sha256):
        emit(events.Warned(UNREPRODUCED_REQUIREMENT, f"{problem} The recorded file is used."))
        return original
    hint = "Put the recorded file in a --find-links folder, or use an exported archive."
    raise BuildFailure(Cause.INDEX_UNAVAILABLE, f"{problem} It cannot be had.", hint=hint)
