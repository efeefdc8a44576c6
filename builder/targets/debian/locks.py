"""A target's lock: made on first use, and changed only when the user asks."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime

import msgspec
from packaging.version import Version

from builder.cache.store import Cache, digest
from builder.errors import BuildFailure, Cause
from builder.events import Emit, Progress, ignore
from builder.records.model import DebianPackage
from builder.sandbox.emulation import host_architecture, runs_natively
from builder.settings import Settings
from builder.targets.debian.apt import ESSENTIAL, Apt
from builder.targets.definition import Target
from builder.targets.host_speed.programs import HOST_TOOL_TABLE
from builder.targets.pythons.interpreter import Interpreter

NOTE_KIND = "targets"
_EDITION = 3
_HAS_START_FILES = re.compile(r"libc6-dev|libgcc-\d+-dev")
RUST_COMPILERS = ("rustc", "rustc-web")


class TargetLock(msgspec.Struct, frozen=True):
    created: datetime
    packages: tuple[DebianPackage, ...]
    tools: tuple[DebianPackage, ...]
    """Host-speed tools, for the host's architecture."""
    edition: int = 1
    """Which set of tools that is."""


def upstream_version(package: DebianPackage | None) -> Version:
    """`1.85.0` from `1:1.85.0+dfsg3-1`, and 0 for no package."""
    match = package and re.match(r"(?:\d+:)?(\d+(?:\.\d+)*)", package.version)
    return Version(match[1] if match else "0")


def note_key(target: Target) -> str:
    tools_for = target.host_speed and host_architecture()
    platform = target.platform
    later = filter(None, (platform.start_files, bool(platform.python_archive)))
    return digest(target.sources, target.packages, platform.architecture, tools_for, *later)


def stored_lock(cache: Cache, target: Target) -> TargetLock | None:
    return cache.load(NOTE_KIND, note_key(target), TargetLock)


class Locks:
    def __init__(
        self, cache: Cache, settings: Settings, target: Target, *, rust: bool = False
    ) -> None:
        self._sources = target.sources + (target.rust_sources if rust else ())
        self._cache = cache
        self._settings = settings
        self._target = target

    def current(self, emit: Emit, *, update: bool = False) -> TargetLock:
        with self._cache.lock(f"target-{note_key(self._target)}"):
            lock = None if update else stored_lock(self._cache, self._target)
            if lock is None:
                emit(Progress(f"Reading the package lists of {self._target.name}"))
                lock = self._make(datetime.now(UTC))
                self._cache.save(NOTE_KIND, note_key(self._target), lock)
            elif lock.edition < _EDITION:
                with suppress(BuildFailure):  # Offline, the earlier tools will do.
                    lock = TargetLock(
                        lock.created, lock.packages, self.tools(lock.created), _EDITION
                    )
                    self._cache.save(NOTE_KIND, note_key(self._target), lock)
        return lock

    def with_packages(self, lock: TargetLock, names: Sequence[str]) -> tuple[DebianPackage, ...]:
        """The lock of a build's root that also has `names`."""
        if set(names) <= {package.name for package in lock.packages}:
            return lock.packages
        return self._build_packages(lock.created, names)

    def tools_for(self, lock: TargetLock, packages: Sequence[DebianPackage]) -> TargetLock:
        """Return the lock of a root of `packages`, with a cross compiler for Fortran if needed."""
        tools = lock.tools
        if tools and (fortran := self._fortran(packages)):
            tools = self.tools(lock.created, fortran) or tools
        return TargetLock(lock.created, tuple(packages), tools)

    def runtime(self, lock: TargetLock, names: Sequence[str]) -> tuple[DebianPackage, ...]:
        """The lock of a root that has only Python, a shell and `names`."""
        return self.apt(lock.created).lock(["python3", "libc-bin", "dash", *names])

    def tools(self, created: datetime, names: Sequence[str] = ()) -> tuple[DebianPackage, ...]:
        """The lock of the host-speed tools and `names`. Empty where there are none."""
        platform = self._target.platform
        if not self._target.host_speed or runs_natively(platform):
            return ()
        triplet = platform.triplet.replace("_", "-")
        wanted = [f"g++-{triplet}", *Interpreter.of(platform).packages, "bash", "ccache"]
        wanted += (tool.package for tool in HOST_TOOL_TABLE)
        with ThreadPoolExecutor(1) as pool:
            narrow = pool.submit(self._narrow_tools, created, triplet)
            try:
                lock = self.apt(created, host_architecture()).lock([*wanted, *names])
            except BuildFailure as failure:
                if failure.cause is not Cause.MISSING_SYSTEM_PACKAGE:
                    raise
                return ()
        # The rest are the target's headers and libraries, which the root has of its own.
        return (*(each for each in lock if not each.name.endswith("-cross")), *narrow.result())

    def _narrow_tools(self, created: datetime, triplet: str) -> tuple[DebianPackage, ...]:
        """Lock a 32-bit Python, linker and LTO plugin. A 64-bit linker orders symbols otherwise."""
        narrow = self._target.platform.twin
        if not narrow or narrow.architecture == host_architecture():
            return ()
        apt = self.apt(created, narrow.architecture)
        try:
            python = Interpreter.of(self._target.platform).packages
            tools = apt.lock([f"binutils-{triplet}", *python])
            compiler = apt.lock([f"gcc-{triplet}"])
        except BuildFailure:  # Not every mirror has this architecture.
            return ()
        plugin = (each for each in compiler if re.fullmatch(rf"gcc-\d+-{triplet}", each.name))
        return (*(each for each in tools if each.architecture == narrow.architecture), *plugin)

    def with_rust(self, lock: TargetLock, names: Sequence[str]) -> TargetLock:
        """Like `with_packages`, and with the newest Rust, for the host too."""
        wider = Locks(self._cache, self._settings, self._target, rust=True)
        if not (rustc := self.newest(RUST_COMPILERS)):
            raise BuildFailure(
                Cause.MISSING_SYSTEM_PACKAGE, f"The sources of {self._target.name} have no Rust."
            )
        rust = [rustc.name, rustc.name.replace("rustc", "cargo")]
        packages, tools = (
            wider.with_packages(lock, [*names, *rust]),
            wider.tools(lock.created, rust),
        )
        # Compiled libraries fit only the very compiler that made them, binary rebuilds aside.
        versions = {p.version.partition("+b")[0] for p in packages + tools if p.name == rustc.name}
        return TargetLock(lock.created, packages, tools if len(versions) == 1 else lock.tools)

    def newest(self, names: Sequence[str]) -> DebianPackage | None:
        """The one of these packages with the highest version, if the target has any."""
        locks = Locks(self._cache, self._settings, self._target, rust=names == RUST_COMPILERS)
        apt = locks.apt(self.current(ignore).created)
        found: list[DebianPackage] = []
        for name in names:
            try:
                found += (package for package in apt.lock([name]) if package.name == name)
            except BuildFailure as failure:
                if failure.cause is not Cause.MISSING_SYSTEM_PACKAGE:
                    raise
        return max(found, key=upstream_version, default=None)

    def apt(self, created: datetime, architecture: str | None = None) -> Apt:
        architecture = architecture or self._target.platform.architecture
        return Apt(self._cache, self._settings, self._sources, architecture, created.isoformat())

    def _fortran(self, packages: Sequence[DebianPackage]) -> list[str]:
        triplet = self._target.platform.triplet.replace("_", "-")
        return [f"{p.name}-{triplet}" for p in packages if re.fullmatch(r"gfortran-\d+", p.name)]

    def _make(self, created: datetime) -> TargetLock:
        with ThreadPoolExecutor(1) as pool:
            tools = pool.submit(self.tools, created)
            packages = self._build_packages(created, ())
            return TargetLock(created, packages, tools.result(), _EDITION)

    def _build_packages(self, created: datetime, names: Sequence[str]) -> tuple[DebianPackage, ...]:
        lock = self.apt(created).lock([ESSENTIAL, *self._target.packages, *names])
        if not (older := self._target.platform.start_files):
            return lock
        wanted = [f"{p.name}-{older}-cross" for p in lock if _HAS_START_FILES.fullmatch(p.name)]
        return (*lock, *(p for p in self.apt(created).lock(wanted) if p.name in wanted))
