"""Makes a wheel carry its libraries, by running auditwheel in the build's own root.

auditwheel and patchelf read what a package's code wrote, so they run in a sandbox too. They are
pinned like build requirements, and so are in the record and in an export.
"""

import os
import re
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from posixpath import basename

import msgspec
from packaging.requirements import Requirement

from builder.environment.build import BuildEnvironment
from builder.environment.plan import EPOCH
from builder.environment.runtime import Piped, install
from builder.environment.venv import PYTHON, PinnedWheel
from builder.errors import BuildFailure, Cause
from builder.events import Emit, Noted, Output
from builder.pipeline.context import BuildContext
from builder.records.model import Wheel
from builder.sandbox.protocol import Command, Mount
from builder.sandbox.watch import limits_for
from builder.targets.configure import BUILD, VENDOR, VENV, owners
from builder.util.files import open_untrusted
from builder.util.trees import make_folder, put_file
from builder.wheels.archive import WheelArchive, check_tags, open_wheel
from builder.wheels.inspection import PI_5_PAGE, inspect_stored
from builder.wheels.rewrite import store

_TOOLS = (
    "auditwheel==6.8.2; python_version >= '3.10'",
    "auditwheel==6.4.2; python_version < '3.10'",
    "packaging==25.0",
    "patchelf==0.17.2.4",
    "pyelftools==0.32",
)
# auditwheel puts the start of a library's hash in its name: libyaml-0-1a2b3c4d.so.2.0.9.
_COPY = re.compile(r"[^/]+\.libs/([^/]+)-[0-9a-f]{8}(\.[^/]*)")


def tools_for(wheel: Wheel, ctx: BuildContext, emit: Emit) -> list[Requirement]:
    """List what `repair` needs, which is nothing for a wheel with no compiled code."""
    platform = ctx.target.platform
    if not inspect_stored(wheel, platform, ctx.cache, ctx.settings).binaries:
        emit(Noted("The wheel has no compiled code, so --manylinux leaves it as it is."))
        return []
    if not platform.hardware.has_manylinux:
        message = f"manylinux has no tag for {platform.machine}."
        raise BuildFailure(Cause.BAD_WHEEL, message, hint="Build without --manylinux.")
    return list(map(Requirement, _TOOLS))


def repair(
    wheel: Wheel, tools: Sequence[PinnedWheel], env: BuildEnvironment, ctx: BuildContext, emit: Emit
) -> Wheel:
    """Return the canonical wheel that has its libraries inside, and the tag that it earns."""
    root, settings = env.root, ctx.settings
    with ctx.cache.scratch("manylinux") as folder:
        filename = _run_auditwheel(wheel, tools, env, folder, ctx, emit)
        limit, cause = settings.max_wheel_size, Cause.BAD_WHEEL
        with (
            open_untrusted(folder, f"work/out/{filename}", limit=limit, cause=cause) as file,
            open_wheel(file, filename, settings) as archive,
        ):
            check_tags(filename, root.platform)
            added = [name for name in archive.names if name not in wheel.members]
            replaced = _realigned(archive, added, min(PI_5_PAGE, root.platform.page_size))
            stored = store(archive, ctx.cache, timestamp=env.source_date, replaced=replaced)
    copied = [basename(copy[1] + copy[2]) for copy in map(_COPY.fullmatch, added) if copy]
    packages = tuple(sorted(set(owners(root.path, copied).values())))
    return msgspec.structs.replace(stored, debian_packages=packages)


def _run_auditwheel(
    wheel: Wheel,
    tools: Sequence[PinnedWheel],
    env: BuildEnvironment,
    folder: Path,
    ctx: BuildContext,
    emit: Emit,
) -> str:
    """Return the name of the repaired wheel, which is in `folder/work/out`."""
    root = env.root
    work = make_folder(folder / "work")
    put_file(work, wheel.filename, ctx.cache.path_of(wheel.sha256).read_bytes())
    # Left alone, patchelf would align the segments that it adds for the smallest pages.
    patchelf = f'#!/bin/sh\nexec {VENV}/bin/patchelf --page-size {root.platform.page_size} "$@"\n'
    put_file(work, "bin/patchelf", patchelf, 0o755)
    # An extension may link to a library that the build left in its own folder.
    mounts = [
        Mount(env.folder / "build", BUILD),
        Mount(work, VENDOR, writable=True),
    ]
    variables = {k: v for k, v in env.variables.items() if k in (EPOCH, "LD_LIBRARY_PATH")}
    variables["PATH"] = f"{VENDOR}/bin:/usr/bin:/usr/sbin"
    argv = [PYTHON, "-m", "auditwheel", "repair", "--plat=auto", "-z0", "-wout", wheel.filename]
    last: deque[str] = deque(maxlen=6)

    def listen(lines: tuple[str, ...]) -> None:
        emit(Output(lines))
        last.extend(lines)

    piped = Piped(listen, limits_for(ctx.settings), ctx.cancel)
    with install(tools, root, ctx.preparer.roots, ctx.settings) as installation:
        status = installation.run(Command(argv, VENDOR, variables), piped, mounts)
    if status or len(made := os.listdir(work / "out")) != 1:
        raise BuildFailure(
            Cause.BAD_WHEEL,
            f"auditwheel cannot make a manylinux wheel of {wheel.filename}.",
            hint="Build without --manylinux, and install the wheel's libraries on the board.",
            lines=list(last),
        )
    return made[0]


def _realigned(archive: WheelArchive, names: Sequence[str], page: int) -> dict[str, bytes]:
    """Lay out anew the libraries that Debian linked for smaller pages."""
    from builder.wheels.pages import for_larger_pages  # pyelftools is slow to import

    replaced = {}
    for name in names:
        with archive.open(name) as file:
            if data := for_larger_pages(file.read(), page):
                replaced[name] = data
    return replaced
