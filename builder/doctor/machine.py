"""Trials of the machine itself. Each says what it found, or raises BuildFailure."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from builder.cache.folder import require_writable
from builder.cache.store import Cache
from builder.errors import MAKE_ROOM, BuildFailure, Cause
from builder.platforms import Platform
from builder.sandbox.emulation import (
    emulator_for,
    explain_namespaces,
    has_own_handlers,
    missing_program,
)
from builder.targets.debian import tools
from builder.util.text import format_size, printable_lines

MOVE_CACHE = "name another with `export BUILDER_CACHE_DIR=FOLDER`"

_NEW_NAMESPACES = ("unshare", "--user", "--map-root-user", "--mount")


def kernel() -> str:
    release = os.uname().release
    if has_own_handlers():
        return f"Linux {release}"
    return f"Linux {release}; before 6.7, emulation needs a binfmt handler on the host"


def program(name: str) -> str:
    works, lines = _run([tools.find(name), "--version"])
    if not works:
        hint = f"Run `sudo apt install --reinstall {tools.PACKAGES[name]}`."
        raise BuildFailure(Cause.HOST, f"{name} does not run.", hint=hint, lines=lines)
    return lines[0] if lines else name


def user_namespaces() -> str:
    _in_new_namespaces(["true"], "No user namespace can be made here.")
    return "allowed"


def binfmt(platform: Platform) -> str:
    emulator = emulator_for(platform)
    if emulator is None:
        return f"not needed: this machine runs {platform.machine} code"
    if not emulator.rule:
        return f"the host's handler, with {emulator.describe()}"
    _in_new_namespaces([*emulator.registration(), "true"], "No handler can be registered.")
    return f"a handler inside each sandbox, with {emulator.describe()}"


def file_system(cache: Cache) -> str:
    """A root has links, programs, and names that differ only in case."""
    require_writable(cache.folder)
    with cache.scratch("doctor") as folder:
        try:
            (script := folder / "name").write_text("#!/bin/sh\n")
            script.chmod(0o755)
            (folder / "NAME").symlink_to(script)
            subprocess.run([script], check=False)
        except OSError as error:
            raise BuildFailure(
                Cause.HOST,
                f"The cache at {cache.folder} cannot hold a Linux system: {error.strerror}.",
                hint=f"It needs a Linux file system without noexec; {MOVE_CACHE}.",
            ) from None
    return str(cache.folder)


def free_space(folder: Path, wanted: int) -> str:
    free = shutil.disk_usage(folder).free
    if free < wanted:
        raise BuildFailure(
            Cause.HOST,
            f"Only {format_size(free)} are free for the cache.",
            hint=MAKE_ROOM,
        )
    return f"{format_size(free)} free"


def _in_new_namespaces(argv: Sequence[str], otherwise: str) -> None:
    if not shutil.which("unshare"):
        raise missing_program("unshare", "util-linux")
    works, lines = _run([*_NEW_NAMESPACES, *argv])
    if not works:
        hint = "Allow user namespaces: in a container, start it with --privileged."
        unexplained = BuildFailure(Cause.HOST, otherwise, hint=hint, lines=lines)
        raise explain_namespaces(lines) or unexplained


def _run(argv: Sequence[str]) -> tuple[bool, tuple[str, ...]]:
    result = subprocess.run(
        argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    return not result.returncode, printable_lines(result.stdout)[:5]
