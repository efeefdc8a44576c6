"""Lays a program or library out anew, so that it loads on a kernel with larger memory pages.

Code addresses its data by distance, so no segment can move in memory. Each moves in the file
instead, to the offset that equals its address, which suits pages of any size. Where code and data
then share a page, that page must be both executable and writable.
"""

import io
from itertools import pairwise
from typing import Any

from elftools.elf.elffile import ELFFile

_LARGEST_IMAGE = 2**30


def for_larger_pages(data: bytes, page: int) -> bytes | None:
    """Return the library aligned to `page`, or None if it already is or cannot be."""
    try:
        return _realigned(data, page)
    except Exception:  # On bad input pyelftools raises nearly every kind of exception.
        return None


def _realigned(data: bytes, page: int) -> bytes | None:
    elf: Any = ELFFile(io.BytesIO(data))
    headers = [segment.header for segment in elf.iter_segments()]
    loads = sorted((h for h in headers if h.p_type == "PT_LOAD"), key=lambda h: h.p_vaddr)
    # A program that is not position-independent starts above address 0.
    base = loads[0].p_vaddr // page * page
    end = max(load.p_vaddr + load.p_memsz for load in loads) - base
    if end > _LARGEST_IMAGE or min(h.p_align for h in loads) >= page:
        return None
    places = [(load.p_offset, load.p_filesz, load.p_vaddr - base) for load in loads]
    image = bytearray(end)
    for offset, size, address in places:
        image[address : address + size] = data[offset : offset + size]

    header = elf.header
    table = next(a + header.e_phoff - o for o, size, a in places if 0 <= header.e_phoff - o < size)
    _part_at_pages(headers, loads, page)
    for number, each in enumerate(headers):
        each.p_offset = max(0, each.p_vaddr - base)
        if each.p_type == "PT_LOAD":
            each.p_align = page
        _put(image, table + number * header.e_phentsize, elf.structs.Elf_Phdr.build(each))

    sections = [section.header for section in elf.iter_sections()]
    for section in sections[1:]:
        if section.sh_addr:
            section.sh_offset = section.sh_addr - base
        elif section.sh_type != "SHT_NOBITS":
            content = data[section.sh_offset : section.sh_offset + section.sh_size]
            section.sh_offset = _append(image, content)
    rows = b"".join(map(elf.structs.Elf_Shdr.build, sections))
    header.e_phoff, header.e_shoff = table, _append(image, rows) if rows else 0
    _put(image, 0, elf.structs.Elf_Ehdr.build(header))
    return bytes(image)


def _part_at_pages(headers: list[Any], loads: list[Any], page: int) -> None:
    """Give a page that two segments share to the later one, with the permissions of both.

    glibc refuses a library whose last segment starts in a page of its first.
    """
    for before, after in pairwise(loads):
        start = after.p_vaddr // page * page
        if before.p_vaddr + before.p_memsz <= start:
            continue
        growth = after.p_vaddr - start
        after.p_vaddr = after.p_paddr = start
        after.p_filesz += growth
        after.p_memsz += growth
        after.p_flags |= before.p_flags
        before.p_memsz = max(0, start - before.p_vaddr)
        before.p_filesz = min(before.p_filesz, before.p_memsz)
        if not before.p_memsz:
            before.p_type = "PT_NULL"
        for each in headers:
            # The loader would make the whole shared page read-only, with the code in it.
            if each.p_type == "PT_GNU_RELRO" and each.p_vaddr // page * page == start:
                each.p_type = "PT_NULL"


def _put(image: bytearray, offset: int, content: bytes) -> None:
    image[offset : offset + len(content)] = content


def _append(image: bytearray, content: bytes) -> int:
    if len(image) + len(content) > 2 * _LARGEST_IMAGE:
        raise ValueError("the sections overlap")
    image += bytes(-len(image) % 8) + content
    return len(image) - len(content)
