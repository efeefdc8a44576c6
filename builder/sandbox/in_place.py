"""`--engine none`: the build runs on this machine's own system, which must be the target's.

Nothing can be mounted, and nothing outside the cache is written. Instead, the guest's fixed paths
are replaced by the folders that would have been mounted there.
"""

import os
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from builder.errors import BuildFailure, Cause
from builder.platforms import Platform
from builder.sandbox import processes
from builder.sandbox.protocol import SandboxSpec, Started
from builder.util.trees import make_folder, put_file

# Programs look here by themselves, so the machine's own stay in use.
_SYSTEM = ("/dev/", "/etc/", "/proc/", "/sys/", "/tmp/", "/usr/", "/var/")
_COMPILERS = ("cc", "c++", "gcc", "g++")
_DESCRIBE = (
    "import os, sys; print(sys.implementation._multiarch, os.confstr('CS_GNU_LIBC_VERSION'))"
)


class InPlace:
    name = "none"
    isolated = False
    emulated = False

    def __init__(self, platform: Platform) -> None:
        """Raises BuildFailure unless this machine has the target's CPU, C library and Python."""
        python = platform.python_path
        wanted, found = f"{platform.triplet} glibc {platform.glibc}", f"no {python}"
        with suppress(OSError):
            result = subprocess.run([python, "-ISc", _DESCRIBE], capture_output=True, text=True)
            found = result.stdout.strip() or found
        if found != wanted:
            raise BuildFailure(
                Cause.HOST,
                "--engine none builds on this machine's own system, which is not the target's.",
                hint="Leave --engine out, or use it in the image that Dockerfile.armv7l makes.",
                lines=[f"The target has {wanted} and {python}.", f"This machine has {found}."],
            )

    def describe_emulator(self) -> str | None:
        return None

    @contextmanager
    def start(
        self,
        spec: SandboxSpec,
        argv: Sequence[str],
        *,
        stdin: int | None,
        output: int | None,
        terminal: bool = False,
    ) -> Iterator[Started]:
        mark = processes.new_mark()
        relocate = _relocation(spec)
        session = ["setsid", "--ctty"] if terminal else []
        with subprocess.Popen(
            [*session, *map(relocate, argv)],
            stdin=stdin,
            stdout=output,
            stderr=subprocess.STDOUT,
            cwd=spec.scratch,
            env=_environment(spec, relocate, mark),
            start_new_session=not terminal,
            umask=0o022,
        ) as process:
            try:
                yield Started(process, lambda: process.pid, relocate)
            finally:
                _end(process, mark)


def _relocation(spec: SandboxSpec) -> Callable[[str], str]:
    places = {
        mount.destination: str(mount.source.resolve())
        for mount in spec.mounts
        if not f"{mount.destination}/".startswith(_SYSTEM)
    }
    for place in places.values():
        # They end up in shell commands, JSON and `#!` lines.
        if not re.fullmatch(r"[A-Za-z0-9_./+@-]+", place):
            raise BuildFailure(
                Cause.HOST,
                f"--engine none cannot work in {place}.",
                hint="Keep builder and its cache in paths of only letters, digits and ._+@-",
            )
    paths = re.compile(rf"(?<![\w./-])({'|'.join(map(re.escape, places))})(?![\w.-])")
    return lambda text: paths.sub(lambda path: places[path[1]], text)


def _environment(spec: SandboxSpec, relocate: Callable[[str], str], mark: str) -> dict[str, str]:
    variables = {name: relocate(value) for name, value in spec.environment.items()}
    variables[processes.MARK] = mark
    for mount in spec.mounts:
        if mount.destination == variables.get("TMPDIR"):
            variables["TMPDIR"] = str(mount.source)
        elif mount.destination.endswith("/specs"):
            wrappers = _wrap_compilers(spec, mount.source, make_folder(spec.scratch / mark))
            variables["PATH"] = f"{wrappers}:{variables['PATH']}"
    if os.uname().machine != spec.platform.machine:
        # A 64-bit kernel under a 32-bit system would give the wheel its own name.
        variables["_PYTHON_HOST_PLATFORM"] = f"linux-{spec.platform.machine}"
    return variables


def _wrap_compilers(spec: SandboxSpec, specs: Path, folder: Path) -> Path:
    """Compilers that read `specs` and record the guest's paths, as those in a sandbox do."""
    flags = [f"-specs={specs}"]
    flags += (
        f"-ffile-prefix-map={mount.source.resolve()}={mount.destination}"
        for mount in spec.mounts
        if mount.source.is_dir()
    )
    for name in (*_COMPILERS, *(f"{spec.platform.triplet}-{name}" for name in _COMPILERS)):
        if real := shutil.which(name, path=os.defpath):
            put_file(folder, name, f'#!/bin/sh\nexec {shlex.join([real, *flags])} "$@"\n', 0o755)
    return folder


def _end(process: "subprocess.Popen[bytes]", mark: str) -> None:
    """Only what descends from our own child, or carries its mark, is ever signalled."""
    if process.poll() is None:
        for inside in processes.descendants(process.pid):
            processes.kill(inside.pid)
        process.kill()
    deadline = time.monotonic() + 10
    while processes.kill_marked(mark) and time.monotonic() < deadline:
        time.sleep(0.01)
