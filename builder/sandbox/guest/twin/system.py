"""What the twin's processes learn from the kernel and the C library."""

from __future__ import annotations

import posix
import time

from .arithmetic import c_call
from .fallback import exec_emulated, fall_back_to_qemu, read
from .wrapping import after_import, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_NO_RANDOM_ADDRESSES = 0x0040000
_OPEN_FLAGS = ("O_DIRECTORY", "O_NOFOLLOW", "O_DIRECT", "O_LARGEFILE")
"""Those that ARM numbers otherwise."""
_SAME_EVERYWHERE = (
    *("CS_GNU_LIBC_VERSION", "CS_GNU_LIBPTHREAD_VERSION", "CS_PATH", "SC_ARG_MAX", "SC_CLK_TCK"),
    *("SC_AVPHYS_PAGES", "SC_PHYS_PAGES", "SC_PAGESIZE", "SC_PAGE_SIZE", "SC_IOV_MAX"),
    *("SC_NPROCESSORS_CONF", "SC_NPROCESSORS_ONLN", "SC_OPEN_MAX", "SC_SEM_NSEMS_MAX"),
)


def install(ctypes: Any, facts: dict[str, Any]) -> None:
    # Process 1 hands this down. As under QEMU, objects then have the same addresses in each run,
    # and so the same order. A filter around builder itself may refuse it.
    if c_call(ctypes, "libc.so.6", "personality", _NO_RANDOM_ADDRESSES) == -1:
        exec_emulated(facts["emulated_python"])
    wrap(posix, "uname", lambda _: posix.uname_result(read("/etc/uname").decode().splitlines()))
    wrap(posix, "sysconf confstr", _if_the_same_everywhere)
    _use_the_targets_constants(facts["constants"])
    if facts["wider_time"]:
        wrap(time, "ctime gmtime localtime mktime", _unless_it_overflows)
        wrap(posix, "utime", _unless_it_overflows)
    if posix.environ.get(b"LD_PRELOAD"):
        fall_back_to_qemu("is run with LD_PRELOAD")


def _use_the_targets_constants(constants: dict[str, dict[str, int]]) -> None:
    bits = {constants["posix"][name]: getattr(posix, name) for name in _OPEN_FLAGS}

    def open_with_own_flags(
        function: Any, /, path: Any, flags: int, *rest: Any, **more: Any
    ) -> Any:
        own = sum(ours for theirs, ours in bits.items() if flags & theirs)
        return function(path, flags & ~sum(bits) | own, *rest, **more)

    def replace(module: Any) -> None:
        own = [name for name, value in vars(module).items() if isinstance(value, int)]
        for name in set(own) - set(constants[module.__name__]):
            delattr(module, name)
        vars(module).update(constants[module.__name__])

    def adjust_locale(module: Any) -> None:
        unknown = {module.CHAR_MAX: constants["_locale"]["CHAR_MAX"]}

        def localeconv(function: Any) -> Any:
            return {k: unknown.get(v, v) if type(v) is int else v for k, v in function().items()}

        wrap(module, "localeconv", localeconv)
        replace(module)

    wrap(posix, "open", open_with_own_flags)
    replace(posix)
    after_import("mmap", replace)
    after_import("_locale", adjust_locale)


def _if_the_same_everywhere(function: Any, name: Any) -> Any:
    if name not in _SAME_EVERYWHERE:
        fall_back_to_qemu(f"calls {function.__name__}({name!r})")
    return function(name)


def _unless_it_overflows(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    try:
        return function(*arguments, **keywords)
    except OverflowError:
        fall_back_to_qemu("handles a time that needs 64 bits")
