"""Rust's standard library for a CPU that is older than Debian's own build of it allows.

It is a function of Debian packages that the record pins, so `verify` can make it again.
"""

import re
import threading
from dataclasses import replace
from pathlib import Path

from builder.cache.store import digest
from builder.environment.plan import PreparedPlan
from builder.environment.rust import toolchain
from builder.errors import BuildFailure, Cause
from builder.events import Emit, Progress
from builder.sandbox.protocol import Command, Mount
from builder.sandbox.session import open_sandbox
from builder.sandbox.watch import limits_for
from builder.settings import Settings
from builder.targets.debian.locks import RUST_SOURCES
from builder.targets.roots import Roots, lock_digest
from builder.util.memory import MEMORY_PER_JOB
from builder.util.trees import link_tree, resolve_inside

_LIBRARIES = "/usr/lib/rustlib"
_SOURCE = "/usr/src"
_SCRIPT = Path(__file__).with_suffix(".sh")
_MAKES_IT = re.compile(r"rustc|cargo|libstd-rust|libllvm|rust.*-src")
_MOST_SECONDS = 6 * 3600


def with_standard_library(
    prepared: PreparedPlan,
    roots: Roots,
    settings: Settings,
    emit: Emit,
    cancel: threading.Event | None,
) -> Mount:
    """Return a mount that adds the target's library to the root's. It is compiled on first use."""
    root, host_speed = prepared.system.root, prepared.host_speed_rust
    triple, script = root.platform.own_rust_triple, _SCRIPT.read_text()
    limits = replace(
        limits_for(settings), seconds=_MOST_SECONDS, subject="The build of Rust's standard library"
    )
    jobs = max(1, min(settings.job_count, limits.memory // MEMORY_PER_JOB))
    argv = ["sh", "-c", script, _SCRIPT.name, f"{_SOURCE}/library", triple]
    command = Command(argv, environment={"CARGO_BUILD_JOBS": str(jobs)})

    def make(folder: Path) -> None:
        sources = [package for package in root.lock if package.name in RUST_SOURCES]
        package = roots.debs.unpacked(sources, "Fetching Rust's source", emit)[-1]
        source = resolve_inside(package / "data", f"{_LIBRARIES}/src/rust")
        emit(Progress(f"Compiling Rust's standard library for {root.platform.machine}, once"))
        lines: list[str] = []
        with roots.cache.scratch("rustlib") as output, roots.cache.scratch("shims") as shims:
            mounts = [*toolchain.mounts(root, shims, host_speed=host_speed), Mount(source, _SOURCE)]
            with (
                roots.view(root, output, mounts) as spec,
                open_sandbox(roots.engine, spec, limits, cancel=cancel) as sandbox,
            ):
                status = sandbox.run(command, lines.extend)
            if status:
                raise BuildFailure(
                    Cause.HOST,
                    f"Rust's standard library did not compile for {triple}.",
                    hint="Try another suite's target, or an armv7l one.",
                    lines=lines[-15:],
                )
            link_tree(root.path / _LIBRARIES.lstrip("/"), folder)
            link_tree(output, folder)

    packages = (*root.lock, *(prepared.system.tool_lock if host_speed else ()))
    key = digest(triple, script, lock_digest([p for p in packages if _MAKES_IT.match(p.name)]))
    return Mount(roots.cache.tree("rustlib", key, make), _LIBRARIES)
