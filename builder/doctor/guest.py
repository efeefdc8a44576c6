"""Trials inside a sandbox. Each says what it found, or raises BuildFailure."""

from builder.cache.store import Cache
from builder.doctor.machine import MOVE_CACHE
from builder.errors import BuildFailure, Cause
from builder.platforms import Platform
from builder.sandbox.protocol import Engine, SandboxSpec
from builder.sandbox.session import check_tool, run_as_init
from builder.sandbox.trial_program import trial_program
from builder.targets.configure import BUILD
from builder.targets.roots import Root, Roots
from builder.util.trees import make_folder, put_file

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


def run_target_code(engine: Engine, platform: Platform, cache: Cache) -> str:
    """Needs no root, and so no download: the program is made on the spot."""
    with cache.scratch("doctor") as folder:
        root = make_folder(folder / "root")
        for name in ("dev", "proc"):
            make_folder(root / name)
        put_file(root, "exit", trial_program(platform), 0o755)
        spec = SandboxSpec(root, platform, (), {}, folder)
        status, lines = run_as_init(engine, spec, ["/exit"], name="A trial program", seconds=60)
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
