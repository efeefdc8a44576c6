"""Locks on files, which threads and processes respect, and which end with their holder."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

_LONGEST_PAUSE = 0.1


def refusals(file: BinaryIO, *, shared: bool = False) -> Iterator[None]:
    """Lock an open file. Yield each time that another has it, so that the caller may give up."""
    pause = 0.001
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            return
        yield
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


def suspended_holder(file: BinaryIO) -> int | None:
    """Return the id of a process that has this file locked and is suspended, as by Ctrl-Z."""
    inode = f":{os.fstat(file.fileno()).st_ino}"
    with suppress(OSError):
        for line in Path("/proc/locks").read_text().splitlines():
            *_, pid, place, _start, _end = line.split()
            holds = place.endswith(inode) and "->" not in line
            if holds and b"\nState:\tT" in Path(f"/proc/{pid}/status").read_bytes():
                return int(pid)
    return None
