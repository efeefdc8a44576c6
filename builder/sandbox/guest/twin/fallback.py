"""How a process of the twin hands its work to the emulated Python."""

from __future__ import annotations

import posix
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

REQUEST = "/dev/shm/.emulate"
"""A link whose text is the program, a tab and the reason. Making it needs no descriptor."""

_SIGKILL = 9
_open, _symlink, _kill = posix.open, posix.symlink, posix.kill


def read(path: str) -> bytes:
    descriptor, content = _open(path, posix.O_RDONLY), b""
    while chunk := posix.read(descriptor, 1 << 16):
        content += chunk
    posix.close(descriptor)
    return content


_ARGV = read("/proc/self/cmdline").split(b"\0")[:-1]
_SCRIPT = sys.argv[0] or "-"
_MODULE = _ARGV[-len(sys.argv)].decode(errors="replace").removeprefix("-m")


def program() -> str:
    """Name what this process runs. The choice between twin and emulation is made for each name."""
    if _SCRIPT == "/.builder/launch.py":
        return "the build backend"
    if _SCRIPT.startswith("-"):
        return f"python -m {_MODULE}" if _SCRIPT == "-m" else f"python {_SCRIPT}"
    return _SCRIPT.rpartition("/")[2]


def exec_emulated(python: str) -> NoReturn:
    posix.execv(python, _ARGV)


def fall_back_to_qemu(reason: str, subject: str = "") -> NoReturn:
    """End the whole build, so that nothing can catch this and go on with a wrong answer.

    `subject` is what needs QEMU, if that is more than this program.
    """
    try:
        _symlink(f"{subject or program():.200}\t{reason:.200}".encode(errors="replace"), REQUEST)
    finally:
        try:
            _kill(-1, _SIGKILL)
        finally:
            _kill(posix.getpid(), _SIGKILL)
            posix._exit(1)
