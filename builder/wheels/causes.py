"""Why two builds of the same inputs gave other bytes, as far as the bytes show it."""

import re
import struct
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from itertools import islice
from pathlib import Path

from builder.settings import Settings
from builder.wheels.zipreader import ZipReader, open_zip

_MOST_MEMBERS = 20
_MOST_BYTES = 8 * 2**20
_MOST_PLACES = 1000
_WORD = re.compile(rb"[A-Za-z]+|[0-9]+")
_TIME_OF_DAY = re.compile(rb"\d\d:\d\d:\d\d")
_GZIP = b"\x1f\x8b"
_DAY = 24 * 3600


class Variation(StrEnum):
    """What a wheel may depend on besides its inputs."""

    CLOCK = "clock"
    JOB_COUNT = "job count"
    ORDER = "order"
    RANDOMNESS = "randomness"


@dataclass(frozen=True)
class Circumstances:
    """One build's wheel, and what that build could see."""

    wheel: Path
    started: float
    ended: float
    """Both by the build's own clock."""
    job_counts: Collection[int]


def likely_causes(
    members: Sequence[str], first: Circumstances, second: Circumstances, settings: Settings
) -> list[Variation]:
    """Guess why `members` differ. What shows no pattern counts as randomness."""
    found: set[Variation] = set()
    with (
        open_zip(first.wheel, first.wheel.name, settings) as old,
        open_zip(second.wheel, second.wheel.name, settings) as new,
    ):
        wheels = ZipReader(old, first.wheel.name), ZipReader(new, second.wheel.name)
        for name in members[:_MOST_MEMBERS]:
            if all(name in wheel.names for wheel in wheels):
                before, after = (_start_of(wheel, name) for wheel in wheels)
            else:
                before, after = ("\n".join(sorted(wheel.names)).encode() for wheel in wheels)
            found |= set(_causes(before, after, first, second)) or {Variation.RANDOMNESS}
    return [cause for cause in Variation if cause in found]


def _start_of(wheel: ZipReader, name: str) -> bytes:
    with wheel.open(name) as file:
        data = file.read(_MOST_BYTES)
    if data.startswith(_GZIP):
        with suppress(zlib.error):  # The header has a time of its own.
            return data[:10] + zlib.decompressobj(wbits=31).decompress(data, _MOST_BYTES)
    return data


def _causes(
    before: bytes, after: bytes, first: Circumstances, second: Circumstances
) -> Iterator[Variation]:
    words = Counter(_WORD.findall(before)), Counter(_WORD.findall(after))
    gone, come = set(words[0] - words[1]), set(words[1] - words[0])
    if not (gone or come) and _WORD.findall(before) != _WORD.findall(after):
        yield Variation.ORDER
        return
    if (
        (_name_a_time(gone, first) and _name_a_time(come, second))
        or _TIME_OF_DAY.findall(before) != _TIME_OF_DAY.findall(after)
        or _hold_times(before, after, first, second)
    ):
        yield Variation.CLOCK
    counts = ({b"%d" % count for count in each.job_counts} for each in (first, second))
    # Random text has such small numbers too, among many other words.
    if all(words & own and len(words) < 4 for words, own in zip((gone, come), counts, strict=True)):
        yield Variation.JOB_COUNT


def _name_a_time(words: set[bytes], build: Circumstances) -> bool:
    """Say whether one of `words` is the build's year, its date, or its seconds since 1970."""
    days = (datetime.fromtimestamp(moment, UTC) for moment in (build.started, build.ended))
    forms = {day.strftime(form).encode() for day in days for form in ("%Y", "%Y%m%d", "%y%m%d")}
    return any(
        word in forms
        or word[:8] in forms
        or (word.isdigit() and build.started - 1 <= int(word[:10]) <= build.ended + 1)
        for word in words
    )


def _hold_times(before: bytes, after: bytes, first: Circumstances, second: Circumstances) -> bool:
    """Say whether both have a 32-bit time, as in gzip's and bytecode's headers, where they differ.

    The time of a file comes from the real clock in the second build too.
    """
    differing = (at for at, pair in enumerate(zip(before, after, strict=False)) if len({*pair}) > 1)
    for at in {max(0, at - back) for at in islice(differing, _MOST_PLACES) for back in range(4)}:
        with suppress(struct.error):
            (old,), (new,) = (struct.unpack_from("<I", data, at) for data in (before, after))
            is_later = old < new < old + _DAY or second.started - 1 <= new <= second.ended + 1
            if first.started - 1 <= old <= first.ended + 1 and is_later:
                return True
    return False
