"""Read part of a log that may be hundreds of megabytes long."""

import re
from collections import deque
from collections.abc import Iterator
from io import BufferedIOBase
from typing import NamedTuple

from builder.util.text import printable

WINDOW = 2000

_LONGEST_LINE = 4000
_TIMESTAMP = re.compile(r"(?:\d{4}-\d\d-\d\dT(\d\d:\d\d:\d\d),\d{3} ?)?(.*)")
_ERROR = re.compile(r"\b(?:error|ERROR)\b(?: \(.*?\))?:|\w+Error\b|^\s*Failed\b")


class Line(NamedTuple):
    number: int
    time: str
    text: str
    is_error: bool


def read_window(log: BufferedIOBase, start: int | None) -> tuple[list[Line], bool]:
    """Read the lines from number `start`, or else the last ones, and tell whether more follow."""
    window: deque[tuple[int, bytes]] = deque(maxlen=WINDOW)
    more = False
    for number, line in enumerate(_bounded_lines(log), 1):
        if more := start is not None and number >= start + WINDOW:
            break
        if number >= (start or 1):
            window.append((number, line))
    return [_parse(*numbered) for numbered in window], more


def _bounded_lines(log: BufferedIOBase) -> Iterator[bytes]:
    while line := log.readline(_LONGEST_LINE):
        rest, cut = line, False
        while rest and not rest.endswith(b"\n"):
            rest = log.readline(1 << 20)
            cut |= bool(rest.strip())
        yield line + b" [...]" if cut else line


def _parse(number: int, line: bytes) -> Line:
    plain = printable(line.decode(errors="replace").rstrip("\r\n"))
    time, text = _TIMESTAMP.findall(plain)[0]
    return Line(number, time, text, bool(_ERROR.search(text[:300])))
