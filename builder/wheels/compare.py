"""How two wheels that should be the same differ."""

import difflib
import hashlib
import itertools
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from builder.errors import BuildFailure
from builder.settings import Settings
from builder.util.text import printable
from builder.wheels.inspection import ELF_MAGIC
from builder.wheels.zipreader import ZipReader, open_zip

CONTAINER = "(zip archive)"

_MOST_EXPLAINED = 20
_MOST_LINES = 40
_LONGEST_LINE = 200
_LARGEST_TEXT = 16 * 2**20
_DIFF_WINDOW = 1000
_CONTEXT = 3
_CHUNK = 2**16
_DIFFOSCOPE_LINES = 200
_DIFFOSCOPE_SECONDS = 120


@dataclass(frozen=True)
class Difference:
    member: str
    summary: str
    detail: tuple[str, ...] = ()


def compare(
    expected_members: Mapping[str, str],
    expected: Path | None,
    actual: Path,
    settings: Settings | None = None,
) -> list[Difference]:
    """What differs from a record's members, and how, if the recorded wheel is at hand."""
    settings = settings or Settings()
    with ExitStack() as stack:

        def read(path: Path) -> ZipReader:
            return ZipReader(stack.enter_context(open_zip(path, path.name, settings)), path.name)

        new, old = read(actual), None
        if expected:
            with suppress(BuildFailure, OSError):
                old = read(expected)
        differences = list(_member_differences(expected_members, old, new))
    others = [each for each in differences if not _is_record(each.member)]
    if not differences and expected and old:
        with expected.open("rb") as first, actual.open("rb") as second:
            if detail := _first_difference(first, second):
                return [Difference(CONTAINER, "same files, packed differently", detail)]
    return others or differences


def diffoscope(expected: Path, actual: Path) -> list[str] | None:
    """The start of diffoscope's report; None if it is not installed or has nothing to say."""
    if not (program := shutil.which("diffoscope")):
        return None
    most_bytes = _DIFFOSCOPE_LINES * _LONGEST_LINE
    options = ["--no-progress", "--text-color=never", f"--max-text-report-size={most_bytes}"]
    # Listings of the container would use up the report with offsets and checksums.
    options += ["--exclude-directory-metadata=recursive", "--exclude-command=^zipdetails"]
    with tempfile.TemporaryFile() as report:
        with suppress(subprocess.TimeoutExpired, OSError):
            subprocess.run(
                [program, *options, expected.absolute(), actual.absolute()],
                stdin=subprocess.DEVNULL,
                stdout=report,
                stderr=subprocess.DEVNULL,
                timeout=_DIFFOSCOPE_SECONDS,
                check=False,
            )
        report.seek(0)
        lines = report.read(most_bytes).decode(errors="replace").splitlines()
    return list(_shortened(iter(lines), _DIFFOSCOPE_LINES)) or None


def _is_record(name: str) -> bool:
    return name.endswith(".dist-info/RECORD") and name.count("/") == 1


def _sha256(wheel: ZipReader, name: str) -> str:
    with wheel.open(name) as file:
        digest = hashlib.sha256()
        while chunk := file.read(_CHUNK):
            digest.update(chunk)
    return digest.hexdigest()


def _member_differences(
    recorded: Mapping[str, str], old: ZipReader | None, new: ZipReader
) -> Iterator[Difference]:
    old_names, new_names = set(old.names if old else ()), set(new.names)
    explained = 0
    for name in sorted(recorded.keys() | new_names):
        if name not in new_names:
            yield Difference(name, "missing")
        elif name not in recorded:
            yield Difference(name, "added")
        elif _sha256(new, name) != recorded[name]:
            detail: tuple[str, ...] = ()
            if old and name in old_names and explained < _MOST_EXPLAINED:
                explained += 1
                with suppress(BuildFailure):  # a damaged old wheel only costs the detail
                    if _sha256(old, name) == recorded[name]:
                        detail = _explain(name, old, new)
            yield Difference(name, "changed", detail)
        elif old and name in old_names and old.is_executable(name) != new.is_executable(name):
            modes = "644 to 755" if new.is_executable(name) else "755 to 644"
            yield Difference(name, f"mode changed from {modes}")


def _explain(name: str, old: ZipReader, new: ZipReader) -> tuple[str, ...]:
    old_lines, new_lines = _text_lines(old, name), _text_lines(new, name)
    if old_lines is not None and new_lines is not None:
        return _shortened(_text_differences(old_lines, new_lines), _MOST_LINES)
    if sections := _shortened(_section_differences(name, old, new), _MOST_LINES):
        return sections
    with old.open(name) as first, new.open(name) as second:
        return _first_difference(first, second)


def _text_lines(wheel: ZipReader, name: str) -> list[str] | None:
    if wheel.size(name) > _LARGEST_TEXT:
        return None
    with wheel.open(name) as file:
        data = file.read()
    try:
        return None if b"\0" in data else data.decode().split("\n")
    except UnicodeDecodeError:
        return None


def _text_differences(old: list[str], new: list[str]) -> Iterator[str]:
    """A unified diff of the lines from the first change on: difflib is quadratic at worst."""
    same = sum(1 for _ in itertools.takewhile(lambda p: p[0] == p[1], zip(old, new, strict=False)))
    skipped = max(same - _CONTEXT, 0)
    window = slice(skipped, skipped + _DIFF_WINDOW)
    old, new = old[window], new[window]
    yield from ("--- recorded", "+++ rebuilt")
    groups = difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT)
    for number, group in enumerate(groups):
        (_, a, _, b, _), (_, _, a_end, _, b_end) = group[0], group[-1]
        if number and _DIFF_WINDOW in (a_end, b_end):
            return  # this hunk may only show where the window ends
        yield f"@@ -{skipped + a + 1},{a_end - a} +{skipped + b + 1},{b_end - b} @@"
        for action, i, i_end, j, j_end in group:
            yield from ((" " if action == "equal" else "-") + line for line in old[i:i_end])
            if action != "equal":
                yield from (f"+{line}" for line in new[j:j_end])


def _sections(wheel: ZipReader, name: str) -> dict[str, tuple[int, str]] | None:
    with wheel.open(name) as member, tempfile.TemporaryFile() as copy:
        if member.read(len(ELF_MAGIC)) != ELF_MAGIC:
            return None
        from builder.wheels.elf import section_digests

        copy.write(ELF_MAGIC)
        shutil.copyfileobj(member, copy)
        return section_digests(copy)


def _section_differences(name: str, old: ZipReader, new: ZipReader) -> Iterator[str]:
    before, after = _sections(old, name), _sections(new, name)
    if not before or not after:
        return
    for section in before | after:
        if section not in after:
            yield f"section {section} is missing"
        elif section not in before:
            yield f"section {section} was added"
        elif before[section][0] != after[section][0]:
            yield f"section {section} went from {before[section][0]} to {after[section][0]} bytes"
        elif before[section] != after[section]:
            yield f"section {section} differs"


def _first_difference(old: BinaryIO, new: BinaryIO) -> tuple[str, ...]:
    offset = 0
    while (before := old.read(_CHUNK)) == (after := new.read(_CHUNK)):
        if not before:
            return ()
        offset += len(before)
    at = next(i for i in itertools.count() if before[i : i + 1] != after[i : i + 1])
    return (
        f"first difference at byte {offset + at}",
        f"-{before[at : at + 16].hex(' ') or '(end of file)'}",
        f"+{after[at : at + 16].hex(' ') or '(end of file)'}",
    )


def _shortened(lines: Iterator[str], most: int) -> tuple[str, ...]:
    shown = tuple(
        printable(line[:_LONGEST_LINE]) + ("..." if len(line) > _LONGEST_LINE else "")
        for line in itertools.islice(lines, most)
    )
    return shown if next(lines, None) is None else (*shown, "...")
