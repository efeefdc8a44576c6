"""What a target looks like from inside: its CPU, its Python, its markers and its wheel tags."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Annotated

import msgspec
from msgspec import Meta

from builder.machines import MACHINES, Machine, host_machine, machine_named

if TYPE_CHECKING:
    from packaging.tags import Tag

Word = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.+-]*\Z")]

ARCHIVE_PREFIX = "/opt/python"
_OLDEST_MANYLINUX = 17


class PythonArchive(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A relocatable CPython, which a root has at ARCHIVE_PREFIX."""

    filename: Annotated[str, Meta(pattern=r"^[^/\0.][^/\0]*\Z")]
    sha256: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
    url: str | None = None
    """Absent for a local file."""
    free_threaded: bool = False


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
    start_files: Word | None = None
    """The Debian architecture whose start files are linked, where the root's own are too new."""
    python_archive: PythonArchive | None = None
    """The Python to build for, if it is not the suite's."""

    @property
    def hardware(self) -> Machine:
        """The machine's row in the table of CPUs."""
        return machine_named(self.machine, self.triplet)

    @property
    def twin(self) -> Machine | None:
        """The machine that this host runs itself, and whose Python can stand in for this one's."""
        host, own = host_machine(), self.hardware
        if self.architecture != own.architecture or own.name in host.twins:
            return None
        twins = (MACHINES[name] for name in host.twins)
        return next((twin for twin in twins if twin.bits == own.bits), None)

    @property
    def root_needs_newer_cpu(self) -> bool:
        """Whether Debian's own programs and libraries do not run on the target's boards."""
        return self.start_files is not None

    @property
    def own_rust_triple(self) -> str:
        """The triple for which Rust's standard library must be compiled, if the root's is unfit."""
        return self.hardware.rust_triple if self.root_needs_newer_cpu else ""

    @property
    def python_series(self) -> str:
        """`3.11`, for Python 3.11.2."""
        return self.python.rpartition(".")[0]

    @property
    def python_build(self) -> str:
        """`3.11`, or `3.14t` for a free-threaded Python."""
        archive = self.python_archive
        return self.python_series + "t" * bool(archive and archive.free_threaded)

    @property
    def python_abi(self) -> str:
        """The ABI tag: `cp311`, or `cp314t`."""
        return "cp" + self.python_build.replace(".", "")

    @property
    def python_prefix(self) -> str:
        return ARCHIVE_PREFIX if self.python_archive else "/usr"

    @property
    def python_path(self) -> str:
        """Where a root has the interpreter: `/usr/bin/python3.11`."""
        return f"{self.python_prefix}/bin/python{self.python_build}"

    @property
    def python_command(self) -> str:
        """How a board's owner starts this Python."""
        return f"python{self.python_build}" if self.python_archive else "python3"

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
    if platform.hardware.has_manylinux:
        minors = range(int(platform.glibc.split(".")[1]), _OLDEST_MANYLINUX - 1, -1)
        platforms += [f"manylinux_2_{minor}_{platform.machine}" for minor in minors]
        platforms.append(f"manylinux2014_{platform.machine}")
    platforms.append(f"linux_{platform.machine}")
    python = tuple(map(int, platform.python_series.split(".")))
    interpreter = f"cp{python[0]}{python[1]}"
    fitting = [
        *tags.cpython_tags(python, [platform.python_abi], platforms),
        *tags.compatible_tags(python, interpreter, platforms),
    ]
    return {tag: rank for rank, tag in enumerate(dict.fromkeys(fitting))}
