"""What the twin's processes learn from the kernel."""

from __future__ import annotations

import posix
import time

from .arithmetic import c_call
from .fallback import give_way, read
from .wrapping import wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_NO_RANDOM_ADDRESSES = 0x0040000


def install(ctypes: Any, facts: dict[str, Any]) -> None:
    if posix.getpid() == 1:
        # As under QEMU, objects then have the same addresses, and so the same order, in each run.
        c_call(ctypes, "libc.so.6", "personality", _NO_RANDOM_ADDRESSES)
    wrap(posix, "uname", lambda _: posix.uname_result(read("/etc/uname").decode().splitlines()))
    if facts["wider_time"]:
        wrap(time, "ctime gmtime localtime mktime", _unless_it_overflows)
        wrap(posix, "utime", _unless_it_overflows)
    if posix.environ.get(b"LD_PRELOAD"):
        give_way("is run with LD_PRELOAD")


def _unless_it_overflows(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    try:
        return function(*arguments, **keywords)
    except OverflowError:
        give_way("handles a time that needs 64 bits")
