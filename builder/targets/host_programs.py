"""apt, dpkg-deb, Debian's keyring, bubblewrap and QEMU, for a host that lacks them."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec

from builder.cache.store import Cache, digest
from builder.errors import BuildFailure
from builder.index.addresses import default_mirror
from builder.index.fetcher import Fetcher
from builder.machines import MACHINES
from builder.platforms import Platform
from builder.records.model import DebianPackage
from builder.sandbox import programs
from builder.sandbox.emulation import (
    host_architecture,
    runs_natively,
    static_qemu,
)
from builder.settings import Settings
from builder.targets.configure import merge_usr
from builder.targets.debian import signed_index
from builder.targets.debian.debs import Debs, extract_members
from builder.targets.debian.tools import APT_HELPER
from builder.targets.definition import DEBIAN_KEYRING
from builder.util.text import without_credentials
from builder.util.trees import link_tree, put_file, resolve_inside

KIND = "host-programs"
_EMULATED = {row.family for row in MACHINES.values() if row.exit_instructions}
_OLD_BWRAP = re.compile(rb"bubblewrap 0\.[0-7]\.")
_PACKAGES = (
    *("apt", "gpgv", signed_index.KEYRING_PACKAGE, "dpkg", "bubblewrap"),
    *("coreutils", "dash", "grep", "sed", "tar"),  # For apt-key, which is a shell script.
)
_QEMU = "qemu-user-static"
_IN_DEBIAN = ("/usr/bin/apt-get", APT_HELPER, "/usr/bin/dpkg-deb")

_BWRAP = """#!/bin/sh
usr=${0%/*}/../../usr
exec "$usr/@loader@" --library-path "$usr/@libraries@" "$usr/bin/bwrap" "$@"
"""
# apt starts helpers by their absolute paths, so it gets Debian's /usr, and all else of the host.
_WITH_DEBIANS_USR = """#!/bin/sh
top=${0%/*}/../..
set -- --ro-bind "$top/usr" /usr --setenv PATH /usr/bin -- @program@ "$@"
for folder in /*; do
  case $folder in
  /usr | /bin | /sbin | /lib | /lib64) ;;
  *) set -- --dev-bind-try "$folder" "$folder" "$@" ;;
  esac
done
for name in bin lib lib64; do set -- --symlink "usr/$name" "/$name" "$@"; done
exec "$top/programs/bwrap/bwrap" --die-with-parent "$@"
"""


def provide(
    cache: Cache, fetcher: Fetcher, settings: Settings, platforms: Sequence[Platform]
) -> None:
    """Fetch what this host lacks to build for `platforms`. What it has stays in use."""
    if settings.engine == "none" or not (lacking := _lacking(settings, platforms)):
        return
    try:
        # QEMU is larger than all the others together.
        names = (*_PACKAGES, _QEMU) if "qemu" in lacking else _PACKAGES
        packages = _lock(cache, fetcher, settings, names)
        debs = Debs(cache, fetcher, settings)
        hashes = [each.sha256 for each in packages]
        key = digest(hashes, sorted(_EMULATED), _BWRAP, _WITH_DEBIANS_USR, DEBIAN_KEYRING)
        tree = cache.tree(KIND, key, partial(_assemble, packages, debs, cache))
    except BuildFailure:
        if {"apt", "keyring"} & set(lacking) and not settings.offline:
            raise
        return  # Whatever needs a program then says how to install it.
    programs.fetched.update({name: tree / "programs" / name for name in lacking})


def keyring(path: str) -> str:
    """Return a source's keyring, or our copy of Debian's where the host has none."""
    folder = programs.fetched.get("keyring")
    return str(folder / Path(path).name) if folder and path == DEBIAN_KEYRING else path


def _lacking(settings: Settings, platforms: Sequence[Platform]) -> list[str]:
    path = os.pathsep.join(os.get_exec_path())
    is_there = {
        "apt": shutil.which("apt-get") and shutil.which("dpkg-deb"),
        "keyring": os.path.isfile(DEBIAN_KEYRING),
        "bwrap": settings.engine not in (None, "bwrap") or _is_new_enough(shutil.which("bwrap")),
        # Docker can only use the host's handlers.
        "qemu": settings.engine == "docker"
        or all(runs_natively(it) or static_qemu(it.hardware.family, path) for it in platforms),
    }
    return [name for name, there in is_there.items() if not there]


def _is_new_enough(bwrap: str | None) -> bool:
    if not bwrap:
        return False
    return not _OLD_BWRAP.match(subprocess.run([bwrap, "--version"], capture_output=True).stdout)


def _lock(
    cache: Cache, fetcher: Fetcher, settings: Settings, names: Sequence[str]
) -> tuple[DebianPackage, ...]:
    """Return the packages, which stay the same for as long as the cache keeps this note."""
    key = digest(host_architecture(), signed_index.SUITE, names)
    if not (packages := cache.load(KIND, key, tuple[DebianPackage, ...])):
        mirror = (settings.debian_mirror or default_mirror()).rstrip("/")
        found = signed_index.lock(fetcher, mirror, host_architecture(), names)
        packages = tuple(msgspec.structs.replace(p, url=without_credentials(p.url)) for p in found)
        cache.save(KIND, key, packages)
    return packages


def _assemble(packages: tuple[DebianPackage, ...], debs: Debs, cache: Cache, folder: Path) -> None:
    merge_usr(folder, "lib64")
    for package in packages:
        with cache.scratch("deb") as files, signed_index.data_of(debs.fetch(package)) as archive:
            extract_members(archive, files)
            link_tree(files, folder)
    usr = folder / "usr"
    for qemu in list(usr.glob("bin/qemu-*")):
        if qemu.name.split("-")[1] in _EMULATED:
            put_file(folder, f"programs/qemu/{qemu.name}", qemu.read_bytes(), 0o755)
        qemu.unlink()
    keys = resolve_inside(folder, DEBIAN_KEYRING).read_bytes()
    put_file(folder, f"programs/keyring/{Path(DEBIAN_KEYRING).name}", keys)
    loader = next(usr.glob("lib/*/ld-linux*.so.*")).relative_to(usr)
    script = _BWRAP.replace("@loader@", str(loader)).replace("@libraries@", str(loader.parent))
    put_file(folder, "programs/bwrap/bwrap", script, 0o755)
    for program in _IN_DEBIAN:
        script = _WITH_DEBIANS_USR.replace("@program@", program)
        put_file(folder, f"programs/apt/{os.path.basename(program)}", script, 0o755)
