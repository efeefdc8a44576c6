"""Gets a lock's wheels: a published one by its hash, and a built one from the pinned inputs."""

import os
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from builder import events
from builder.errors import BuildFailure, Cause
from builder.index.pip_config import with_pip_indexes
from builder.pipeline.context import BuildContext, open_context
from builder.pipeline.debian_packages import needed_packages
from builder.records.digest import inputs_digest
from builder.records.inputs import Inputs, planned_record
from builder.records.journal import Journal
from builder.records.model import Host, Record
from builder.records.revision import REVISION, explain_difference
from builder.records.wheelhouse import Member, Wheelhouse
from builder.reproduce.pinned import PinnedFiles
from builder.reproduce.rebuild import rebuild, target_of
from builder.sources.fetch import fetch_source
from builder.util.files import sha256_of
from builder.version import __version__


def local_source(lock: Wheelhouse, member: Member) -> Path | None:
    """Find the file or project folder that a member came from, here or around the lock."""
    paths = (place / member.path for place in _around(lock)) if member.path else ()
    return next((path for path in paths if path.is_file() or _is_project(path)), None)


def wheel_beside(lock: Wheelhouse, member: Member, ctx: BuildContext) -> Path | None:
    """Put a member's wheel in the cache, if it is beside the lock or in the wheel folder."""
    for folder in (lock.folder, ctx.settings.wheel_dir):
        path = folder / member.wheel.filename
        if os.path.isfile(path) and sha256_of(path) == member.wheel.sha256:
            return ctx.cache.file(member.wheel.sha256) or ctx.cache.add_file(path)
    return None


def fetch_locked(lock: Wheelhouse, member: Member, ctx: BuildContext) -> Path:
    """Put a member's published wheel in the cache."""
    if (path := local_source(lock, member)) and path.is_file():
        ctx.cache.add_file(path)
    file = member.wheel.filename, member.url, member.wheel.sha256
    return wheel_beside(lock, member, ctx) or _fetch(
        member.name, file, lock, ctx, is_local=member.is_local
    )


def build_locked(
    lock: Wheelhouse, member: Member, inputs: Inputs, ctx: BuildContext, journal: Journal
) -> Record:
    """Build a member from its `inputs`. Raises BuildFailure unless that gives the lock's bytes."""
    settings = ctx.settings
    if any(each.allow_network for each in inputs.with_nested()) and not settings.allow_network:
        message = f"Its build for {lock.lock} could reach the network, and so is not wholly pinned."
        raise BuildFailure(Cause.NETWORK, message, hint="Pass --allow-network to build it again.")
    journal(events.Collecting(f"{member.name}=={member.version}"))
    record = planned_record(inputs, _outline(lock, member, inputs, ctx, journal))
    if (path := local_source(lock, member)) and not ctx.cache.file(inputs.source.sha256):
        # The folder may have gained files that do not reach the wheel, such as the lock itself.
        source = fetch_source(path, ctx.finder, ctx.cache, settings, journal).source
        record = replace(record, source=source)
    _fetch_inputs(record, lock, ctx)
    if not record.host_speed_rust:
        locks = ctx.preparer.locks
        tools = locks.tools(locks.current(journal), record.debian_packages)
        record = _with_host(record, replace(record.host, tool_packages=tools))
    with open_context(settings, target_of(record), cancel=ctx.cancel) as pinned:
        wheel = rebuild(pinned, record, _files(lock, ctx), journal)
    if wheel.sha256 != member.wheel.sha256:
        raise _not_the_same(lock, member, inputs, record, wheel.sha256)
    record = replace(
        _with_sizes(record, ctx),
        wheel=replace(member.wheel, members=wheel.members, tags=inputs.tags),
        needed_packages=needed_packages(ctx, member.apt_dependencies, record.debian_packages),
        timings=journal.timings,
    )
    return replace(record, inputs_digest=inputs_digest(record))


def _outline(
    lock: Wheelhouse, member: Member, inputs: Inputs, ctx: BuildContext, journal: Journal
) -> Record:
    """Describe all of the coming build but its inputs."""
    uname, engine = os.uname(), ctx.preparer.engine
    return Record(
        revision=REVISION,
        package=member.name,
        version=member.version,
        target=lock.target,
        platform=lock.platform or ctx.target.platform,
        status="built",
        started=journal.started,
        wheel=member.wheel,
        warnings=tuple(member.warnings),
        apt_dependencies=member.apt_dependencies,
        host=Host(
            builder=__version__,
            machine=uname.machine,
            kernel=uname.release,
            jobs=ctx.settings.job_count,
            engine=engine.name,
            emulator=engine.describe_emulator(),
            isolated=engine.isolated,
        ),
    )


def _with_host(record: Record, host: Host) -> Record:
    """Give a record its host, and so too those below it that do not pin their tools."""
    pins = (
        replace(pin, record=_with_host(pin.record, host)) if pin.record else pin
        for pin in record.build_requirements
    )
    own = record.host if record.host_speed_rust else host
    return replace(record, host=own, build_requirements=tuple(pins))


def _with_sizes(record: Record, ctx: BuildContext) -> Record:
    """Add the sizes of the build requirements that were built, which a lock does not have."""
    pins = []
    for pin in record.build_requirements:
        if pin.record and pin.record.wheel:
            wheel = replace(pin.record.wheel, size=ctx.cache.path_of(pin.sha256).stat().st_size)
            pin = replace(pin, record=replace(_with_sizes(pin.record, ctx), wheel=wheel))
        pins.append(pin)
    return replace(record, build_requirements=tuple(pins))


def _fetch_inputs(record: Record, lock: Wheelhouse, ctx: BuildContext) -> None:
    """Get the files that an index may have, before anything is built."""
    if source := record.source:
        _fetch(record.package, (source.filename, source.url, source.sha256), lock, ctx)
    for pin in record.build_requirements:
        if pin.record:
            _fetch_inputs(pin.record, lock, ctx)
        else:
            _fetch(pin.name, (pin.filename, pin.url, pin.sha256), lock, ctx)


def _fetch(
    project: str,
    file: tuple[str, str | None, str],
    lock: Wheelhouse,
    ctx: BuildContext,
    *,
    is_local: bool = True,
) -> Path:
    """Get a file by its name, URL and hash. An index that the user names is a mirror of the URL."""
    settings, files = with_pip_indexes(ctx.settings), _files(lock, ctx)
    filename, url, sha256 = file
    if path := files.at_hand(filename, sha256):
        return path
    # The name of a project that `is_local` may be private, and goes to no index unasked.
    may_be_listed = not url and (settings.find_links or settings.extra_index_url or not is_local)
    if settings.index_url or settings.no_index or may_be_listed:
        with suppress(BuildFailure):
            for link in ctx.finder.links(project, remember=True):
                if link.filename == filename:
                    with suppress(BuildFailure):
                        return ctx.fetcher.download(link.url, sha256=sha256)
    if not url:
        raise BuildFailure(
            Cause.NOT_FOUND,
            f"{lock.lock} has no URL for {filename}, and that file is not here.",
            hint="Run builder in the folder in which the lock was made, or use --find-links.",
        )
    return files.get(filename, url, sha256)


def _files(lock: Wheelhouse, ctx: BuildContext) -> PinnedFiles:
    folders = (str(place / name) for place in _around(lock) for name in lock.find_links)
    settings = ctx.settings.replace(
        find_links=(*ctx.settings.find_links, *filter(os.path.isdir, folders))
    )
    return PinnedFiles(ctx.cache, ctx.fetcher, settings, lock.folder)


def _around(lock: Wheelhouse) -> tuple[Path, ...]:
    """List the folders in which a lock may have been made."""
    return Path(), lock.folder, lock.folder / ".."


def _not_the_same(
    lock: Wheelhouse, member: Member, inputs: Inputs, record: Record, sha256: str
) -> BuildFailure:
    is_edited = record.source and record.source.sha256 != inputs.source.sha256
    why = "its source has changed" if is_edited else "its build has come out otherwise"
    lines = [f"locked sha256={member.wheel.sha256}", f"built  sha256={sha256}"]
    lines += filter(None, [explain_difference(replace(record, revision=inputs.revision))])
    return BuildFailure(
        Cause.HASH_MISMATCH,
        f"{member.wheel.filename} does not have the bytes that {lock.lock} names: {why}.",
        lines=lines,
        hint="Put the lock's wheel beside the lock, or take a new one with "
        f"--upgrade-package {member.name}.",
    )


def _is_project(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in ("pyproject.toml", "setup.py"))
