"""What a wheel's binaries are, and what they need."""

import re
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from posixpath import basename
from typing import TYPE_CHECKING

from builder.cache.store import Cache
from builder.machines import MACHINES, Machine
from builder.platforms import Platform
from builder.records.model import Wheel
from builder.settings import Settings
from builder.wheels import cpu
from builder.wheels.archive import WheelArchive, check_installable, open_wheel

if TYPE_CHECKING:
    from builder.wheels.elf import ElfFile

ELF_MAGIC = b"\x7fELF"
PI_5_PAGE = 16384
_ARCHIVE_MAGIC = b"!<ar"

_COMMON_FAMILIES = {row.family for row in MACHINES.values() if row.is_common}
_MACHINE_WORD = re.compile(
    rf"[-_.]?({'|'.join(MACHINES)}|a(?:rm|md)64|arm(?:v\dl?|hf)?|x86|32|64)(?=\.|$)"
)
_TEST_DATA = re.compile(r"(^|/)(tests?|testing|test_?data|fixtures)/")


@dataclass(frozen=True)
class Binary:
    """A program or shared library for the target."""

    path: str
    needed: tuple[str, ...]
    soname: str | None
    runpath: tuple[str, ...]
    is_extension: bool


@dataclass(frozen=True)
class ForeignBinary:
    path: str
    machine: str

    def __str__(self) -> str:
        return f"{self.path} ({self.machine})"


@dataclass(frozen=True)
class Inspection:
    binaries: tuple[Binary, ...]
    foreign: tuple[ForeignBinary, ...]
    glibc_needed: tuple[int, int] | None
    fits_armv6: bool
    """Whether no binary rules out the armv6l name."""
    beyond_cpu: Mapping[str, list[str]]
    """The binaries that may use instructions which the target's CPU lacks, and those features."""
    asking_the_cpu: frozenset[str]
    """The binaries that can learn which features the CPU has."""
    small_pages: tuple[str, ...]
    """The binaries that a kernel with 16 KB pages cannot load."""
    passes_shared_ptr: tuple[str, ...]
    """The binaries that pass a C++ shared_ptr to a library from outside the wheel."""
    tagged_pure: bool
    is_for_one_machine: bool
    """Whether it has an extension, and no variant of any binary for another machine."""

    @property
    def carried(self) -> set[str]:
        return {
            name for each in self.binaries for name in (each.soname, basename(each.path)) if name
        }

    @property
    def external_libraries(self) -> tuple[str, ...]:
        """The sonames that binaries need and that the wheel does not carry."""
        carried = self.carried
        needed = {name for binary in self.binaries for name in binary.needed}
        return tuple(sorted(name for name in needed if basename(name) not in carried))

    @property
    def extensions(self) -> tuple[str, ...]:
        return tuple(binary.path for binary in self.binaries if binary.is_extension)

    @property
    def plugins(self) -> set[str]:
        """The binaries beside a wheel's extensions that none of those links to, even indirectly."""
        linked = [binary for binary in self.binaries if binary.is_extension]
        for user in linked:
            needed = set(map(basename, user.needed))
            found = (each for each in self.binaries if needed & {each.soname, basename(each.path)})
            linked += [each for each in found if each not in linked]
        return {each.path for each in self.binaries if linked and each not in linked}

    @property
    def import_loads_newer_code(self) -> bool:
        """Whether there is code for a newer CPU, and importing the extensions loads all of it."""
        needed = {basename(name) for binary in self.binaries for name in binary.needed}
        newer = [binary for binary in self.binaries if binary.path in self.beyond_cpu]
        are_loaded = all(b.is_extension or basename(b.path) in needed for b in newer)
        return are_loaded and len(newer) == len(self.beyond_cpu) > 0

    @property
    def may_choose_its_code(self) -> bool:
        """Whether all code for a newer CPU is loaded by an import, and asks what the CPU has."""
        return self.import_loads_newer_code and self.beyond_cpu.keys() <= self.asking_the_cpu


def inspect(wheel: WheelArchive, platform: Platform, scratch: Path) -> Inspection:
    """Read every ELF member, one at a time, through a temporary file in `scratch`."""
    check_installable(wheel)
    machine = platform.hardware.family
    files, objects = _linux_binaries(wheel, scratch, platform.hardware)
    native = {path: elf for path, elf in files.items() if elf.machine == machine}
    native_names = set(map(_without_machine, native))
    page = min(PI_5_PAGE, platform.page_size)
    beyond: dict[str, list[str]] = {}
    for path, elf in (*native.items(), *objects):
        features = cpu.features_beyond(elf.arm_attributes, platform.hardware)
        if features := [*beyond.get(path, ()), *features, *sorted(elf.beyond_armv6)]:
            beyond[path] = list(dict.fromkeys(features))
    return Inspection(
        binaries=tuple(
            Binary(path, tuple(elf.needed), elf.soname, tuple(elf.runpath), elf.is_extension)
            for path, elf in native.items()
        ),
        foreign=tuple(
            ForeignBinary(path, elf.machine)
            for path, elf in files.items()
            # A package that carries one library for several machines picks one as it runs.
            if _without_machine(path) not in native_names
        ),
        glibc_needed=max((elf.glibc for elf in native.values() if elf.glibc), default=None),
        fits_armv6=not beyond and all(cpu.runs_on_armv6(e.arm_attributes) for e in native.values()),
        beyond_cpu=beyond,
        asking_the_cpu=frozenset(path for path, elf in native.items() if elf.asks_the_cpu),
        small_pages=tuple(path for path, elf in native.items() if (elf.alignment or page) < page),
        passes_shared_ptr=tuple(_passing_shared_ptr(native)),
        tagged_pure=all(tag.platform == "any" for tag in wheel.tags),
        is_for_one_machine=files == native and any(elf.is_extension for elf in files.values()),
    )


def inspect_stored(
    wheel: Wheel, platform: Platform, cache: Cache, settings: Settings
) -> Inspection:
    with (
        cache.scratch("inspect") as folder,
        open_wheel(cache.path_of(wheel.sha256), wheel.filename, settings) as archive,
    ):
        return inspect(archive, platform, folder)


def misfits_raspberry_pi_os(inspection: Inspection, root: Path, platform: Platform) -> bool:
    """Say whether code built in `root` passes a shared_ptr as 32-bit Raspberry Pi OS does not."""
    if platform.architecture != "armhf" or not inspection.passes_shared_ptr:
        return False
    headers = root.glob("usr/include/*/c++/*/bits/c++config.h")
    return any(b"#define _GLIBCXX_HAVE_ATOMIC_LOCK_POLICY" in h.read_bytes() for h in headers)


def _without_machine(path: str) -> str:
    return _MACHINE_WORD.sub("", basename(path))


def _linux_binaries(
    wheel: WheelArchive, scratch: Path, machine: Machine
) -> tuple[dict[str, "ElfFile"], list[tuple[str, "ElfFile"]]]:
    """Return the programs and libraries, and the object files where their code may be too new."""
    files, objects, decode = {}, list[tuple[str, "ElfFile"]](), bool(machine.oldest_cpu)
    for name in sorted(wheel.names):
        with wheel.open(name) as member:
            magic = member.read(len(ELF_MAGIC))
            if magic != ELF_MAGIC and not (decode and magic == _ARCHIVE_MAGIC):
                continue
            from builder.wheels.elf import read_arm_objects, read_elf

            scratch.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=scratch) as copy:
                copy.write(magic)
                shutil.copyfileobj(member, copy)
                if elf := read_elf(copy, decode=decode):
                    files[name] = elf
                elif decode and not _TEST_DATA.search(name):
                    objects += ((name, each) for each in read_arm_objects(copy))
    return (
        {name: elf for name, elf in files.items() if not _is_data(name, elf, machine.family)},
        [(name, elf) for name, elf in objects if not _is_data(name, elf, machine.family)],
    )


def _is_data(name: str, elf: "ElfFile", machine: str) -> bool:
    """Whether this is a test's sample or a device's firmware, rather than code to run here."""
    if elf.is_extension:
        return False
    if elf.machine != machine and _TEST_DATA.search(name):
        return True
    for_a_device = elf.machine not in {machine, *_COMMON_FAMILIES}
    return not elf.dynamic and (for_a_device or cpu.is_for_microcontroller(elf.arm_attributes))


def _passing_shared_ptr(native: dict[str, "ElfFile"]) -> list[str]:
    symbols = {path: elf.shared_ptr_symbols for path, elf in native.items()}
    defined = {name for each in symbols.values() for name in filter(each.get, each)}
    return [path for path, each in symbols.items() if each.keys() - defined]
