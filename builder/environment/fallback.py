"""How the host learns that a program of a build needs the emulated Python, and not the twin."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from builder.sandbox.protocol import Command, OnOutput, Sandbox
from builder.targets.host_speed.programs import EVERY_PROGRAM, EVERY_TOOL
from builder.targets.host_speed.twin import LARGE_PROGRAMS, SMALL_PROGRAMS
from builder.util.text import printable

ABANDONED = 256
"""The status of a command that is to be run again. No process can end with it."""

Emulated = Mapping[str, str]
"""The programs that get the emulated Python, each with the reason."""

_MOST_RESTARTS = 4
_CRASHES = (-4, -6, -7, -11)


@dataclass(frozen=True)
class Fallback:
    """A program that the twin could not answer truly."""

    program: str
    reason: str

    def added_to(self, emulated: Emulated) -> Emulated:
        """Return what to emulate in the next attempt.

        Where two small programs need it, as when they import NumPy, more are likely to. Each would
        cost a restart, late in the build, so all of them are emulated from then on.
        """
        if self.program == EVERY_TOOL:
            return {EVERY_PROGRAM: self.reason, EVERY_TOOL: self.reason}
        several = f"several need it, such as {self.program}, which {self.reason}"
        is_small = self.program not in (*LARGE_PROGRAMS, EVERY_PROGRAM)
        name = SMALL_PROGRAMS if is_small and set(emulated) - set(LARGE_PROGRAMS) else self.program
        if name in emulated or len(emulated) >= _MOST_RESTARTS:
            return {EVERY_PROGRAM: several}
        return {**emulated, name: several if name == SMALL_PROGRAMS else self.reason}


def describe(program: str, reason: str) -> str:
    """Return the log's line for one entry of `Emulated`."""
    if program == EVERY_TOOL:
        return f"Running {program} under QEMU: {reason}."
    subject = "" if program in (EVERY_PROGRAM, SMALL_PROGRAMS) else "it "
    return f"Running {program} on the emulated Python: {subject}{reason}."


@dataclass
class TwinSandbox:
    """A sandbox in which a command fails, and `fallback` is set, if a program needs QEMU."""

    sandbox: Sandbox
    shared_memory: Path
    """The host's place for the guest's /dev/shm."""
    fallback: Fallback | None = None

    @property
    def peak_memory(self) -> int:
        return self.sandbox.peak_memory

    def wait_until_ready(self) -> None:
        self.sandbox.wait_until_ready()

    def run(self, command: Command, on_output: OnOutput) -> int:
        overflows: list[str] = []

        def watch(lines: tuple[str, ...]) -> None:
            overflows.extend(_time_overflows(lines)[: not overflows])
            on_output(lines)

        status = self.sandbox.run(command, watch)
        if status in _CRASHES or (status and overflows):
            reason = "the build failed in a way that the twin can cause"
            self.fallback = Fallback(EVERY_PROGRAM, reason)
        with suppress(OSError):
            program, _, reason = os.readlink(self.shared_memory / ".emulate").partition("\t")
            self.fallback = Fallback(printable(program[:200]), printable(reason[:200]))
        return ABANDONED if self.fallback else status


def _time_overflows(lines: Sequence[str]) -> list[str]:
    return [line for line in lines if "out of range for platform time_t" in line]
