"""Shows the target's program to whoever reads the interpreter's file, which holds the twin."""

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
_twin: list[tuple[int, ...]] = []


def install(python: str, emulated_python: str) -> None:
    _twin.append(_stat(python)[1:3])

    def on_the_targets_file(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if arguments and _is_the_twin(arguments[0]):
            arguments = (emulated_python, *arguments[1:])
        return function(*arguments, **keywords)

    wrap(_io, "open", on_the_targets_file)
    wrap(posix, "open", on_the_targets_file)
    wrap(posix, "system posix_spawn posix_spawnp", _start_unless_it_reads_the_twin)
    after_import(
        "_posixsubprocess", lambda it: wrap(it, "fork_exec", _start_unless_it_reads_the_twin)
    )


def _is_the_twin(path: Any) -> bool:
    if isinstance(path, int):
        return False
    try:
        text = _text(path)
        name = text.rpartition("/")[2]
        if text.startswith("/proc/") and name in _ABOUT_THE_PROCESS:
            give_way(f"reads {text}")
        return name.startswith(("python", "exe")) and _stat(path)[1:3] in _twin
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


def _text(path: Any) -> str:
    text = posix.fspath(path)
    return text if isinstance(text, str) else text.decode(errors="surrogateescape")
