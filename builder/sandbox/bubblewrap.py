"""The bubblewrap engine: namespaces only, with no daemon and no privilege."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from builder.errors import BuildFailure, Cause
from builder.platforms import Platform
from builder.sandbox import programs
from builder.sandbox.emulation import (
    NEW_NAMESPACES,
    Emulator,
    emulator_for,
    explain_namespaces,
    missing_program,
    qemu_environment,
)
from builder.sandbox.processes import descendants, kill
from builder.sandbox.protocol import USER_ID, SandboxSpec, Started
from builder.util.text import printable_lines

_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
    *("--uid", str(USER_ID), "--gid", str(USER_ID), "--die-with-parent", "--as-pid-1"),
)


class Bubblewrap:
    name = "bwrap"
    isolated = True

    def __init__(self, platform: Platform, own_qemu: Emulator | None = None) -> None:
        """Raises BuildFailure, with the way out, unless a trial sandbox starts."""
        if not (program := programs.which("bwrap")):
            raise missing_program("bwrap", "bubblewrap")
        self._program = program
        self._emulator = own_qemu or emulator_for(platform)
        self.emulated = self._emulator is not None
        self._prefix = self._emulator.registration() if self._emulator else []
        if self._prefix:
            if not shutil.which("unshare"):
                raise missing_program("unshare", "util-linux")
            self._prefix[:0] = NEW_NAMESPACES
        trial = [*self._prefix, program, *_ISOLATION, "--ro-bind", "/", "/", "--proc", "/proc"]
        try:
            result = subprocess.run([*trial, "true"], capture_output=True, timeout=60)
        except subprocess.TimeoutExpired:
            hint = "Look for a network file system that no longer answers."
            raise BuildFailure(Cause.HOST, "A trial sandbox hung.", hint=hint) from None
        if result.returncode:
            raise _explain(printable_lines(result.stderr))

    def describe_emulator(self) -> str | None:
        return self._emulator.describe() if self._emulator else None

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
        # A session of its own keeps the guest away from the user's terminal.
        session = ["setsid", "--ctty"] if terminal else []
        with subprocess.Popen(
            [*session, *self._prefix, self._program, *_arguments(spec), "--", *argv],
            stdin=stdin,
            stdout=output,
            stderr=subprocess.STDOUT,
            env={"PATH": os.environ.get("PATH", os.defpath)},
            start_new_session=not terminal,
            umask=0o022,
        ) as process:
            try:
                yield Started(process, lambda: process.pid)
            finally:
                _end(process)


def _arguments(spec: SandboxSpec) -> list[str]:
    arguments = [*_ISOLATION, "--hostname", spec.platform.hostname, "--chdir", "/", "--clearenv"]
    if spec.network:
        arguments.append("--share-net")
    arguments += ["--ro-bind", str(spec.root), "/", "--proc", "/proc", "--dev", "/dev"]
    for mount in spec.mounts:
        arguments += ["--bind" if mount.writable else "--ro-bind", str(mount.source)]
        arguments.append(mount.destination)
    for name, value in sorted({**spec.environment, **qemu_environment(spec.platform)}.items()):
        arguments += ["--setenv", name, value]
    return [*arguments, "--remount-ro", "/dev"]


def _end(process: "subprocess.Popen[bytes]") -> None:
    # Ending process 1 ends its namespace, and bwrap exits only when that is done. It may not have
    # forked yet, and killing bwrap itself just then would leave its child waiting for ever.
    deadline = time.monotonic() + 10
    while process.poll() is None and time.monotonic() < deadline:
        for first in descendants(process.pid)[:1]:
            kill(first.pid)
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.05)
    if process.returncode is None:
        os.killpg(process.pid, signal.SIGKILL)


def _explain(lines: Sequence[str]) -> BuildFailure:
    if any("Unknown option" in line for line in lines):
        message, hint = "bubblewrap is too old.", "Install bubblewrap 0.8 or later."
    elif failure := explain_namespaces(lines):
        return failure
    else:
        message = "bubblewrap cannot make a sandbox here."
        hint = "Allow user namespaces: in a container, start it with --privileged."
    return BuildFailure(Cause.HOST, message, hint=hint, lines=lines)
