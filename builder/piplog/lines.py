"""A log as people hold it, turned back into the lines that pip wrote."""

import codecs
import gzip
import itertools
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from builder.errors import UsageError
from builder.util.text import format_size, printable

MAX_LOG_SIZE = 10**9

_CHUNK = 2**18
_LONGEST_LINE = 2**14

_STAMP = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d,\d{3}"
# Phrases that only pip begins a line with. They show where a log starts in other text.
_PHRASE = (
    r"(?:Collecting [\w.]|(?:Processing|Obtaining) (?:file:|[./~]|\S{1,255}\.(?:gz|zip|whl)\b)"
    r"|Using pip \d|Looking in (?:indexes|links):|\d{1,3} location\(s\) to search"
    r"|Created temporary directory:|Building wheels? for \S|(?:Created|Using cached) wheel for \S"
    r"|Successfully (?:built|installed) \S|Failed to build \S|ERROR: \S)"
)
_STAMPED = re.compile(rf"({_STAMP}) ?([ \t]*)(.*)")
_STAMPED_PHRASE = re.compile(rf"{_STAMP}\s+{_PHRASE}")
# What may stand before each line: quoting, indentation, and Docker's or a CI service's clock.
_BARE_PHRASE = re.compile(
    rf"^([> \t]{{0,40}}(?:(?:#\d+ )?\d+\.\d+ |[\d:.T-]{{19,30}}Z )?){_PHRASE}", re.MULTILINE
)
_BARE = re.compile(r"()([ \t]*)(.*)")
_NEWLINES = re.compile(r"\n+")
_BEFORE_STAMP = re.compile(rf"(?={_STAMP})")
_BEFORE_PHRASE = re.compile(
    rf"(?<!Running command)\s(?={_PHRASE}|Installing (?:build|backend|collected) "
    r"|Getting requirements to |Preparing (?:wheel )?metadata|Running (?:command|setup\.py) "
    r"|Downloading |Using cached |Source in |Stored in |adding '|(?:WARNING: )?Discarding "
    r"|\[\d+ lines of output\]|\[end of output\]|Complete output |error: subprocess-)"
)


class Line(NamedTuple):
    stamp: str
    indent: int
    text: str

    @property
    def time(self) -> datetime | None:
        try:
            return datetime.fromisoformat(self.stamp)
        except ValueError:
            return None


def read_lines(path: Path) -> Iterator[Line]:
    """The log's lines, without the blank ones. Where indentation was lost, it is zero."""
    chunks = _text_chunks(path)
    sample = ""
    for chunk in chunks:
        sample = sample[-_LONGEST_LINE:] + chunk
        stamped, bare = _STAMPED_PHRASE.search(sample), _BARE_PHRASE.search(sample)
        if stamped or bare:
            # One more chunk, in case the log starts at the very end of this one.
            sample += next(chunks, "")
            break
    else:
        return
    text = itertools.chain([sample], chunks)
    if stamped and not (bare and _is_output(stamped, bare, sample)):
        if _breaks_are_lost(sample, stamped.start()):
            yield from _parsed(map(_unwrapped, _split(text, _BEFORE_STAMP)), _STAMPED)
        else:
            yield from _parsed(_split(text, _NEWLINES), _STAMPED)
    elif bare:
        first_line = sample[bare.end() :].partition("\n")[0]
        if len(_BEFORE_PHRASE.findall(first_line)) > 1:
            yield from _parsed(map(_unwrapped, _split(text, _BEFORE_PHRASE)), _BARE)
        else:
            yield from _parsed(_inside_margin(_split(text, _NEWLINES), bare[1]), _BARE)


def _text_chunks(path: Path) -> Iterator[str]:
    decoder = None
    size = 0
    for data in _byte_chunks(path):
        size += len(data)
        if size > MAX_LOG_SIZE:
            raise UsageError(f"{path} holds more than {format_size(MAX_LOG_SIZE)} of text.")
        decoder = decoder or codecs.getincrementaldecoder(json.detect_encoding(data))("replace")
        yield decoder.decode(data).replace("\r", "\n").replace("\xa0", " ")


def _byte_chunks(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            if not file.peek(2).startswith(b"\x1f\x8b"):
                yield from iter(lambda: file.read(_CHUNK), b"")
                return
            pending = b""
            # A download that was cut is a log that was cut short.
            with gzip.open(file) as unzipped, suppress(EOFError):
                while data := unzipped.read1(_CHUNK):
                    pending += data
                    if len(pending) >= _CHUNK:
                        yield pending
                        pending = b""
            yield pending
    except (gzip.BadGzipFile, zlib.error) as error:
        raise UsageError(f"{path} is a damaged gzip file: {error}.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def _is_output(stamped: re.Match[str], bare: re.Match[str], sample: str) -> bool:
    """Whether a timestamp is only something that a package printed, in a log without any."""
    column = stamped.start() - sample.rfind("\n", 0, stamped.start()) - 1
    before = sample[bare.start() : stamped.start()]
    return column > len(bare[1]) and bool(re.search("Collecting|Processing|Obtaining", before))


def _breaks_are_lost(sample: str, start: int) -> bool:
    """Judged by the first lines alone, which are pip's own: no package has run yet."""
    stamps = itertools.islice(_BEFORE_STAMP.finditer(sample, start), 8)
    starts = [stamp.start() for stamp in stamps]
    if len(starts) > 1 and "\n" not in sample[starts[0] : starts[1]]:
        return True
    margins = {re.sub(r"[\d\s]", "", sample[sample.rfind("\n", 0, at) + 1 : at]) for at in starts}
    return len(margins) > 3


def _split(chunks: Iterable[str], boundary: re.Pattern[str]) -> Iterator[str]:
    rest = ""
    for chunk in chunks:
        *pieces, rest = boundary.split(rest + chunk)
        yield from (piece[:_LONGEST_LINE] for piece in pieces)
        if len(rest) > 2 * _LONGEST_LINE:
            rest = rest[:_LONGEST_LINE] + rest[-_LONGEST_LINE:]
    yield rest[:_LONGEST_LINE]


def _unwrapped(piece: str) -> str:
    return " ".join(word for word in piece.split() if word.strip(">"))


def _inside_margin(lines: Iterable[str], first_margin: str) -> Iterator[str]:
    margin = re.compile(re.sub(r"\d+", r"\\d+", re.escape(first_margin)))
    for line in lines:
        # An excerpt can begin with a line that pip itself indented.
        yield line[match.end() :] if (match := margin.match(line)) else line.lstrip("> ")


def _parsed(pieces: Iterable[str], shape: re.Pattern[str]) -> Iterator[Line]:
    for piece in pieces:
        if match := shape.search(piece if "\x1b" not in piece else printable(piece)):
            stamp, indent, text = match.groups()
            if text := text.rstrip():
                yield Line(stamp, len(indent), text)
