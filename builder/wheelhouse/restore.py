"""Gets the wheels of a lock that is named with -r, each built one with its log and record."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from builder.cache.store import Cache, digest
from builder.errors import BuildFailure, WarningKind
from builder.events import Collecting, Emit, Noted, Progress
from builder.index.links import Link
from builder.pipeline.context import BuildContext
from builder.pipeline.outputs import Result, host_faults, open_log, write_outputs
from builder.pipeline.recording import failed_record
from builder.pipeline.verdicts import conclude
from builder.records.journal import Journal
from builder.records.lock import lasting
from builder.records.model import Record
from builder.records.wheelhouse import Member, Wheelhouse
from builder.reproduce.locked import build_locked, fetch_locked, wheel_beside
from builder.resolve.resolved import Resolved
from builder.tree.buildable import Buildable
from builder.tree.resolve import held_wheel
from builder.tree.schedule import Builds

_DOWNLOADS_AT_ONCE = 8


@dataclass
class Restored:
    """What became of a lock's members, by name."""

    wheels: dict[str, Resolved] = field(default_factory=dict)
    builds: dict[str, Buildable] = field(default_factory=dict)
    """Those that have a result."""
    failures: dict[str, BuildFailure] = field(default_factory=dict)
    """Those that could not be fetched."""


def restore(
    lock: Wheelhouse, members: Sequence[Member], ctx: BuildContext, builds: Builds, emit: Emit
) -> Restored:
    """Fetch or build each of `members` into the cache. One that fails does not stop the rest."""
    wanted = {m.name: each for m in members if m.is_built and (each := _buildable(lock, m, ctx))}
    builds.add(wanted.values())
    restored = fetch_all(lock, [m for m in members if m.name not in wanted], ctx, emit)
    while builds.advance():
        emit(Progress("Building", len(builds.results), len(wanted)))
    for member in members:
        if buildable := wanted.get(member.name):
            result, wheel = builds.results.get(buildable), member.wheel
            if result:
                restored.builds[member.name] = buildable
            if made := result.record.wheel if result else wheel:
                cached = ctx.cache.path_of(made.sha256)
                restored.wheels[member.name] = held_wheel(
                    member.name, member.version, made.filename, cached
                )
    return restored


def fetch_all(
    lock: Wheelhouse, members: Sequence[Member], ctx: BuildContext, emit: Emit
) -> Restored:
    """Get the wheels that need no build."""
    restored = Restored()
    pool = ThreadPoolExecutor(_DOWNLOADS_AT_ONCE)
    try:
        jobs = [(member, pool.submit(fetch_locked, lock, member, ctx)) for member in members]
        for done, (member, job) in enumerate(jobs):
            emit(Progress("Fetching the lock's wheels", done, len(jobs)))
            try:
                with host_faults():
                    wheel = member.version, member.wheel.filename, job.result()
                restored.wheels[member.name] = held_wheel(member.name, *wheel)
            except BuildFailure as failure:
                restored.failures[member.name] = failure
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return restored


def earlier_build(lock: Wheelhouse, member: Member, ctx: BuildContext) -> Record | None:
    """Return the record of a build that gave a member's wheel, if that wheel is at hand."""
    if not (wheel_beside(lock, member, ctx) or ctx.cache.file(member.wheel.sha256)):
        return None
    return member.record or ctx.cache.load("locked-builds", _key(member), Record)


def remember_build(member: Member, cache: Cache) -> None:
    """Keep a member's record, so that the lock alone finds it on this machine."""
    if member.record and not cache.load("locked-builds", _key(member), Record):
        cache.save("locked-builds", _key(member), member.record)


def accepted_in(member: Member) -> set[WarningKind]:
    """Return what a lock's author has accepted of a member, and so whoever uses the lock."""
    warnings = lasting([*member.warnings, *member.tree_warnings])
    return {WarningKind(each.kind) for each in warnings if each.accepted}


def _key(member: Member) -> str:
    return digest(member.wheel.sha256, member.wheel.filename, member.inputs)


def _buildable(lock: Wheelhouse, member: Member, ctx: BuildContext) -> Buildable | None:
    label = f"{member.name}=={member.version}"
    buildable = Buildable(Requirement(label), label, size=member.wheel.size)
    if member.inputs or earlier_build(lock, member, ctx):
        return replace(buildable, make=partial(_make, lock, member))
    # An older lock has only the sdist, so a new wheel may have other bytes.
    if (source := member.source) and source.url and not wheel_beside(lock, member, ctx):
        link = Link(href=source.url, filename=source.filename, hashes={"sha256": source.sha256})
        return replace(buildable, hashes=[f"sha256:{source.sha256}"], locked_files=[link])
    return None


def _make(
    lock: Wheelhouse, member: Member, ctx: BuildContext, emit: Emit, folder: Path
) -> Result | None:
    """Write a member's wheel, log and record into `folder`. Nothing where only the wheel is had."""
    accept = (*ctx.settings.accept, *accepted_in(member))
    ctx = replace(ctx, settings=ctx.settings.replace(accept=accept))
    staged = replace(ctx, settings=ctx.settings.replace(wheel_dir=folder))
    with open_log(staged, emit) as log:
        journal, record = Journal(log.emit), earlier_build(lock, member, ctx)
        must_build = ctx.settings.rebuild or ctx.settings.verify
        if member.inputs and (must_build or not record):
            try:
                with host_faults():
                    record = build_locked(lock, member, member.inputs, ctx, journal)
                record = conclude(record, ctx, journal)
            except BuildFailure as failure:
                if not must_build and wheel_beside(lock, member, ctx):
                    emit(Noted(f"Its wheel is taken with no record. {failure.message}"))
                    return None
                record = failed_record(ctx, journal, member.name, Version(member.version), failure)
        elif record:
            journal(Collecting(f"{member.name}=={member.version}"))
            record = conclude(record, ctx, journal, reused=True)
        return write_outputs(staged, record, log) if record else None
