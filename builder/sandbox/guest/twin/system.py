"""What the twin's processes learn from the kernel, and from the interpreter's own file."""

from __future__ import annotations

import _io
import posix
import sys
import time

from .arithmetic import c_call
from .fallback import give_way, read, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_NO_RANDOM_ADDRESSES = 0x0040000
_ABOUT_THE_PROCESS = ("auxv", "maps", "smaps")
_READERS = {
    *("cat", "cmp", "cp", "dd", "file", "head", "hexdump", "install", "ldd", "md5sum", "nm"),
    *("objdump", "od", "readelf", "sha1sum", "sha256sum", "stat", "strings", "wc", "xxd"),
}
_SEPARATORS = str.maketrans("\"'`;|&()<>", " " * 10)
_stat = posix.stat
_OWN_FILE = _stat("/proc/self/exe")[1:3]


def install(ctypes: Any, facts: dict[str, Any]) -> None:
    if posix.getpid() == 1:
        # As under QEMU, objects then have the same addresses, and so the same order, in each run.
        c_call(ctypes, "libc.so.6", "personality", _NO_RANDOM_ADDRESSES)

    def on_the_targets_file(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if arguments and _is_the_twin(arguments[0]):
            arguments = (facts["emulated_python"], *arguments[1:])
        return function(*arguments, **keywords)

    wrap(_io, "open", on_the_targets_file)
    wrap(posix, "open", on_the_targets_file)
    wrap(posix, "uname", lambda _: posix.uname_result(read("/etc/uname").decode().splitlines()))
    wrap(posix, "system posix_spawn posix_spawnp", _start_unless_it_reads_the_twin)
    if facts["wider_time"]:
        wrap(time, "ctime gmtime localtime mktime", _unless_it_overflows)
        wrap(posix, "utime", _unless_it_overflows)
    if posix.environ.get(b"LD_PRELOAD"):
        give_way("is run with LD_PRELOAD")


def guard_subprocess(module: Any) -> None:
    wrap(module, "fork_exec", _start_unless_it_reads_the_twin)


def _is_the_twin(path: Any) -> bool:
    try:
        text = _text(path)
        name = text.rpartition("/")[2]
        if text.startswith("/proc/") and name in _ABOUT_THE_PROCESS:
            give_way(f"reads {text}")
        return name.startswith(("python", "exe")) and _stat(path)[1:3] == _OWN_FILE
    except (OSError, TypeError, ValueError):
        return False


def _start_unless_it_reads_the_twin(start: Any, /, *arguments: Any, **keywords: Any) -> Any:
    lists = (each if isinstance(each, (list, tuple)) else [each] for each in arguments[:2])
    paths = (str, bytes, getattr(sys.modules.get("os"), "PathLike", str))
    texts = [_text(word) for each in lists for word in each if isinstance(word, paths)]
    words = " ".join(texts).translate(_SEPARATORS).split()
    if words and not _is_the_twin(words[0]):
        readers = [word for word in words if word.rpartition("/")[2] in _READERS]
        if readers and any(map(_is_the_twin, words[words.index(readers[0]) :])):
            give_way(f"runs {readers[0]} on the interpreter's file")
    return start(*arguments, **keywords)


def _unless_it_overflows(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    try:
        return function(*arguments, **keywords)
    except OverflowError:
        give_way("handles a time that needs 64 bits")


def _text(path: Any) -> str:
    text = posix.fspath(path)
    return text if isinstance(text, str) else text.decode(errors="surrogateescape")
