"""Makes the host's Python answer as the target's would, or fall back to QEMU.

This runs while `encodings` is imported, before any flag of the command line can stop it. Only
built-in modules exist by then.
"""

from __future__ import annotations

import marshal
import sys

from . import arithmetic, extensions, fallback, own_file, system


def patch_identity(folder: str) -> None:
    facts = marshal.loads(fallback.read(f"{folder}/facts"))
    own_file.install(facts)
    if sys.implementation._multiarch == facts["multiarch"]:
        return  # This is the emulated Python, which the twin has started in its place.
    emulated = fallback.read(f"{folder}/emulated").split(b"\0")
    names = [fallback.program()]
    if names[0] not in facts["large_programs"]:
        names.append(facts["small_programs"])
    if any(name.encode(errors="replace") in emulated for name in names):
        fallback.exec_emulated(facts["emulated_python"])
    sys.version = facts["version"]
    ctypes = extensions.load_hidden("_ctypes", facts["own_extensions"])
    arithmetic.install(ctypes, facts)
    extensions.install(ctypes, facts)
    system.install(ctypes, facts)
