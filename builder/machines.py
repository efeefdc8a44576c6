"""The one table of CPUs. To build for another, add a row here and a file in `configs/targets`."""

import os
import struct
from dataclasses import dataclass, replace


@dataclass(frozen=True, kw_only=True)
class Machine:
    name: str
    """What `uname -m` says, and what a wheel's platform tag ends in."""
    family: str
    """The name of its instruction set, which QEMU and a triplet's first word share."""
    architecture: str
    """Debian's name."""
    triplet: str
    bits: int
    elf_machine: int | None = None
    elf_flags: int = 0
    exit_instructions: bytes = b""
    """The code for exit(0). builder emulates only the machines that have it."""
    boards: str = ""
    has_manylinux: bool = True
    is_common: bool = True
    """Whether packages' authors work on it. A static program for any other may be firmware."""
    standalone_triple: str | None = None
    """python-build-standalone's name."""
    newer_kernels: tuple[str, ...] = ()
    """What else `uname -m` may say on a board that runs a system for this machine."""
    also_runs: str | None = None
    """The 32-bit architecture whose programs its CPUs may run."""
    twins: tuple[str, ...] = ()
    """As a host: the machines whose Python can stand in for a target's of the same word size."""
    arm_attributes: tuple[tuple[int, ...], ...] = ()
    """The values that it can run of the EABI's tags for architecture, floating point and SIMD."""
    oldest_cpu: str = ""
    """QEMU's model of its CPU, if that lacks instructions which `wheels/instructions.py` finds."""
    gcc_self_spec: str = ""
    """Makes the GCC of Debian's port, which is for a newer CPU, compile for this machine."""
    rust_triple: str = ""
    """Rust's name for it, if the standard library of Debian's port is for a newer CPU."""


_ARMV7 = Machine(
    name="armv7l",
    family="arm",
    architecture="armhf",
    triplet="arm-linux-gnueabihf",
    bits=32,
    elf_machine=40,
    elf_flags=0x5000400,
    exit_instructions=struct.pack("<3I", 0xE3A00000, 0xE3A07001, 0xEF000000),
    boards="Raspberry Pi 2, 3, 4, 5, 400 and Zero 2 W, BeagleBone and other ARMv7 boards",
    standalone_triple="armv7-unknown-linux-gnueabihf",
    newer_kernels=("armv8l", "aarch64"),
    arm_attributes=((*range(11),), (*range(7),), (0, 1, 2)),
)
_ROWS = (
    _ARMV7,
    replace(
        _ARMV7,
        name="armv6l",
        boards="every Raspberry Pi, the Pi 1, Zero and Zero W included",
        has_manylinux=False,
        standalone_triple=None,
        newer_kernels=("armv7l", "armv8l", "aarch64"),
        arm_attributes=((*range(8), 9), (0, 1, 2), (0,)),
        oldest_cpu="arm1176",
        # The driver has added its built-in -march by now. A package's own choice stays.
        gcc_self_spec="%{march=armv7-a+fp:%<march=* -march=armv6+fp} %<mthumb -marm",
        rust_triple="arm-unknown-linux-gnueabihf",
    ),
    Machine(
        name="aarch64",
        family="aarch64",
        architecture="arm64",
        triplet="aarch64-linux-gnu",
        bits=64,
        elf_machine=183,
        exit_instructions=struct.pack("<3I", 0xD2800000, 0xD2800BA8, 0xD4000001),
        boards="Raspberry Pi 3, 4, 5, 400 and Zero 2 W, and other ARMv8 boards",
        standalone_triple="aarch64-unknown-linux-gnu",
        also_runs="armhf",
    ),
    Machine(
        name="riscv64",
        family="riscv64",
        architecture="riscv64",
        triplet="riscv64-linux-gnu",
        bits=64,
        elf_machine=243,
        elf_flags=0x5,
        exit_instructions=struct.pack("<3I", 0x00000513, 0x05D00893, 0x00000073),
        boards="VisionFive 2, HiFive Unmatched and other RV64GC boards",
        is_common=False,
        standalone_triple="riscv64-unknown-linux-gnu",
    ),
    Machine(
        name="x86_64",
        family="x86_64",
        architecture="amd64",
        triplet="x86_64-linux-gnu",
        bits=64,
        elf_machine=62,
        exit_instructions=bytes.fromhex("31ff b83c000000 0f05"),
        standalone_triple="x86_64-unknown-linux-gnu",
        twins=("x86_64", "i686"),
    ),
    Machine(
        name="i686",
        family="i686",
        architecture="i386",
        triplet="i386-linux-gnu",
        bits=32,
        elf_machine=3,
    ),
    Machine(
        name="ppc64le",
        family="powerpc64le",
        architecture="ppc64el",
        triplet="powerpc64le-linux-gnu",
        bits=64,
        is_common=False,
    ),
)
MACHINES = {row.name: row for row in _ROWS}


def machine_named(name: str, triplet: str) -> Machine:
    """Return a machine's row. One that the table lacks is taken to be like others of its family."""
    if name in MACHINES:
        return MACHINES[name]
    family = triplet.partition("-")[0]
    if relative := next((row for row in _ROWS if row.family == family), None):
        return replace(relative, name=name, boards="", standalone_triple=None)
    return Machine(name=name, family=family, architecture=name, triplet=triplet, bits=64)


def host_machine() -> Machine:
    """Return the row of the machine that builder runs on."""
    name = os.uname().machine
    return machine_named(name, _ARMV7.triplet if name.startswith("armv") else f"{name}-linux-gnu")
