"""What boots a board: Debian's kernel for it, and a root for the host with QEMU."""

import lzma
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from builder.boards import Board
from builder.cache.store import Cache, digest
from builder.errors import BuildFailure, Cause, UsageError
from builder.events import Emit, Progress, ignore
from builder.sandbox.container import ENGINE_FILES
from builder.sandbox.emulation import host_architecture
from builder.sandbox.virtual_machine import MOUNT_POINTS, Kernel
from builder.settings import Settings
from builder.targets.configure import merge_usr
from builder.targets.debian.apt import Apt
from builder.targets.debian.locks import Packages
from builder.targets.definition import AptSource
from builder.targets.prepared import Preparer
from builder.targets.roots import Root, lock_digest
from builder.util.files import walk
from builder.util.trees import link_tree, make_folder, put_file
from builder.wheels.inspection import ELF_MAGIC

_KIND = "kernels"
# Raise this when the same packages would give another tree.
_LAYOUT = 4
# No earlier suite has a kernel with 16 KB pages.
_SOURCES = (AptSource(suite="trixie"),)
_QEMU = "qemu-system-arm"
_FOR_THE_HOST = (_QEMU, "e2fsprogs", "device-tree-compiler", "busybox", "dash")
_FOR_THE_GUEST = re.compile(r"busybox-static|linux-(image|binary|modules)-\d")
_SIGNED = b"~Module signature appended~\n"
_MODULES = ("virtio_blk", "crc32c_generic", "ext4")


class Kernels:
    """Pins the packages as of the day of a target's lock, so that they move when it does."""

    def __init__(self, cache: Cache, preparer: Preparer, settings: Settings) -> None:
        self._cache = cache
        self._preparer = preparer
        self._settings = settings

    def kernel(self, board: Board, emit: Emit) -> Kernel:
        """Return all that boots a board. It is fetched on first use."""
        if not self._preparer.engine.isolated:
            message = "--test-on starts QEMU in a sandbox, and --engine none has none."
            raise UsageError(message, hint="Leave out one of the two.")
        emit(Progress(f"Finding the kernel of {board.name}"))
        installable = self._lock(board.architecture, [board.kernel, "busybox-static"])
        guest = tuple(package for package in installable if _FOR_THE_GUEST.match(package.name))
        host = self._lock(host_architecture(), _FOR_THE_HOST)

        def make_files(folder: Path) -> None:
            trees = self._preparer.debs.unpacked(
                guest, f"Fetching the kernel of {board.name}", emit
            )
            _take_boot_files([tree / "data" for tree in trees], folder)

        def make_root(folder: Path) -> None:
            merge_usr(folder, "lib64")
            for tree in self._preparer.debs.unpacked(host, "Fetching QEMU", emit):
                link_tree(tree / "data", folder)
            for place in MOUNT_POINTS:
                make_folder(folder / place[1:])
            for place in ENGINE_FILES:
                put_file(folder, place, "")

        self._cache.keep(package.sha256 for package in (*guest, *host))
        files = self._cache.tree(_KIND, digest(_LAYOUT, lock_digest(guest)), make_files)
        root = self._cache.tree(_KIND, digest(_LAYOUT, lock_digest(host)), make_root)
        named = (p for p in (*guest, *host) if p.name == _QEMU or p.name.startswith("linux-"))
        return Kernel(board, files, root, tuple(f"{p.name}={p.version}" for p in named))

    def root_for(self, board: Board, root: Root, emit: Emit) -> Path:
        """Return a root whose programs load on the board's pages, as its own system's do.

        Debian 12 linked its 32-bit programs for 4 KB pages.
        """
        if board.page_size == 4096 or root.platform.hardware.bits == 64:
            return root.path

        def make(folder: Path) -> None:
            from builder.wheels.pages import for_larger_pages  # pyelftools is slow to import

            emit(Progress(f"Laying the target's own libraries out for {board.name}"))
            link_tree(root.path, folder)
            for path in _binaries_in(root.path):
                if content := for_larger_pages(path.read_bytes(), board.page_size):
                    put_file(folder, str(path.relative_to(root.path)), content, 0o755)

        key = f"{root.path.parent.name}-{digest(_LAYOUT, board.page_size):.12}"
        return self._cache.tree("roots", key, make)

    def _lock(self, architecture: str, names: Sequence[str]) -> Packages:
        generation = self._preparer.locks.current(ignore).created.isoformat()
        return Apt(self._cache, self._settings, _SOURCES, architecture, generation).lock(names)


def _binaries_in(root: Path) -> Iterator[Path]:
    for entry in walk(root):
        if entry.is_file(follow_symlinks=False):
            with open(entry, "rb") as file:
                if file.read(len(ELF_MAGIC)) == ELF_MAGIC:
                    yield Path(entry)


def _take_boot_files(packages: Sequence[Path], folder: Path) -> None:
    def find(pattern: str) -> Path | None:
        return next((path for package in packages for path in package.glob(pattern)), None)

    modules: dict[str, bytes] = {}

    def add_module(name: str) -> None:
        """Add a module after those that it needs. One that has no file is built in."""
        pattern = re.sub("[-_]", "[-_]", name)
        if name not in modules and (file := find(f"**/kernel/**/{pattern}.ko.xz")):
            content = lzma.decompress(file.read_bytes())
            needs = re.search(rb"\0depends=([\w,-]+)", content)
            for each in needs[1].decode().split(",") if needs else ():
                add_module(each)
            modules[name] = content.removesuffix(_SIGNED)  # The guest would check it at each boot.

    image, busybox = find("boot/vmlinuz-*"), find("usr/bin/busybox")
    if not (image and busybox):
        raise BuildFailure(Cause.HOST, "Debian's packages no longer hold a kernel and busybox.")
    put_file(folder, "image", image.read_bytes())
    put_file(folder, "initramfs/busybox", busybox.read_bytes(), 0o755)
    for name in _MODULES:
        add_module(name)
    for number, (name, content) in enumerate(modules.items()):
        put_file(folder, f"initramfs/modules/{number:02}-{name}.ko", content)
