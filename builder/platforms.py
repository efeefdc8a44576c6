"""What a target looks like from inside: its CPU, its Python, its markers and its wheel tags."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Annotated

import msgspec
from msgspec import Meta

if TYPE_CHECKING:
    from packaging.tags import Tag

Word = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.+-]*\Z")]

_OLDEST_MANYLINUX = 17


class Platform(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The part of a target that a build can see, and that a record therefore pins."""

    machine: Word
    """What `uname -m` says."""
    architecture: Word
    """Debian's name for the machine."""
    triplet: Word
    python: Annotated[str, Meta(pattern=r"^3\.\d+\.\d+\Z")]
    glibc: Annotated[str, Meta(pattern=r"^2\.\d+\Z")]
    cpu: Word
    """QEMU's name for the CPU model."""
    cores: Annotated[int, Meta(ge=1, le=256)] = 4
    cpuinfo: str = ""
    """What `/proc/cpuinfo` says of each core."""
    kernel: Word = "6.1.0"
    hostname: Word = "builder"
    page_size: Annotated[int, Meta(ge=4096)] = 65536
    """The largest memory page that linked files must load with."""

    @property
    def python_series(self) -> str:
        """`3.11`, for Python 3.11.2."""
        return self.python.rpartition(".")[0]

    def markers(self) -> dict[str, str]:
        """Every environment marker: packaging would fill a missing one from the host."""
        return {
            "implementation_name": "cpython",
            "implementation_version": self.python,
            "os_name": "posix",
            "platform_machine": self.machine,
            "platform_python_implementation": "CPython",
            "platform_release": self.kernel,
            "platform_system": "Linux",
            "platform_version": "#1 SMP",
            "python_full_version": self.python,
            "python_version": self.python_series,
            "sys_platform": "linux",
        }

    def tag_ranks(self) -> "dict[Tag, int]":
        """The wheel tags that fit. A lower rank is a better fit."""
        return _tag_ranks(self)


def python_hint(
    platform: Platform, targets: Mapping[str, Platform], fits: Callable[[str], bool]
) -> str:
    """Name those `targets` for the same machine whose Python version `fits`."""
    names = sorted(
        name
        for name, other in targets.items()
        if other.machine == platform.machine and fits(other.python)
    )
    if not names:
        return f"No {platform.machine} target has such a Python."
    return f"Targets whose Python fits: {', '.join(names)}. Choose with --target."


@cache
def _tag_ranks(platform: Platform) -> "dict[Tag, int]":
    from packaging import tags

    platforms = []
    if platform.machine != "armv6l":  # manylinux does not define it
        minors = range(int(platform.glibc.split(".")[1]), _OLDEST_MANYLINUX - 1, -1)
        platforms += [f"manylinux_2_{minor}_{platform.machine}" for minor in minors]
        platforms.append(f"manylinux2014_{platform.machine}")
    platforms.append(f"linux_{platform.machine}")
    python = tuple(map(int, platform.python_series.split(".")))
    interpreter = f"cp{python[0]}{python[1]}"
    fitting = [
        *tags.cpython_tags(python, [interpreter], platforms),
        *tags.compatible_tags(python, interpreter, platforms),
    ]
    return {tag: rank for rank, tag in enumerate(dict.fromkeys(fitting))}
