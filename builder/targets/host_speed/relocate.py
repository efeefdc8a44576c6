"""Moves the host's programs out of `/usr`, so that a root shows no trace of them there.

Two strings tie a Debian program to `/usr`: the path of its loader, and the loader's own list of
library folders. Both are replaced in place, by strings that are no longer.
"""

import os
import re
from pathlib import Path

from builder.errors import BuildFailure, Cause
from builder.util.files import walk
from builder.util.trees import put_file, resolve_inside

_LOADER = re.compile(rb"/lib(?:64)?/(ld-linux[\w.-]*\.so\.\d|ld64\.so\.\d)\0")
_HEADER_SIZE = 4096
_32_BITS = 1


def relocate(usr: Path, mount_point: str) -> None:
    assert len(mount_point) == len("/usr")
    loaders = {}
    for entry in list(walk(usr)):
        if entry.is_symlink() and (destination := os.readlink(entry.path)).startswith("/"):
            inside = usr / destination.removeprefix("/usr").lstrip("/")
            os.unlink(entry.path)
            os.symlink(os.path.relpath(inside, os.path.dirname(entry.path)), entry.path)
        if not entry.is_file(follow_symlinks=False) or not entry.stat().st_mode & 0o100:
            continue
        with open(entry.path, "rb") as file:
            header = file.read(_HEADER_SIZE)
            if not header.startswith(b"\x7fELF") or not (loader := _LOADER.search(header)):
                continue
            name = loaders[loader[1].decode()] = "ld32.so" if header[4] == _32_BITS else "ld.so"
            moved = f"{mount_point}/{name}".encode().ljust(len(loader[0]), b"\0")
            content = header.replace(loader[0], moved, 1) + file.read()
        put_file(usr, str(Path(entry.path).relative_to(usr)), content, 0o755)
    for original, name in loaders.items():
        if not (path := next(usr.glob(f"lib/*/{original}"), None)):
            raise BuildFailure(Cause.HOST, "The host-speed tools came without a loader.")
        content = resolve_inside(usr.parent, str(path.relative_to(usr.parent))).read_bytes()
        put_file(usr, name, content.replace(b"/usr/lib/", f"{mount_point}/lib/".encode()), 0o755)
    (usr / "usr").symlink_to(".")  # So that the folder can serve as a compiler's sysroot.
