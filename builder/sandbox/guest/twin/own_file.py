"""Shows the target's program to whoever reads the file of the twin, or of another host tool."""

from __future__ import annotations

import _io
import posix
import sys

from .fallback import fall_back_to_qemu
from .wrapping import after_import, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_ABOUT_THE_PROCESS = ("auxv", "maps", "smaps")
_READERS = {
    *("base64", "cat", "cksum", "cmp", "cp", "dd", "head", "hexdump", "install", "md5sum", "nm"),
    *("od", "sha1sum", "sha256sum", "sha512sum", "stat", "strings", "tar", "wc", "xxd"),
}
_SEPARATORS = str.maketrans(dict.fromkeys("\"'`()<>", " ") | dict.fromkeys(";|&\n", " ; "))
_stat = posix.stat
_facts: dict[str, Any] = {}
_places: dict[tuple[int, ...], str] = {}
"""Where each of the host's files is mounted, by inode and device."""


def install(facts: dict[str, Any]) -> None:
    _facts.update(facts)
    for place in facts["replaced"]:
        if posix.access(place, posix.F_OK):
            _places[_stat(place)[1:3]] = place
    _places[_stat(facts["own_program"])[1:3]] = facts["python"]
    wrap(_io, "open", _open_the_original)
    wrap(posix, "open", _open_the_original)
    wrap(posix, "stat lstat", _stat_the_original)
    wrap(posix, "readlink", _read_link)
    wrap(posix, "system posix_spawn posix_spawnp", _start_unless_it_reads_one)
    after_import("_posixsubprocess", lambda it: wrap(it, "fork_exec", _start_unless_it_reads_one))


def _open_the_original(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if arguments and (place := _place(arguments[0], keywords.get("dir_fd"))):
        arguments = (_facts["emulated_root"] + place, *arguments[1:])
    return function(*arguments, **keywords)


def _stat_the_original(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    status = function(*arguments, **keywords)
    place = _places.get(status[1:3])
    return _stat(_facts["emulated_root"] + place) if place else status


def _read_link(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Hide where the interpreter really is, which /proc/self/exe tells."""
    text = function(*arguments, **keywords)
    if _text(text) not in (_facts["own_program"], _facts["emulated_python"]):
        return text
    return _facts["python"] if isinstance(text, str) else _facts["python"].encode()


def _place(path: Any, folder: int | None = None) -> str | None:
    """Return the place of the host's file that `path` leads to, if it leads to one."""
    try:
        text = _text(path)
        if text.startswith("/proc/") and text.rpartition("/")[2] in _ABOUT_THE_PROCESS:
            fall_back_to_qemu(f"reads {text}")
        return _places.get(_stat(path, dir_fd=folder)[1:3])
    except (OSError, TypeError, ValueError):
        return None


def _start_unless_it_reads_one(start: Any, /, *arguments: Any, **keywords: Any) -> Any:
    command = next((each for each in arguments[:2] if isinstance(each, (list, tuple))), arguments)
    paths = (str, bytes, getattr(sys.modules.get("os"), "PathLike", str))
    texts = (_text(word) for word in command if isinstance(word, paths))
    reader = ""
    for word in " ".join(texts).translate(_SEPARATORS).split():
        if reader and (place := _place(word)):
            fall_back_to_qemu(f"{reader} reads {word}", _facts["replaced"][place])
        elif word.rpartition("/")[2] in _READERS:
            reader = word
        elif word == ";":
            reader = ""
    return start(*arguments, **keywords)


def _text(path: Any) -> str:
    text = posix.fspath(path)
    return text if isinstance(text, str) else text.decode(errors="surrogateescape")
