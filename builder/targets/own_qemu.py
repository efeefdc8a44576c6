"""A copy of the host's QEMU, patched to show the target's CPU where none of its options can.

Only a sandbox with binfmt handlers of its own can use it, so Docker cannot.
"""

import io
import re
import struct
import subprocess
from pathlib import Path

from builder.cache.store import Cache, digest
from builder.errors import BuildFailure
from builder.machines import MACHINES
from builder.platforms import Platform
from builder.sandbox import emulation
from builder.sandbox.trial_program import machine_code, static_program
from builder.targets.host_programs import KIND
from builder.util.trees import put_file

# Raise this when the same QEMU would give another copy.
_LAYOUT = 2
_PAGE = 4096
_ROOM_FOR_VARIABLE = 0x100
# At the start, the stack holds argc, argv and the environment. Two variables follow this code.
_ADD_VARIABLES = """
48 8b 0c 24           mov rcx, [rsp]            argc
48 8d 74 cc 10        lea rsi, [rsp+rcx*8+16]   the environment
48 8d 3d 34 00 00 00  lea rdi, [rip+0x34]       QEMU_CPU=...
48 ad                 lodsq                     look at each variable
48 85 c0              test rax, rax
74 0a                 jz +10
48 8b 00              mov rax, [rax]
48 3b 07              cmp rax, [rdi]            the name has eight letters
75 f1                 jne -15
eb 1e                 jmp +30                   it is set
48 89 f8              mov rax, rdi
48 89 e6              mov rsi, rsp
48 83 ec 10           sub rsp, 16               make room after argv
48 89 e7              mov rdi, rsp
48 83 c1 02           add rcx, 2
f3 48 a5              rep movsq
48 ab                 stosq
48 05 00 01 00 00     add rax, 0x100
48 ab                 stosq
e9                    jmp ...                   QEMU's own entry point
"""
_PRINT_FEATURES = """
00 06 38 d5  mrs x0, id_aa64isar0_el1
e0 03 00 f9  str x0, [sp]
20 00 80 d2  mov x0, 1
e1 03 00 91  mov x1, sp
82 00 80 d2  mov x2, 4
08 08 80 d2  mov x8, 64   write
01 00 00 d4  svc 0
"""
_OPTIONAL_FEATURES = {"aes": 0xF0, "sha1": 0xF00, "sha2": 0xF000}
"""The fields of that register which a Pi 3 or 4 lacks, and all of QEMU's models have."""


def patched_qemu(cache: Cache, platform: Platform) -> emulation.Emulator | None:
    """Return the copy as a handler, if the platform is emulated and sandboxes can register one."""
    try:
        emulator = emulation.emulator_for(platform)
    except BuildFailure:  # Choosing an engine will say what lacks.
        return None
    if not (emulator and (qemu := emulator.qemu) and emulation.has_own_handlers()):
        return None
    if not qemu.is_file():  # The handler was registered outside this container.
        return None

    def make(folder: Path) -> None:
        # From 8.1 or 8.2 on, QEMU answers this file itself.
        code = qemu.read_bytes().replace(b"/proc/cpuinfo\0", b"/proc/cpuinf_\0")
        code = _with_default_cpu(code, platform)
        if platform.hardware.family == "aarch64":
            with cache.scratch("qemu") as scratch:
                code = _without_optional_features(code, platform, scratch)
        put_file(folder, "qemu", code, 0o755)

    status, cpu = qemu.stat(), (platform.cpu, platform.kernel, platform.cpuinfo)
    key = digest(_LAYOUT, str(qemu), status.st_size, status.st_mtime_ns, cpu)
    copy = emulation.handler_of(cache.tree(KIND, key, make) / "qemu", platform.hardware)
    return copy if copy.can_be_registered() else None


def _with_default_cpu(qemu: bytes, platform: Platform) -> bytes:
    """Have an x86-64 QEMU set the variables that name the CPU, if a parent has dropped them.

    The code for that takes the place of a note among the program's segments.
    """
    from elftools.elf.elffile import ELFFile

    elf = ELFFile(io.BytesIO(qemu))
    segments = [segment.header for segment in elf.iter_segments()]
    notes = [number for number, each in enumerate(segments) if each.p_type == "PT_NOTE"]
    if elf["e_machine"] != "EM_X86_64" or not notes:
        return qemu
    offset = len(qemu) + -len(qemu) % _PAGE
    end = max(each.p_vaddr + each.p_memsz for each in segments)
    address, code = end + -end % _PAGE, machine_code(_ADD_VARIABLES)
    code += struct.pack("<i", elf["e_entry"] - (address + len(code) + 4))
    for name, value in emulation.qemu_environment(platform).items():
        code += f"{name}={value}\0".encode().ljust(_ROOM_FOR_VARIABLE, b"\0")
    copy = bytearray(qemu.ljust(offset, b"\0") + code)
    place = (offset, address, address, len(code), len(code), _PAGE)
    loadable, readable_and_executable, entry_field = 1, 5, 24
    at = elf["e_phoff"] + notes[-1] * elf["e_phentsize"]
    struct.pack_into("<2I6Q", copy, at, loadable, readable_and_executable, *place)
    struct.pack_into("<Q", copy, entry_field, address)
    return bytes(copy)


def _without_optional_features(qemu: bytes, platform: Platform, scratch: Path) -> bytes:
    """Take from QEMU's model of an aarch64 CPU what the target's `cpuinfo` does not list.

    The model holds its features in one constant. A trial shows which of the equal ones that is.
    """
    machine = MACHINES["aarch64"]
    program = static_program(machine, machine_code(_PRINT_FEATURES) + machine.exit_instructions)
    probe = put_file(scratch, "probe", program, 0o755)

    def features_under(code: bytes) -> bytes:
        argv = [put_file(scratch, "qemu", code, 0o755), probe]
        variables = emulation.qemu_environment(platform)
        return subprocess.run(argv, env=variables, cwd=scratch, capture_output=True).stdout

    listed, shown = platform.cpuinfo.split(), features_under(qemu)
    lacking = sum(field for name, field in _OPTIONAL_FEATURES.items() if name not in listed)
    wanted = (int.from_bytes(shown, "little") & ~lacking).to_bytes(4, "little")
    places = re.finditer(re.escape(shown), qemu) if shown and shown != wanted else ()
    copies = (qemu[: place.start()] + wanted + qemu[place.end() :] for place in places)
    return next((copy for copy in copies if features_under(copy) == wanted), qemu)
