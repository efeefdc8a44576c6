"""A target's lock: made on first use, and changed only when the user asks."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime

import msgspec
from packaging.version import Version

from builder.cache.store import Cache, digest
from builder.errors import BuildFailure, Cause
from builder.events import Emit, Progress, ignore
from builder.platforms import Platform
from builder.records.model import DebianPackage
from builder.sandbox.emulation import host_architecture, runs_natively
from builder.settings import Settings
from builder.targets.debian.apt import ESSENTIAL, Apt
from builder.targets.definition import Target
from builder.targets.host_speed.programs import HOST_TOOL_TABLE
from builder.targets.pythons.interpreter import Interpreter

NOTE_KIND = "targets"
_HAS_START_FILES = re.compile(r"libc6-dev|libgcc-\d+-dev")
_FORTRAN = re.compile(r"gfortran-\d+")
RUST_COMPILERS = ("rustc", "rustc-web")
RUST_SOURCES = ("rust-src", "rust-web-src")
_LIBCLANG = re.compile(r"libclang1-\d+|libclang-\d+-dev")


Packages = tuple[DebianPackage, ...]
"""Debian packages at exact versions, with all that they depend on."""


class TargetLock(msgspec.Struct, frozen=True):
    created: datetime
    """Every later question to apt is answered from the package lists of that time."""
    packages: Packages


def upstream_version(package: DebianPackage | None) -> Version:
    """`1.85.0` from `1:1.85.0+dfsg3-1`, and 0 for no package."""
    match = package and re.match(r"(?:\d+:)?(\d+(?:\.\d+)*)", package.version)
    return Version(match[1] if match else "0")


def note_key(target: Target) -> str:
    """Return the key of a target's lock. A change to it would lose the locks that users have."""
    tools_for = target.host_speed and host_architecture()
    platform = target.platform
    optional = filter(None, (platform.start_files, bool(platform.python_archive)))
    return digest(target.sources, target.packages, platform.architecture, tools_for, *optional)


def stored_lock(cache: Cache, target: Target) -> TargetLock | None:
    return cache.load(NOTE_KIND, note_key(target), TargetLock)


def stored_tools(cache: Cache, target: Target, lock: TargetLock) -> Packages | None:
    return cache.load(NOTE_KIND, _tools_key(target, lock.created), Packages)


def _tools_key(target: Target, created: datetime) -> str:
    return f"{note_key(target)}-{digest(created, _tool_names(target.platform)):.16}"


def _tool_names(platform: Platform) -> list[str]:
    names = [_for_target("g++", platform), *Interpreter.of(platform).packages, "bash", "ccache"]
    return [*names, *(tool.package for tool in HOST_TOOL_TABLE)]


def _for_target(package: str, platform: Platform) -> str:
    """Name the cross tool's package that goes with a native one's."""
    return f"{package}-{platform.triplet.replace('_', '-')}"


class Locks:
    """Resolves the packages of a target's roots, and of the host-speed tools for them."""

    def __init__(
        self, cache: Cache, settings: Settings, target: Target, *, rust: bool = False
    ) -> None:
        self._sources = target.sources + (target.rust_sources if rust else ())
        self._cache = cache
        self._settings = settings
        self._target = target
        self._on_trial: TargetLock | None = None

    def current(self, emit: Emit) -> TargetLock:
        if lock := self._on_trial or stored_lock(self._cache, self._target):
            return lock
        with self._cache.lock(f"target-{note_key(self._target)}"):
            if not (lock := stored_lock(self._cache, self._target)):
                lock = self._make(emit)
                self._cache.save(NOTE_KIND, note_key(self._target), lock)
        return lock

    @contextmanager
    def updating(self, emit: Emit) -> Iterator[TargetLock]:
        """Use a new lock within the block. Others get it only if the block succeeds."""
        self._on_trial = lock = self._make(emit)
        try:
            yield lock
        finally:
            self._on_trial = None
        self._cache.save(NOTE_KIND, note_key(self._target), lock)

    def with_packages(self, lock: TargetLock, names: Sequence[str]) -> Packages:
        """Lock a build's root that also has `names`."""
        if set(names) <= {package.name for package in lock.packages}:
            return lock.packages
        return self._build_packages(lock.created, names)

    def runtime(self, lock: TargetLock, names: Sequence[str]) -> Packages:
        """Lock a root that has only Python, a shell and `names`."""
        return self.apt(lock.created).lock(["python3", "libc-bin", "dash", *names])

    def beyond_minimal(self, lock: TargetLock, names: Sequence[str]) -> Packages:
        """Lock `names` and all that they need, less what a system with only apt has."""
        apt, minimal = self.apt(lock.created), [ESSENTIAL, "apt"]
        if any(package.name == "usrmerge" for package in apt.lock(minimal)):
            # A fresh system has this in its place, and so lacks the libraries that usrmerge brings.
            minimal.append("usr-is-merged")
        present = {package.name for package in apt.lock(minimal)}
        return tuple(each for each in apt.lock([*minimal, *names]) if each.name not in present)

    def for_the_host(self, lock: TargetLock, names: Sequence[str]) -> Packages:
        """Lock a root of the same suite for this machine, with `names`."""
        return self.apt(lock.created, host_architecture()).lock([ESSENTIAL, *names])

    def as_of_now(self) -> Packages:
        """Resolve the target's packages from fresh lists, and leave its lock alone."""
        return self.apt(datetime.now(UTC)).lock(self._target.packages)

    def tools(self, lock: TargetLock, packages: Packages = ()) -> Packages:
        """Lock the host-speed tools, with a Fortran compiler if `packages` has one."""
        platform = self._target.platform
        fortran = [_for_target(p.name, platform) for p in packages if _FORTRAN.fullmatch(p.name)]
        if fortran and (tools := self._resolve_tools(lock.created, fortran=fortran)):
            return tools
        return self._usual_tools(lock.created)

    def with_rust(self, lock: TargetLock, names: Sequence[str]) -> tuple[Packages, Packages]:
        """Lock a root with `names` and the newest Rust, and host-speed tools with the same."""
        wider = Locks(self._cache, self._settings, self._target, rust=True)
        if not (rustc := self.newest(RUST_COMPILERS)):
            raise BuildFailure(
                Cause.MISSING_SYSTEM_PACKAGE, f"The sources of {self._target.name} have no Rust."
            )
        rust = [rustc.name, rustc.name.replace("rustc", "cargo")]
        if self._target.platform.own_rust_triple:
            names = [*names, RUST_SOURCES[RUST_COMPILERS.index(rustc.name)]]
        packages = wider.with_packages(lock, [*names, *rust])
        # bindgen loads libclang into a build script, which runs on the host.
        rust += (package.name for package in packages if _LIBCLANG.fullmatch(package.name))
        tools = wider._resolve_tools(lock.created, rust=rust)
        # Compiled libraries fit only the very compiler that made them, binary rebuilds aside.
        versions = {p.version.partition("+b")[0] for p in packages + tools if p.name == rustc.name}
        return packages, tools if len(versions) == 1 else self.tools(lock)

    def newest(self, names: Sequence[str]) -> DebianPackage | None:
        """Return the one of these packages with the highest version, if the target has any."""
        locks = Locks(self._cache, self._settings, self._target, rust=names == RUST_COMPILERS)
        apt = locks.apt(self.current(ignore).created)
        found = (p for name in names for p in _if_listed(apt, [name]) if p.name == name)
        return max(found, key=upstream_version, default=None)

    def apt(self, created: datetime, architecture: str | None = None) -> Apt:
        architecture = architecture or self._target.platform.architecture
        return Apt(self._cache, self._settings, self._sources, architecture, created.isoformat())

    def _make(self, emit: Emit) -> TargetLock:
        emit(Progress(f"Reading the package lists of {self._target.name}"))
        created = datetime.now(UTC)
        with ThreadPoolExecutor(1) as pool:
            tools = pool.submit(self._usual_tools, created)
            packages = self._build_packages(created, ())
            tools.result()
        return TargetLock(created, packages)

    def _build_packages(self, created: datetime, names: Sequence[str]) -> Packages:
        lock = self.apt(created).lock([ESSENTIAL, *self._target.packages, *names])
        if not (older := self._target.platform.start_files):
            return lock
        wanted = [f"{p.name}-{older}-cross" for p in lock if _HAS_START_FILES.fullmatch(p.name)]
        return (*lock, *(p for p in self.apt(created).lock(wanted) if p.name in wanted))

    def _usual_tools(self, created: datetime) -> Packages:
        key = _tools_key(self._target, created)
        if (tools := self._cache.load(NOTE_KIND, key, Packages)) is None:
            tools = self._resolve_tools(created)
            if not self._settings.offline:
                self._cache.save(NOTE_KIND, key, tools)
        return tools

    def _resolve_tools(
        self, created: datetime, *, fortran: Sequence[str] = (), rust: Sequence[str] = ()
    ) -> Packages:
        platform = self._target.platform
        if not self._target.host_speed or runs_natively(platform):
            return ()
        with ThreadPoolExecutor(1) as pool:
            narrow = pool.submit(self._32_bit_tools, created, fortran)
            apt = self.apt(created, host_architecture())
            lock = _if_listed(apt, [*_tool_names(platform), *fortran, *rust])
        # The rest are the target's headers and libraries, which the root has of its own.
        return lock and (*(p for p in lock if not p.name.endswith("-cross")), *narrow.result())

    def _32_bit_tools(self, created: datetime, fortran: Sequence[str]) -> Packages:
        """Lock a Python and a toolchain for a 64-bit host that have a 32-bit target's words."""
        platform = self._target.platform
        if not platform.twin or platform.twin.architecture == host_architecture():
            return ()
        architecture = platform.twin.architecture
        wanted = [_for_target("g++", platform), *fortran, *Interpreter.of(platform).packages]
        try:
            lock = self.apt(created, architecture).lock(wanted)
        except BuildFailure:  # Not every mirror has this architecture.
            return ()
        return tuple(package for package in lock if package.architecture == architecture)


def _if_listed(apt: Apt, names: Sequence[str]) -> Packages:
    """Lock these packages, or nothing if the sources lack one."""
    try:
        return apt.lock(names)
    except BuildFailure as failure:
        if failure.cause is not Cause.MISSING_SYSTEM_PACKAGE:
            raise
        return ()
