"""The file names that a wheel has earned."""

import re
from collections.abc import Sequence

import msgspec
from packaging.utils import parse_wheel_filename

from builder.platforms import Platform
from builder.records.model import Wheel


def named_for_its_code(wheel: Wheel, machine: str, *, fits_armv6: bool) -> Wheel:
    """Name an ARMv6 target's wheel: ARMv6 code gets both names, newer code only the newer."""
    if machine != "armv6l" or not wheel.filename.endswith("_armv6l.whl"):
        return wheel
    newer = wheel.filename.replace("_armv6l.whl", "_armv7l.whl")
    names = (wheel.filename, newer) if fits_armv6 else (newer,)
    tags = tuple(sorted({str(tag) for name in names for tag in parse_wheel_filename(name)[3]}))
    return msgspec.structs.replace(wheel, filename=names[0], aliases=names[1:], tags=tags)


def with_own_platform(filename: str, platform: Platform) -> str | None:
    """Return a name that fits, for a wheel whose build has forced a manylinux tag that does not."""

    def fits(name: str) -> bool:
        return not parse_wheel_filename(name)[3].isdisjoint(platform.tag_ranks())

    own = re.sub(r"-manylinux[\w.]*\.whl$", f"-linux_{platform.machine}.whl", filename)
    return own if fits(own) and not fits(filename) else None


def with_tags(wheel_file: bytes, tags: Sequence[str]) -> bytes:
    """Return the text of a WHEEL file with these tags in place of its own."""
    kept = [line for line in wheel_file.splitlines() if line and line[:4].lower() != b"tag:"]
    return b"\n".join([*kept, *(f"Tag: {tag}".encode() for tag in tags), b""])
