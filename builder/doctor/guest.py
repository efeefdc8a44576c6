"""Trials inside a sandbox. Each says what it found, or raises BuildFailure."""

import struct

from builder.cache.store import Cache
from builder.doctor.machine import MOVE_CACHE
from builder.errors import BuildFailure, Cause
from builder.platforms import Platform
from builder.sandbox.protocol import Engine, SandboxSpec
from builder.sandbox.session import check_tool, run_tool
from builder.targets.configure import BUILD
from builder.targets.roots import Root, Roots
from builder.util.trees import make_folder, put_file

# By the first word of a triplet: word size, ELF machine and flags, and the code for exit(0).
_EXIT = {
    "arm": (32, 40, 0x5000400, struct.pack("<3I", 0xE3A00000, 0xE3A07001, 0xEF000000)),
    "aarch64": (64, 183, 0, struct.pack("<3I", 0xD2800000, 0xD2800BA8, 0xD4000001)),
    "x86_64": (64, 62, 0, bytes.fromhex("31ff b83c000000 0f05")),
}
_ADDRESS = 0x400000

# readdir is the call that programs make when they were built without large-file support.
_LIST_FOLDERS = """
import ctypes, errno, sys
libc = ctypes.CDLL(None, use_errno=True)
libc.opendir.restype = libc.readdir.restype = ctypes.c_void_p
for name in sys.argv[1:]:
    folder = ctypes.c_void_p(libc.opendir(name.encode()))
    ctypes.set_errno(0)
    while libc.readdir(folder):
        pass
    print(errno.errorcode.get(ctypes.get_errno(), "listed"))
"""


def has_trial_program(platform: Platform) -> bool:
    return platform.triplet.partition("-")[0] in _EXIT


def run_target_code(engine: Engine, platform: Platform, cache: Cache) -> str:
    """Needs no root, and so no download: the program is made on the spot."""
    with cache.scratch("doctor") as folder:
        root = make_folder(folder / "root")
        for name in ("dev", "proc"):
            make_folder(root / name)
        put_file(root, "exit", _program(*_EXIT[platform.triplet.partition("-")[0]]), 0o755)
        spec = SandboxSpec(root, platform, (), {}, folder)
        status, lines = run_tool(engine, spec, ["/exit"], seconds=60)
    if status:
        raise BuildFailure(
            Cause.HOST,
            f"A program for {platform.machine} does not run under {engine.name}.",
            hint="QEMU must be linked statically, and know the target's `cpu`. "
            "Run `sudo apt install --reinstall qemu-user-static`, or qemu-user where that is gone.",
            lines=lines[-5:],
        )
    return f"a program for {platform.machine} ran under {engine.name}"


def list_folders(roots: Roots, root: Root) -> str:
    """Under a 64-bit QEMU, ext4 gives a 32-bit guest folder positions that it cannot hold."""
    with roots.cache.scratch("doctor") as folder, roots.view(root, folder) as spec:
        lines = check_tool(roots.engine, spec, ["python3", "-Sc", _LIST_FOLDERS, BUILD, "/usr/bin"])
    if "EOVERFLOW" in lines:
        raise BuildFailure(
            Cause.HOST,
            "Programs without large-file support cannot list folders on the cache's file system "
            "(EOVERFLOW, `Value too large for defined data type`).",
            hint=f"If a build fails so, it needs a cache on tmpfs; {MOVE_CACHE}.",
        )
    return "programs without large-file support can list them"


def _program(bits: int, machine: int, flags: int, code: bytes) -> bytes:
    """A static ELF executable with one segment."""
    header_size, segment_size = (52, 32) if bits == 32 else (64, 56)
    start = header_size + segment_size
    size, readable_and_executable = start + len(code), 5
    header = struct.pack(
        f"<4s3B9xHHI3{'I' if bits == 32 else 'Q'}I3H6x",
        *(b"\x7fELF", bits // 32, 1, 1, 2, machine, 1, _ADDRESS + start, header_size, 0),
        *(flags, header_size, segment_size, 1),
    )
    place = (0, _ADDRESS, _ADDRESS, size, size)
    if bits == 32:
        return header + struct.pack("<8I", 1, *place, readable_and_executable, 0x10000) + code
    return header + struct.pack("<2I6Q", 1, readable_and_executable, *place, 0x10000) + code
