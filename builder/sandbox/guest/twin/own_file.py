"""Shows the target's program to whoever reads the file of the twin, or of another host tool."""

from __future__ import annotations

import _io
import posix
import sys

from .fallback import give_way
from .wrapping import after_import, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_ABOUT_THE_PROCESS = ("auxv", "maps", "smaps")
_READERS = {
    *("cat", "cmp", "cp", "dd", "file", "head", "hexdump", "install", "ldd", "md5sum", "nm"),
    *("objdump", "od", "readelf", "sha1sum", "sha256sum", "stat", "strings", "wc", "xxd"),
}
_SEPARATORS = str.maketrans("\"'`;|&()<>", " " * 10)
_stat = posix.stat
_names = {"exe", "sh"}
_originals: dict[tuple[int, ...], str] = {}


def install(replaced: list[str], emulated_root: str) -> None:
    for path in replaced:
        if posix.access(path, posix.F_OK):
            _names.add(path.rpartition("/")[2])
            _originals[_stat(path)[1:3]] = emulated_root + path
    wrap(_io, "open", _open_the_original)
    wrap(posix, "open", _open_the_original)
    wrap(posix, "system posix_spawn posix_spawnp", _start_unless_it_reads_one)
    after_import("_posixsubprocess", lambda it: wrap(it, "fork_exec", _start_unless_it_reads_one))


def _open_the_original(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if arguments and (original := _original(arguments[0])):
        arguments = (original, *arguments[1:])
    return function(*arguments, **keywords)


def _original(path: Any) -> str | None:
    """Return the target's file, if `path` leads to one that a host tool has replaced."""
    try:
        text = _text(path)
        name = text.rpartition("/")[2]
        if text.startswith("/proc/") and name in _ABOUT_THE_PROCESS:
            give_way(f"reads {text}")
        if name in _names or name.startswith("python"):
            return _originals.get(_stat(path)[1:3])
    except (OSError, TypeError, ValueError):
        pass
    return None


def _start_unless_it_reads_one(start: Any, /, *arguments: Any, **keywords: Any) -> Any:
    command = next((each for each in arguments[:2] if isinstance(each, (list, tuple))), arguments)
    paths = (str, bytes, getattr(sys.modules.get("os"), "PathLike", str))
    texts = (_text(word) for word in command if isinstance(word, paths))
    reader = ""
    for word in " ".join(texts).translate(_SEPARATORS).split():
        if word.rpartition("/")[2] in _READERS:
            reader = word
        elif reader and _original(word):
            give_way(f"runs {reader} on {word}")
    return start(*arguments, **keywords)


def _text(path: Any) -> str:
    text = posix.fspath(path)
    return text if isinstance(text, str) else text.decode(errors="surrogateescape")
