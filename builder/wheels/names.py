"""The file names that a wheel has earned."""

import re
from collections.abc import Sequence

import msgspec
from packaging.utils import parse_wheel_filename

from builder.platforms import Platform
from builder.records.model import Wheel


def named(wheel: Wheel, filenames: Sequence[str]) -> Wheel:
    """Describe a wheel as having these names, and their tags."""
    tags = sorted({str(tag) for name in filenames for tag in parse_wheel_filename(name)[3]})
    first, *others = filenames
    return msgspec.structs.replace(wheel, filename=first, aliases=tuple(others), tags=tuple(tags))


def earned(filename: str, platform: Platform, fits: bool) -> list[str]:
    """Name an ARMv6 target's wheel: code that `fits` gets both names, newer code only the newer."""
    newer = filename.replace(
        f"_{platform.machine}.whl", f"_{platform.hardware.newer_kernels[0]}.whl"
    )
    return [filename, newer] if fits else [newer]


def for_platform(filename: str, platform: Platform) -> str:
    """Return the name with the tag that setuptools gives a wheel with an extension."""
    python = f"cp{platform.python_series.replace('.', '')}"
    return (
        f"{filename.rsplit('-', 3)[0]}-{python}-{platform.python_abi}-linux_{platform.machine}.whl"
    )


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
