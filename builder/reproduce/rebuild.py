"""Builds again from a record's pinned inputs. No index is searched, and no result is reused."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from builder import events
from builder.environment.plan import BuildPlan
from builder.environment.venv import PinnedWheel
from builder.errors import BuildFailure, Cause, UsageError
from builder.events import Emit, Phase
from builder.pipeline.attempt import run_attempt
from builder.pipeline.context import BuildContext
from builder.pipeline.postprocess import retag
from builder.pipeline.tracker import Tracker, open_tracker
from builder.records.model import BuildRequirement, Record, Stage, Wheel
from builder.records.storage import with_nested
from builder.reproduce.pinned import PinnedFiles
from builder.sources.sdist import Sdist
from builder.targets.definition import Target
from builder.targets.prepared import Preparer


def rebuild(ctx: BuildContext, record: Record, files: PinnedFiles, emit: Emit) -> Wheel:
    """Build a record's wheel into the cache. `ctx` must be for `target_of(record)`."""
    # The record's repairs are inputs, a replaced tag among them.
    ctx = replace(ctx, settings=ctx.settings.replace(no_repair=False))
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
    plan = _plan_of(ctx, record, files, emit)
    tracker.check_nesting(plan.sdist)

    def pinned_deps(
        requirements: Sequence[Requirement], installed: Sequence[PinnedWheel], stage: Stage
    ) -> list[PinnedWheel]:
        pins = (pin for pin in record.build_requirements if pin.stage == stage)
        below = tracker.below(plan.sdist)
        return [PinnedWheel(pin, _requirement(ctx, pin, files, below, emit)) for pin in pins]

    attempt = run_attempt(ctx, plan, pinned_deps, tracker, emit)
    if attempt.wheel and record.wheel:
        return retag(attempt.wheel, record.wheel.tags, ctx.cache, ctx.settings)
    if attempt.needs:
        raise UsageError(f"The record of {record.package} lacks the Rust that its source needs.")
    raise attempt.failure or next(f for f in attempt.findings if not f.quiet).failure()


def _plan_of(ctx: BuildContext, record: Record, files: PinnedFiles, emit: Emit) -> BuildPlan:
    with events.phase(emit, Phase.FETCH, record.package):
        sdist = _sdist_of(record, files)
        for download in record.recipe.downloads:
            files.get(Path(download.path).name, download.url, download.sha256)
        if python := record.platform.python_archive:
            files.get(python.filename, python.url, python.sha256)
        for crate in record.crates:
            files.get(crate.filename, crate.url, crate.sha256)
    # How Rust ran is an input, so the record decides it, and not --emulate-all.
    settings = ctx.settings.replace(emulate_all=False) if record.host_speed_rust else ctx.settings
    preparer = Preparer(ctx.cache, ctx.fetcher, settings, target_of(record))
    with events.phase(emit, Phase.PREPARE_TARGET, record.package):
        system = preparer.pinned_root(record.debian_packages, record.host.tool_packages, emit)
    variables, crates = record.environment, record.crates
    plan = BuildPlan(sdist, record.recipe, system, record.allow_network, variables, crates)
    if record.host_speed_rust and not plan.host_speed_rust:
        raise BuildFailure(
            Cause.HOST,
            f"The record pins a Rust for {record.host.machine} hosts, which is not to be had.",
            hint="Verify on such a host, from an exported archive if Debian has dropped it.",
        )
    return plan


def _sdist_of(record: Record, files: PinnedFiles) -> Sdist:
    source = record.source
    assert source
    try:
        version = Version(record.version or "")
    except InvalidVersion:
        raise UsageError(f"The record's version, {record.version!r}, is not valid.") from None
    archive = files.get(source.filename, source.url, source.sha256)
    shown = f"{record.package}=={version} from {source.url or source.filename}"
    return Sdist(record.package, version, source, archive, shown, promised=True)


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
        emit(events.Warned("verify", f"{problem} The recorded file is used."))
        return original
    hint = "Put the recorded file in a --find-links folder, or use an exported archive."
    raise BuildFailure(Cause.INDEX_UNAVAILABLE, f"{problem} It cannot be had.", hint=hint)
