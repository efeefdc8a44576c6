"""Read part of a log that may be hundreds of megabytes long."""

import re
from collections import deque
from collections.abc import Iterator
from io import BufferedIOBase
from typing import NamedTuple

from builder.records.model import Failure
from builder.util.text import printable

WINDOW = 1000

_LONGEST_LINE = 4000
_COMPARED = 200
_TIMESTAMP = re.compile(r"(?:\d{4}-\d\d-\d\dT(\d\d:\d\d:\d\d),\d{3} ?)?(.*)")
_ERROR = re.compile(r"\b(?:error|ERROR)\b(?: \(.*?\))?:|\w+Error\b|^\s*Failed\b")


class Line(NamedTuple):
    """Hold one line of a log, made safe to show."""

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


def failing_line(log: BufferedIOBase, failure: Failure) -> int | None:
    """Find the number of the line that a failure quotes, or else of the one that sums it up.

    The last one before that summary counts: a repair may have run the build more than once.
    """
    quoted = _telling_line(failure).encode()
    first = failure.message.partition("\n")[0]
    summary = f"ERROR: [{failure.cause}] {first[:_COMPARED]}".encode()
    found = None
    for number, line in enumerate(_bounded_lines(log), 1):
        if summary in line:
            return found or number
        if quoted and quoted in (
            printable(line.decode(errors="replace")).encode() if b"\x1b" in line else line
        ):
            found = number
    return found


def _telling_line(failure: Failure) -> str:
    """Choose, of the lines that a failure quotes, the one that the others are context for."""
    lines = [text for line in failure.lines if (text := printable(line).strip()[:_COMPARED])]
    errors = [line for line in lines if _ERROR.search(line)]
    in_message = [line for line in lines if failure.message.endswith(line)]
    return next(iter(in_message or errors or lines[len(lines) // 2 :]), "")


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
