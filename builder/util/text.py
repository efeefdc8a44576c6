"""Text as people save it, and text made safe to show."""

import re
from collections.abc import Iterable, Sequence

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|\(B)")
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)
_USER_INFO = re.compile(r"(?<=://)[^/\s]*@")
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}


def decode(data: bytes, *, keep_line_ends: bool = False) -> str:
    """Decode UTF-8, Windows-1252, or UTF-16 or UTF-32 with a BOM, and end lines with LF."""
    from charset_normalizer import from_bytes  # slow to import, and most runs read no such file

    # These limits make the first encoding that fits win. Left to judge, it misreads short files.
    matches = from_bytes(
        data,
        cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"],
        steps=1,
        chunk_size=1,
        threshold=100,
        preemptive_behaviour=False,
    )
    text = str(matches.best())
    return text if keep_line_ends else re.sub(r"\r\n?", "\n", text)


def printable(line: str) -> str:
    """One line of untrusted text, with nothing left in it that a terminal would obey."""
    return _UNPRINTABLE.sub("\ufffd", _ESCAPE_SEQUENCE.sub("", line))


def printable_lines(output: bytes) -> tuple[str, ...]:
    """The lines of a program's output."""
    lines = output.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n").split("\n")
    if not lines[-1]:
        lines.pop()
    return tuple(line if line.isprintable() else printable(line) for line in lines)


def without_credentials(text: str) -> str:
    """Drop the user and password from every URL in `text`."""
    return _USER_INFO.sub("", text)


def listed(names: Sequence[str], most: int = 20) -> str:
    """Join names for a message, and count those beyond `most`."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return printable(", ".join(names[:most])) + more


def words_in(values: Iterable[str]) -> list[str]:
    """Split a repeatable flag's values, each of which may be a list with commas or spaces."""
    return ",".join(values).replace(",", " ").split()


def format_size(size: int) -> str:
    """A size in pip's words: `8.4 kB`, `536 kB`, `1.4 MB`."""
    if size > 10**9:
        return f"{size / 10**9:.1f} GB"
    if size > 10**6:
        return f"{size / 10**6:.1f} MB"
    if size > 10**4:
        return f"{size // 1000} kB"
    return f"{size / 1000:.1f} kB" if size > 1000 else f"{size} bytes"


def parse_size(text: str) -> int:
    """Bytes from `500M`, `1.5 GB` or `2GiB`."""
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a size such as 500M or 2GiB")
    number, unit, binary = match.groups("")
    return int(float(number) * (1024 ** list(_UNITS).index(unit) if binary else _UNITS[unit]))
