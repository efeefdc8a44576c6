"""A program that only exits, made on the spot for any machine that builder can emulate."""

import struct

from builder.machines import Machine
from builder.platforms import Platform

_ADDRESS = 0x400000


def has_trial_program(platform: Platform) -> bool:
    return bool(platform.hardware.exit_instructions)


def trial_program(platform: Platform) -> bytes:
    return static_program(platform.hardware, platform.hardware.exit_instructions)


def machine_code(listing: str) -> bytes:
    """Return the bytes of a listing, in which two spaces part each line's bytes from its words."""
    return b"".join(bytes.fromhex(line.partition("  ")[0]) for line in listing.splitlines())


def static_program(machine: Machine, code: bytes) -> bytes:
    """Return a static ELF executable with one segment."""
    bits = machine.bits
    header_size, segment_size = (52, 32) if bits == 32 else (64, 56)
    start = header_size + segment_size
    size, readable_and_executable = start + len(code), 5
    header = struct.pack(
        f"<4s3B9xHHI3{'I' if bits == 32 else 'Q'}I3H6x",
        *(
            b"\x7fELF",
            bits // 32,
            1,
            1,
            2,
            machine.elf_machine,
            1,
            _ADDRESS + start,
            header_size,
            0,
        ),
        *(machine.elf_flags, header_size, segment_size, 1),
    )
    place = (0, _ADDRESS, _ADDRESS, size, size)
    if bits == 32:
        return header + struct.pack("<8I", 1, *place, readable_and_executable, 0x10000) + code
    return header + struct.pack("<2I6Q", 1, readable_and_executable, *place, 0x10000) + code
