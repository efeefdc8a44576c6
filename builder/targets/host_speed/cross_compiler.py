"""A cross compiler built from source, for a suite whose own lacks a fix that its native one has.

It replaces the suite's among the host-speed tools, and is compared with the native one like any.
"""

import re
from pathlib import Path

from builder.cache.store import Cache, digest
from builder.errors import BuildFailure, Cause
from builder.events import Emit, Progress
from builder.records.model import DebianPackage
from builder.sandbox.emulation import host_architecture
from builder.sandbox.session import run_tool
from builder.targets.debian.locks import Locks, Packages
from builder.targets.host_speed.shims import MALLOC_TUNABLES
from builder.targets.roots import Root, Roots
from builder.util.trees import link_tree

CPU_SECONDS = 1200
"""About what the build takes."""

_KIND = "compilers"
_SCRIPT = Path(__file__).with_suffix(".sh")
_NEEDS = (
    *("build-essential", "bison", "flex", "python3"),
    *("libgmp-dev", "libisl-dev", "libmpc-dev", "libmpfr-dev", "libzstd-dev", "zlib1g-dev"),
)
_MOST_SECONDS = 6 * 3600


def find(cache: Cache, lock: Packages) -> Path | None:
    """Return the compilers that were built for a root with this lock, as a package's files."""
    native = _native(lock)
    return cache.existing_tree(_KIND, _key(native)) if native else None


def is_due(cache: Cache, lock: Packages, seconds: float) -> bool:
    """Count some emulated compiling. Say whether all of it has reached the compilers' cost.

    If it has, the count starts again.
    """
    native = _native(lock)
    assert native
    with cache.lock(f"{_KIND}-count"):
        total = seconds + (cache.load(_KIND, _key(native), float) or 0)
        cache.save(_KIND, _key(native), total if total < CPU_SECONDS else 0)
    return total >= CPU_SECONDS


def build(root: Root, host: Roots, locks: Locks, jobs: int, emit: Emit) -> None:
    """Build the compilers for `root`, in a root of the same suite for the `host`."""
    native, target = _native(root.lock), root.platform
    assert native
    source = f"{native.name}-source"

    def make(folder: Path) -> None:
        lock = locks.for_the_host(locks.current(emit), [*_NEEDS, source, f"g++-{target.triplet}"])
        if (source, native.version) not in {(each.name, each.version) for each in lock}:
            raise BuildFailure(
                Cause.INDEX_UNAVAILABLE,
                f"The suite no longer has {source} {native.version}.",
                hint="Run `builder targets update`.",
            )
        workplace = host.root(lock, None, emit)
        emit(Progress(f"Building a cross compiler from {source}, on {jobs} cores"))
        arguments = [_SCRIPT.name, target.triplet, target.architecture, str(jobs)]
        with host.cache.scratch("compiler") as output, host.view(workplace, output) as spec:
            script = f"export GLIBC_TUNABLES={MALLOC_TUNABLES}\n{_SCRIPT.read_text()}"
            argv = ["sh", "-c", script, *arguments]
            status, lines = run_tool(host.engine, spec, argv, seconds=_MOST_SECONDS)
            if status:
                raise BuildFailure(
                    Cause.HOST,
                    "The cross compiler did not build.",
                    hint="The target works without it, more slowly: pass --no-cross-compiler.",
                    lines=lines[-15:],
                )
            link_tree(output, folder)

    host.cache.tree(_KIND, _key(native), make)


def _native(lock: Packages) -> DebianPackage | None:
    return next((each for each in lock if re.fullmatch(r"gcc-\d+", each.name)), None)


def _key(native: DebianPackage) -> str:
    return digest(native.sha256, host_architecture())
