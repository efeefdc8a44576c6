"""A copy of a newer QEMU that leaves `/proc/cpuinfo` alone, so that a guest reads the target's.

From 8.1 or 8.2 on, QEMU answers that file itself, and no option stops it. The copy differs by one
letter of that name.
"""

import mmap
from contextlib import suppress
from pathlib import Path

from builder.cache.store import Cache, digest
from builder.errors import BuildFailure
from builder.platforms import Platform
from builder.sandbox import emulation
from builder.targets.host_programs import KIND
from builder.util.trees import put_file

_ANSWERED, _NEVER_ASKED = b"/proc/cpuinfo\0", b"/proc/cpuinf_\0"


def provide(cache: Cache, platform: Platform) -> None:
    """Have sandboxes use such a copy, if this host's QEMU needs one and they can register it."""
    family = platform.hardware.family
    if not (qemu := _answering_qemu(platform)):
        return
    status = qemu.stat()

    def make(folder: Path) -> None:
        put_file(folder, "qemu", qemu.read_bytes().replace(_ANSWERED, _NEVER_ASKED), 0o755)

    key = digest(str(qemu), status.st_size, status.st_mtime_ns)
    copy = emulation.handler_of(cache.tree(KIND, key, make) / "qemu", platform.hardware)
    if copy.can_be_registered():
        emulation.own_copies[family] = copy


def _answering_qemu(platform: Platform) -> Path | None:
    with suppress(BuildFailure, OSError, ValueError):  # Choosing an engine will say what lacks.
        if (emulator := emulation.emulator_for(platform, with_own_copy=False)) and emulator.qemu:
            with (
                emulator.qemu.open("rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
            ):
                return emulator.qemu if content.find(_ANSWERED) >= 0 else None
    return None
