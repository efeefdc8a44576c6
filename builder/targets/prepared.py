"""A target on this machine: the way from its definition to roots that are ready to enter."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from packaging.version import Version

from builder.cache.store import Cache
from builder.errors import BuilderError, BuildFailure, Cancelled, Cause
from builder.events import Emit, Event, Progress, Warned, ignore
from builder.index.fetcher import Fetcher
from builder.platforms import ARCHIVE_PREFIX, PythonArchive
from builder.records.model import DebianPackage
from builder.sandbox.emulation import host_architecture, host_platform
from builder.sandbox.engines import choose_engine
from builder.sandbox.protocol import Engine
from builder.sandbox.watch import limits_for
from builder.settings import Settings
from builder.targets import host_programs, own_qemu
from builder.targets.debian.contents import Contents
from builder.targets.debian.debs import Debs
from builder.targets.debian.indexes import SuiteIndexes
from builder.targets.debian.locks import Locks, Packages, TargetLock, stored_lock, upstream_version
from builder.targets.definition import Target, all_targets, base_name
from builder.targets.host_speed import cross_compiler
from builder.targets.host_speed.tools import HostSpeed, host_speed
from builder.targets.host_speed.twin import Twin, find_twin
from builder.targets.in_place import own_root, require_installed
from builder.targets.pythons import archive as python_archive
from builder.targets.roots import Root, Roots


@dataclass(frozen=True)
class BuildRoot:
    """A root to build in, with those host-speed tools that can be had and trusted."""

    root: Root
    speed: HostSpeed = field(default_factory=HostSpeed)
    tool_lock: Packages = ()
    twin: Twin | None = None


class Preparer:
    """Makes one target's roots, from its lock or from a record's."""

    def __init__(self, cache: Cache, fetcher: Fetcher, settings: Settings, target: Target) -> None:
        host_programs.provide(cache, fetcher, settings, [target.platform])
        self.debs = Debs(cache, fetcher, settings)
        self.locks = Locks(cache, settings, target)
        self.indexes = SuiteIndexes(cache, settings, target)
        self._cache = cache
        self._fetcher = fetcher
        self._settings = settings
        self._target = target
        self._unsaid: list[Event] = []

    @cached_property
    def engine(self) -> Engine:
        platform, may_register = (
            self._target.platform,
            self._settings.engine not in ("docker", "none"),
        )
        qemu = own_qemu.patched_qemu(self._cache, platform) if may_register else None
        return choose_engine(self._settings, platform, self._unsaid.append, qemu)

    @cached_property
    def roots(self) -> Roots:
        limits = limits_for(self._settings)
        platform, python = self._target.platform, None
        if archive := platform.python_archive:
            python = self._unpacked(archive)
        return Roots(self._cache, self.debs, self.engine, platform, limits, python)

    def build_root(self, packages: Sequence[str], emit: Emit, *, rust: bool = False) -> BuildRoot:
        """Return the target's root, with `packages` too."""
        # The engine comes first: a host that cannot build should not wait for apt.
        if not self.engine.isolated:
            require_installed(packages, rust=rust)
            return BuildRoot(own_root(self._target.platform))
        lock = self.locks.current(emit)
        if rust:
            return self.pinned_root(*self.locks.with_rust(lock, packages), emit)
        locked = self.locks.with_packages(lock, packages)
        return self.pinned_root(locked, self._tools(lock, locked, emit), emit)

    def check_ahead(self) -> None:
        """Check the cache's copy of the usual root, so that a build need not. Make nothing."""

        def stop_at_work(event: Event) -> None:
            if isinstance(event, Progress):
                raise Cancelled

        with suppress(BuilderError, OSError):
            if stored_lock(self._cache, self._target) and self.engine and not self._unsaid:
                self.build_root([], stop_at_work)

    def prepare(self, emit: Emit, *, update: bool, build_compiler: bool) -> BuildRoot:
        """Make all that a first build would. An update replaces the lock only once that is done."""
        with ExitStack() as stack:
            if update:
                lock = stack.enter_context(self.locks.updating(emit))
                # A build would do without a tool that it cannot have. The old lock may have all.
                self.debs.unpacked(self.locks.tools(lock), "Fetching host-speed tools", emit)
            system = self.build_root([], partial(_unless_about_speed, emit))
            if build_compiler and system.speed.lacks_a_fix:
                self.build_cross_compiler(system.root, emit)
            self.runtime_root([], emit)
            return self.build_root([], emit)

    def pinned_root(self, lock: Packages, tool_lock: Packages, emit: Emit) -> BuildRoot:
        """Return the root that has exactly the packages of `lock`."""
        root = self._root(lock, tool_lock, emit)
        if self._settings.emulate_all or not root.tools:
            return BuildRoot(root)
        speed = host_speed(self.roots, root, tool_lock, emit)
        if speed.caveat:
            message = f"{speed.caveat}, which is slower."
            if speed.lacks_a_fix:
                command = f"builder targets prepare {base_name(self._target.name)}"
                message += f" `{command}` builds a cross compiler that agrees."
                message += " builder does so by itself once that saves time."
            emit(Warned("host-speed", message))
        return BuildRoot(
            root, speed, tool_lock, find_twin(self.roots, root, tool_lock, speed, emit)
        )

    def build_cross_compiler(self, root: Root, emit: Emit) -> None:
        """Build the cross compiler at the version of the root's own, for all later builds."""
        platform = host_platform(self._target.platform)
        engine = choose_engine(self._settings, platform, emit)
        host = Roots(self._cache, self.debs, engine, platform, limits_for(self._settings))
        cross_compiler.build(root, host, self.locks, self._settings.job_count, emit)

    def runtime_root(self, packages: Sequence[str], emit: Emit = ignore) -> Root:
        """Return a root with only Python and `packages`, as a board might be."""
        if not self.engine.isolated:
            return own_root(self._target.platform)
        tools = self._tools(self.locks.current(emit), (), emit)
        return self._root(self.runtime_lock(packages, emit), tools, emit, plain=True)

    def runtime_lock(self, packages: Sequence[str], emit: Emit = ignore) -> Packages:
        """Return the lock of `runtime_root`, which needs no engine and no root."""
        if self._settings.engine == "none":
            return ()
        return self.locks.runtime(self.locks.current(emit), packages)

    def contents(self, emit: Emit = ignore) -> Contents:
        """Open the index that says which Debian package has a file."""
        return self.indexes.contents(emit)

    def targets_with_newer(self, packages: Sequence[str], at_least: str) -> list[str]:
        """Name the targets for this machine in which one of `packages` is newer, and enough."""
        ours, names = upstream_version(self.locks.newest(packages)), []
        for other in all_targets():
            if other.platform.machine == self._target.platform.machine and other != self._target:
                with suppress(BuilderError, ValueError):
                    locks = Locks(self._cache, self._settings, other)
                    theirs = upstream_version(locks.newest(packages))
                    if theirs > ours and theirs >= Version(at_least.strip(".") or "0"):
                        names.append(other.name)
        return names

    def _tools(self, lock: TargetLock, packages: Packages, emit: Emit) -> Packages:
        with _emulating_if_unavailable(emit):
            return self.locks.tools(lock, packages)
        return ()

    def _root(
        self, lock: Packages, tool_lock: Packages, emit: Emit, *, plain: bool = False
    ) -> Root:
        tools, emulated = None, self.engine.emulated
        while self._unsaid:
            emit(self._unsaid.pop())
        if emulated and _for_this_host(tool_lock):
            with _emulating_if_unavailable(emit):
                tools = self.roots.host_tools(tool_lock, emit, self._own_tools(lock))
        return self.roots.root(lock, tools, emit, plain=plain)

    def _own_tools(self, lock: Packages) -> dict[str, Path]:
        """Return the host-speed tools that are not Debian's, by their place among those."""
        tools = {}
        if compilers := cross_compiler.find(self._cache, lock):
            tools["/"] = compilers
        if twin := self._target.twin_archive:
            tools[f"/usr{ARCHIVE_PREFIX}"] = self._unpacked(twin)
        return tools

    def _unpacked(self, archive: PythonArchive) -> Path:
        file = python_archive.fetch(archive, self._cache, self._fetcher)
        return python_archive.unpacked(file, archive.filename, self._cache, self._settings)


@contextmanager
def _emulating_if_unavailable(emit: Emit) -> Iterator[None]:
    try:
        yield
    except BuildFailure as failure:
        if failure.cause is not Cause.INDEX_UNAVAILABLE:
            raise
        emit(Warned("host-speed", f"{failure.message} All is emulated, which is slower."))


def _unless_about_speed(emit: Emit, event: Event) -> None:
    if not (isinstance(event, Warned) and event.kind == "host-speed"):
        emit(event)


def _for_this_host(tool_lock: Sequence[DebianPackage]) -> bool:
    return any(package.architecture == host_architecture() for package in tool_lock)
