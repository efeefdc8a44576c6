"""How much memory this process may use."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MEMORY_PER_JOB = 10**9
"""What one compiler is expected to need."""


def machine_memory(system: Path = Path("/")) -> int:
    """Return the machine's memory, or the least that any cgroup around this process allows."""
    return min([_meminfo(system, "MemTotal"), *_cgroup_limits(system)])


def available_memory() -> int:
    """Return the memory that the kernel could give out now without swapping."""
    return _meminfo(Path("/"), "MemAvailable")


def _meminfo(system: Path, key: str) -> int:
    lines = map(str.split, (system / "proc/meminfo").read_text().splitlines())
    return next(int(words[1]) * 1024 for words in lines if words[0] == f"{key}:")


def _cgroup_limits(system: Path) -> Iterator[int]:
    memberships = system / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, group = line.split(":", 2)
        is_v1 = "memory" in controllers.split(",")
        if controllers and not is_v1:
            continue
        top = system / "sys/fs/cgroup" / ("memory" if is_v1 else "")
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            limit = top / folder / ("memory.limit_in_bytes" if is_v1 else "memory.max")
            with suppress(OSError, ValueError):  # No limit reads as "max".
                yield int(limit.read_text())
