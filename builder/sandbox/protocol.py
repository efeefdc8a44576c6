"""What a sandbox is, whichever engine provides it."""

import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from builder.platforms import Platform

USER = "builder"
USER_ID = 1000
HOME = f"/home/{USER}"
GUEST_CODE = "/.builder"
"""Where `builder/sandbox/guest` appears inside."""

OnOutput = Callable[[tuple[str, ...]], None]


@dataclass(frozen=True)
class Mount:
    source: Path
    destination: str
    writable: bool = False


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory: int
    processes: int
    disk: int
    output: int
    subject: str = "The build"
    """What a message says has passed a limit."""


@dataclass(frozen=True)
class SandboxSpec:
    """All that a guest sees. The root is read-only and has a place for each mount."""

    root: Path
    platform: Platform
    mounts: Sequence[Mount]
    environment: Mapping[str, str]
    scratch: Path
    """A folder that lasts as long as the sandbox, for the engine's own files."""
    network: bool = False
    most_processes: int | None = None
    """For an engine that can have the kernel refuse more."""


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    cwd: str = "/"
    environment: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    """Text to write first, by path. The host itself never writes where a guest can."""


class Sandbox(Protocol):
    """Stays open for many commands. A limit raises BuildFailure, after ending every process."""

    @property
    def peak_memory(self) -> int: ...

    def wait_until_ready(self) -> None: ...

    def run(self, command: Command, on_output: OnOutput) -> int:
        """Run a command and end all that it began. Return its status, negative for a signal."""


@dataclass(frozen=True)
class Started:
    process: "subprocess.Popen[bytes]"
    top_pid: Callable[[], int | None]
    """The host's id of a process from which all those inside descend."""
    relocate: Callable[[str], str] = str
    """Turns the guest's paths in a text into real ones, for an engine that mounts nothing."""


class Engine(Protocol):
    """A way to start one program in a root."""

    @property
    def name(self) -> str: ...

    @property
    def emulated(self) -> bool: ...

    @property
    def isolated(self) -> bool: ...

    def describe_emulator(self) -> str | None: ...

    def start(
        self,
        spec: SandboxSpec,
        argv: Sequence[str],
        *,
        stdin: int | None,
        output: int | None,
        terminal: bool = False,
    ) -> AbstractContextManager[Started]:
        """Start `argv` as process 1. Leaving the context, or our death, ends all that it began.

        `stdin` and `output` are as for Popen. With `terminal`, they are a pseudo-terminal that
        the guest may control.
        """
