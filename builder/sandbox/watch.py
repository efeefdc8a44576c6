"""Holds a sandbox to its limits by looking at /proc, which needs no cgroup and no privilege."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from builder.errors import BuildFailure, Cause
from builder.sandbox.processes import Process, descendants
from builder.sandbox.protocol import Limits
from builder.settings import Settings
from builder.util.files import disk_usage, require_room
from builder.util.memory import machine_memory
from builder.util.text import format_size

_DEFAULT_SECONDS = 6 * 3600
_LOG_LINE_OVERHEAD = 27
_LEAST_DISK_PAUSE = 0.5


def limits_for(
    settings: Settings,
    *,
    seconds: float | None = None,
    memory: int | None = None,
    subject: str = Limits.subject,
) -> Limits:
    """The user's limits, else the given ones, else the defaults."""
    return Limits(
        seconds=settings.timeout or seconds or _DEFAULT_SECONDS,
        memory=settings.memory or memory or machine_memory() * 4 // 5,
        processes=settings.max_processes,
        disk=settings.max_disk,
        output=settings.max_output,
        subject=subject,
    )


class Watch:
    def __init__(
        self, limits: Limits, top_pid: Callable[[], int | None], folders: Sequence[Path]
    ) -> None:
        self.peak_memory = 0
        self._limits = limits
        self._top_pid = top_pid
        self._folders = folders
        self._seconds = 0.0
        self._output = 0
        self._next_process_check = 0.0
        self._next_disk_check = time.monotonic() + _LEAST_DISK_PAUSE

    def count_output(self, chunk: bytes) -> None:
        # Timestamps count too, or a flood of empty lines would make a log many times the limit.
        self._output += len(chunk) + _LOG_LINE_OVERHEAD * (chunk.count(b"\n") + chunk.count(b"\r"))
        if self._output > self._limits.output:
            size = format_size(self._limits.output)
            raise self._over(Cause.LIMIT, f"printed more than {size}", "--max-output")

    def check(self, elapsed: float) -> None:
        """Raise if a limit is passed, after `elapsed` more seconds of running."""
        self._seconds += elapsed
        if self._seconds > self._limits.seconds:
            raise self._over(
                Cause.TIMEOUT, f"ran for more than {self._limits.seconds:g} s", "--timeout"
            )
        if (start := time.monotonic()) >= self._next_process_check:
            self._check_processes()
            self._next_process_check = start + min(1, max(0.1, _pause_after(start)))
        if (start := time.monotonic()) >= self._next_disk_check:
            self.check_disk()
            self._next_disk_check = start + max(_LEAST_DISK_PAUSE, _pause_after(start))

    def check_disk(self) -> None:
        if sum(map(disk_usage, self._folders)) > self._limits.disk:
            raise self.over_disk()
        for folder in self._folders:
            with suppress(OSError):
                require_room(folder)

    def _check_processes(self) -> None:
        top = self._top_pid()
        processes = descendants(top) if top else []
        if sum(process.threads for process in processes) > self._limits.processes:
            raise self.over_processes()
        memory = sum(process.resident for process in processes)
        if memory > self._limits.memory:
            memory = sum(map(_fair_share, processes))
        self.peak_memory = max(self.peak_memory, memory)
        if memory > self._limits.memory:
            raise self.over_memory()

    def over_disk(self) -> BuildFailure:
        size = format_size(self._limits.disk)
        return self._over(Cause.LIMIT, f"used more than {size} of disk", "--max-disk")

    def over_processes(self) -> BuildFailure:
        count = self._limits.processes
        return self._over(Cause.LIMIT, f"ran more than {count} processes", "--max-processes")

    def over_memory(self) -> BuildFailure:
        size = format_size(self._limits.memory)
        return self._over(Cause.OUT_OF_MEMORY, f"needed more than {size} of memory", "--memory")

    def _over(self, cause: Cause, what: str, flag: str) -> BuildFailure:
        message = f"{self._limits.subject} {what}, and was stopped."
        return BuildFailure(cause, message, hint=f"If it needs that much, raise {flag}.")


def _pause_after(start: float) -> float:
    """Return the pause that holds a look like the one begun at `start` to 2% of a core."""
    return 50 * (time.monotonic() - start)


def _fair_share(process: Process) -> int:
    """Resident bytes with shared pages counted once. Too slow to ask for every time."""
    try:
        rollup = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
        return int(rollup.partition("\nPss:")[2].split()[0]) * 1024
    except PermissionError:
        return process.resident
    except (OSError, IndexError):
        return 0
