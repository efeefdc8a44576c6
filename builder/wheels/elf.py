"""What an untrusted ELF file says of itself. A malformed one says less, and never raises."""

import hashlib
import io
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, BinaryIO

from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_E_MACHINE

from builder.machines import MACHINES
from builder.wheels import instructions

_FAMILIES = {
    (row.elf_machine, row.bits): row.family for row in MACHINES.values() if row.elf_machine
}
_ARM_SOFT_FLOAT = 0x200
_MODULE_ENTRY_POINTS = (b"PyInit_", b"PyInitU_", b"PyModExport_")
_LONGEST_SYMBOL = 1024
# Three classes of std::filesystem hold one, without saying so in their names.
_SHARED_PTR = re.compile(
    rb"St10shared_ptr|St8weak_ptr|_Lock_policyE|St10filesystem.*(directory_iterator|_error)"
)
_ASKING_THE_CPU = re.compile(rb"/proc/cpuinfo|/proc/self/auxv")
_MAPPING_SYMBOL = re.compile(rb"\$([atd])[.\0]")
_EXECUTABLE, _FUNCTION, _ARM_RELATIVE = 0x4, 2, 23
_GLIBC_MARKERS = {"GLIBC_ABI_DT_RELR": "GLIBC_2.36"}


@dataclass
class ElfFile:
    """A program or a shared library."""

    machine: str
    """A family from the table of CPUs, in which `arm` is hard-float, or words for any other."""
    dynamic: bool = False
    alignment: int | None = None
    """Of its least aligned LOAD segment."""
    needed: list[str] = field(default_factory=list)
    soname: str | None = None
    runpath: list[str] = field(default_factory=list)
    is_extension: bool = False
    glibc: tuple[int, int] | None = None
    arm_attributes: dict[str, int] = field(default_factory=dict)
    beyond_armv6: set[str] = field(default_factory=set)
    """The newer features that its instructions use, if they were decoded."""
    asks_the_cpu: bool = False
    """Whether it has the means to learn which features a CPU has, if it was decoded."""
    shared_ptr_symbols: dict[bytes, bool] = field(default_factory=dict)
    """The dynamic symbols that name C++'s shared_ptr, and whether this file defines each."""


class _RationedFile:
    """Fails once it was read far more than a sound file of its size needs.

    pyelftools follows the counts and offsets that it is given, in circles too.
    """

    def __init__(self, file: BinaryIO) -> None:
        self.size = file.seek(0, io.SEEK_END)
        self.seek, self.tell = file.seek, file.tell
        self._file = file
        self._ration = 2**20 + 8 * self.size

    def read(self, size: int) -> bytes:
        self._ration -= 64 + size
        if size < 0 or self._ration < 0:
            raise ValueError("the ELF file's tables are malformed")
        return self._file.read(size)


def read_elf(file: BinaryIO, *, decode: bool = False) -> ElfFile | None:
    """Describe a program or shared library; None for an object file or anything else."""
    # On bad input pyelftools raises nearly every kind of exception.
    try:
        elf = _open(file)
        if elf["e_type"] not in ("ET_EXEC", "ET_DYN"):
            return None
        found = ElfFile(_machine(elf))
    except Exception:
        return None
    for read in (_read_segments, _read_dynamic, _read_exports, _read_glibc, _read_attributes):
        with suppress(Exception):
            read(elf, found)
    if decode and found.machine == "arm":
        with suppress(Exception):
            _read_instructions(elf, found)
    return found


def read_arm_objects(file: BinaryIO) -> Iterator[ElfFile]:
    """Describe and decode the hard-float ARM code of an object file, or of an archive of them."""
    file.seek(0)
    is_archive = file.read(8) == b"!<arch>\n"
    for member in _archive_members(file) if is_archive else [file]:
        found = ElfFile("arm")
        with suppress(Exception):
            elf = _open(member)
            if elf["e_type"] == "ET_REL" and _machine(elf) == "arm":
                _read_attributes(elf, found)
                _read_instructions(elf, found)
        if found.arm_attributes.get("TAG_ABI_VFP_ARGS"):
            yield found


def section_digests(file: BinaryIO) -> dict[str, tuple[int, str]] | None:
    """The size and sha256 of each section; None unless the file is sound ELF."""
    try:
        elf = _open(file)
        return {
            section.name: (section["sh_size"], _digest(elf, section))
            for section in elf.iter_sections()
        }
    except Exception:
        return None


def _archive_members(file: BinaryIO) -> Iterator[BinaryIO]:
    start, end = file.tell(), file.seek(0, io.SEEK_END)
    file.seek(start)
    while (size := file.read(60)[48:58].strip()).isdigit() and int(size) <= end:
        yield io.BytesIO(file.read(int(size) + int(size) % 2))


def _open(file: BinaryIO) -> Any:
    stream: Any = _RationedFile(file)
    elf: Any = ELFFile(stream)
    elf.get_section = cache(elf.get_section)  # Each search for a section parses them all.
    return elf


def _digest(elf: Any, section: Any) -> str:
    digest = hashlib.sha256()
    elf.stream.seek(section["sh_offset"])
    size = 0 if section["sh_type"] == "SHT_NOBITS" else section["sh_size"]
    for done in range(0, size, 2**20):
        digest.update(elf.stream.read(min(2**20, size - done)))
    return digest.hexdigest()


def _raw(elf: Any, section: Any) -> bytes:
    # Not section.data(), which would inflate a compressed section without bound.
    elf.stream.seek(section["sh_offset"])
    return bytes(elf.stream.read(min(section["sh_size"], elf.stream.size)))


def _machine(elf: Any) -> str:
    kind = elf["e_machine"]
    other = f"{elf.elfclass}-bit {str(kind).removeprefix('EM_').lower()}"
    name = _FAMILIES.get((ENUM_E_MACHINE.get(kind, kind), elf.elfclass), other)
    if name == "arm" and elf["e_flags"] & _ARM_SOFT_FLOAT:
        name = "soft-float arm"
    return name if elf.little_endian else f"big-endian {name}"


def _segment_headers(elf: Any) -> list[Any]:
    # Not iter_segments(), which needs the section table; the loader does not.
    headers = []
    for index in range(elf["e_phnum"]):
        elf.stream.seek(elf["e_phoff"] + index * elf["e_phentsize"])
        headers.append(elf.structs.Elf_Phdr.parse_stream(elf.stream))
    return headers


def _read_segments(elf: Any, found: ElfFile) -> None:
    headers = _segment_headers(elf)
    found.dynamic = any(h.p_type in ("PT_DYNAMIC", "PT_INTERP") for h in headers)
    found.alignment = min((h.p_align for h in headers if h.p_type == "PT_LOAD"), default=None)


def _read_dynamic(elf: Any, found: ElfFile) -> None:
    for segment in elf.iter_segments("PT_DYNAMIC"):
        for tag in segment.iter_tags():
            match tag["d_tag"]:
                case "DT_NEEDED":
                    found.needed.append(tag.needed)
                case "DT_SONAME":
                    found.soname = tag.soname
                case "DT_RUNPATH":
                    found.runpath = tag.runpath.split(":")
                case "DT_RPATH" if not found.runpath:
                    found.runpath = tag.rpath.split(":")


def _read_exports(elf: Any, found: ElfFile) -> None:
    # Name and section of a symbol. pyelftools takes seconds over a large C++ library's.
    order = "<" if elf.little_endian else ">"
    layout = order + ("I10xH" if elf.elfclass == 32 else "I2xH16x")
    for table in elf.iter_sections("SHT_DYNSYM"):
        names = _raw(elf, table.stringtable)
        for start, defined_in in struct.iter_unpack(layout, _raw(elf, table)):
            name = names[start : start + _LONGEST_SYMBOL].partition(b"\0")[0]
            found.is_extension |= bool(defined_in) and name.startswith(_MODULE_ENTRY_POINTS)
            if _SHARED_PTR.search(name):
                found.shared_ptr_symbols[name] = bool(defined_in)


def _read_glibc(elf: Any, found: ElfFile) -> None:
    for table in elf.iter_sections("SHT_GNU_verneed"):
        for _, versions in table.iter_versions():
            for version in versions:
                name = _GLIBC_MARKERS.get(version.name, version.name)
                if match := re.match(r"GLIBC_(\d{1,4})\.(\d{1,4})", name):
                    found.glibc = max(found.glibc or (0, 0), (int(match[1]), int(match[2])))


def _read_attributes(elf: Any, found: ElfFile) -> None:
    for section in elf.iter_sections("SHT_ARM_ATTRIBUTES"):
        for vendor in section.iter_subsections("aeabi"):
            for scope in vendor.iter_subsubsections("TAG_FILE"):
                for attribute in scope.iter_attributes():
                    if isinstance(attribute.value, int):
                        found.arm_attributes[attribute.tag] = attribute.value


def _read_instructions(elf: Any, found: ElfFile) -> None:
    sections = list(elf.iter_sections())
    marks: dict[int, dict[int, str]] = {}
    entries = [elf["e_entry"], *_relocated_pointers(elf)]
    for table in (each for each in sections if each["sh_type"] in ("SHT_SYMTAB", "SHT_DYNSYM")):
        names = _raw(elf, table.stringtable)
        found.asks_the_cpu |= b"getauxval\0" in names
        for name, address, kind, section in struct.iter_unpack("<II4xBxH", _raw(elf, table)):
            if mark := _MAPPING_SYMBOL.match(names, name):
                marks.setdefault(section, {})[address] = mark[1].decode()
            elif kind & 0xF == _FUNCTION and section:
                entries.append(address)
    for index, section in enumerate(sections):
        if section.name.startswith(".rodata"):
            found.asks_the_cpu |= bool(_ASKING_THE_CPU.search(_raw(elf, section)))
        elif section["sh_flags"] & _EXECUTABLE and section["sh_type"] == "SHT_PROGBITS":
            code, start = _raw(elf, section), section["sh_addr"]
            if index in marks:
                own = {address - start: kind for address, kind in marks[index].items()}
                found.beyond_armv6 |= instructions.in_marked_code(code, own)
            elif elf["e_type"] != "ET_REL":
                offsets = (address - start for address in entries)
                found.beyond_armv6 |= instructions.in_reached_code(code, offsets)


def _relocated_pointers(elf: Any) -> Iterator[int]:
    """Yield the addresses in a library's tables, such as those of a module's functions."""
    loaded = [header for header in _segment_headers(elf) if header.p_type == "PT_LOAD"]
    for table in elf.iter_sections("SHT_REL") if loaded else ():
        for place, kind in struct.iter_unpack("<IB3x", _raw(elf, table)):
            for each in loaded if kind == _ARM_RELATIVE else ():
                if 0 <= place - each.p_vaddr < each.p_filesz:
                    elf.stream.seek(each.p_offset + place - each.p_vaddr)
                    yield int.from_bytes(elf.stream.read(4), "little")
