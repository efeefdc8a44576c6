"""The host's end of an open sandbox: sends requests to the agent, and watches what follows."""

import marshal
import os
import select
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from builder.errors import BuildFailure, Cancelled, Cause
from builder.sandbox.emulation import qemu_environment
from builder.sandbox.protocol import (
    GUEST_CODE,
    Command,
    Engine,
    Limits,
    OnOutput,
    Sandbox,
    SandboxSpec,
    Started,
)
from builder.sandbox.watch import Watch
from builder.util.text import printable_lines

_LONGEST_LINE = 1 << 16
_MARSHAL_VERSION = 4  # Every Python since 3.4 reads it.
_TICK_MS = 100
# The kernel's limit is a backstop above ours, so that the watch sees ours passed and names it.
_PROCESS_HEADROOM = 64


@contextmanager
def open_sandbox(
    engine: Engine,
    spec: SandboxSpec,
    limits: Limits,
    *,
    cancel: threading.Event | None = None,
    cores: int | None = None,
    python: str | None = None,
) -> Iterator[Sandbox]:
    """Start a sandbox, without waiting for it.

    Any thread can end the running command by setting `cancel`. `cores` bounds the cores that it
    may use, which is how ninja is kept from starting more compilers than there is memory for.
    `python` runs the agent in place of the target's own.
    """
    marker = f"\x01{os.urandom(12).hex()}:"
    spec = replace(spec, most_processes=limits.processes + _PROCESS_HEADROOM)
    variables = sorted({*spec.environment, *qemu_environment(spec.platform)})
    argv = [
        python or spec.platform.python_path,
        "-ISB",
        f"{GUEST_CODE}/agent.py",
        *(marker, str(cores or 0), str(spec.most_processes), *variables),
    ]
    with engine.start(spec, argv, stdin=subprocess.PIPE, output=subprocess.PIPE) as started:
        folders = [mount.source for mount in spec.mounts if mount.writable]
        yield _Session(started, marker, Watch(limits, started.top_pid, folders), cancel)


def run_tool(
    engine: Engine,
    spec: SandboxSpec,
    argv: Sequence[str],
    *,
    seconds: float = 1800,
    limits: Limits | None = None,
    is_hosts: bool = False,
) -> tuple[int, list[str]]:
    """Run one of the root's or the host's programs, never a package's. Return status and output."""
    # QEMU passes a crash on by signalling itself, and as process 1 it would wait for ever.
    parent = () if is_hosts else ("sh", "-c", '"$@"; exit', "sh")
    return run_as_init(engine, spec, [*parent, *argv], name=argv[0], seconds=seconds, limits=limits)


def run_as_init(
    engine: Engine,
    spec: SandboxSpec,
    argv: Sequence[str],
    *,
    name: str,
    seconds: float,
    limits: Limits | None = None,
) -> tuple[int, list[str]]:
    """Run a program as process 1, which needs no shell in the root."""
    with engine.start(spec, argv, stdin=subprocess.DEVNULL, output=subprocess.PIPE) as started:
        folders = [mount.source for mount in spec.mounts if mount.writable]
        watch = limits and Watch(limits, started.top_pid, folders)
        last_look = start = time.monotonic()
        while last_look - start < seconds:
            with suppress(subprocess.TimeoutExpired):
                output, _ = started.process.communicate(timeout=_TICK_MS / 1000)
                return started.process.returncode, list(printable_lines(output))
            now = time.monotonic()
            if watch:
                watch.check(now - last_look)
            last_look = now
    raise BuildFailure(Cause.HOST, f"{name} hung in the target's root.")


def check_tool(
    engine: Engine,
    spec: SandboxSpec,
    argv: Sequence[str],
    limits: Limits | None = None,
    *,
    is_hosts: bool = False,
) -> list[str]:
    """`run_tool`, for a program that fails only when this machine is at fault."""
    status, lines = run_tool(engine, spec, argv, limits=limits, is_hosts=is_hosts)
    if status:
        raise _broken(f"{argv[0]} failed in the target's root", lines)
    return lines


def _broken(what: str, lines: Sequence[str]) -> BuildFailure:
    return BuildFailure(Cause.HOST, f"{what}.", hint="Run `builder doctor`.", lines=lines[-10:])


class _Session:
    def __init__(
        self, started: Started, marker: str, watch: Watch, cancel: threading.Event | None
    ) -> None:
        pipes = (started.process.stdin, started.process.stdout)
        self._requests, self._replies = (pipe.fileno() for pipe in pipes if pipe)
        os.set_blocking(self._requests, False)
        self._marker = marker.encode()
        self._relocate = started.relocate
        self._watch = watch
        self._cancel = cancel
        self._unread = b""
        self._ready = False

    @property
    def peak_memory(self) -> int:
        return self._watch.peak_memory

    def wait_until_ready(self) -> None:
        if not self._ready:
            lines: list[str] = []
            if self._exchange(b"", lines.extend) is None:
                raise _broken("The sandbox did not start", lines)
            self._ready = True

    def run(self, command: Command, on_output: OnOutput) -> int:
        real = self._relocate
        request = {
            "argv": list(map(real, command.argv)),
            "cwd": real(command.cwd),
            "environment": {name: real(text) for name, text in command.environment.items()},
            # A hook's request names paths. Other files, such as patches, must stay as they are.
            "files": {
                real(path): real(text) if path.endswith(".json") else text
                for path, text in command.files.items()
            },
        }
        self.wait_until_ready()
        status = self._exchange(marshal.dumps(request, _MARSHAL_VERSION), on_output)
        if status is None:
            raise _broken("The sandbox ended in the middle of a command", ())
        self._watch.check_disk()  # A quick command ends before the watch has looked.
        return status

    def _exchange(self, unsent: bytes, on_output: OnOutput) -> int | None:
        """Send a request and pass on output until the status comes, or the sandbox is gone."""
        last_look = time.monotonic()
        while (status := self._take_status(on_output)) is None:
            if self._cancel and self._cancel.is_set():
                raise Cancelled
            now = time.monotonic()
            self._watch.check(now - last_look)
            last_look = now
            pipes = select.poll()
            pipes.register(self._replies, select.POLLIN)
            if unsent:
                pipes.register(self._requests, select.POLLOUT)
            ready = dict(pipes.poll(_TICK_MS))
            if self._requests in ready:
                with suppress(BlockingIOError, BrokenPipeError):
                    unsent = unsent[os.write(self._requests, unsent) :]
            if self._replies in ready:
                chunk = os.read(self._replies, 1 << 16)
                if not chunk:
                    on_output(printable_lines(self._unread))
                    return None
                self._watch.count_output(chunk)
                self._unread += chunk
        return status

    def _take_status(self, on_output: OnOutput) -> int | None:
        """Pass on the whole lines that have come. The agent's reply may end the last of them."""
        text, marker, rest = self._unread.partition(self._marker)
        status = None
        if marker and b"\n" in rest:
            number, _, self._unread = rest.partition(b"\n")
            status = int(number) if len(number) < 5 and number.removeprefix(b"-").isdigit() else 1
        else:
            end = self._unread.rfind(b"\n") + 1
            if len(self._unread) - end > _LONGEST_LINE:
                end = len(self._unread) - len(self._marker) - 8
            text, self._unread = self._unread[:end], self._unread[end:]
        if text:
            on_output(printable_lines(text))
        return status
