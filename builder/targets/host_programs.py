"""apt, dpkg-deb, bubblewrap and QEMU for a host that lacks them, from Debian's packages."""

import os
import re
import shutil
import subprocess
from functools import partial
from pathlib import Path

import msgspec

from builder.cache.store import Cache, digest
from builder.errors import BuildFailure
from builder.index.fetcher import Fetcher
from builder.records.model import DebianPackage
from builder.sandbox.emulation import host_architecture, static_qemu
from builder.settings import Settings
from builder.targets.configure import merge_usr
from builder.targets.debian import signed_index
from builder.targets.debian.debs import Debs, extract_members
from builder.targets.debian.mirrors import default_mirror
from builder.targets.definition import DEBIAN_KEYRING
from builder.util.text import without_credentials
from builder.util.trees import link_tree, put_file

KIND = "host-programs"
APT_HELPER = "/usr/lib/apt/apt-helper"
_MACHINES = ("arm", "aarch64")
_OLD_BWRAP = re.compile(rb"bubblewrap 0\.[0-7]\.")
_PACKAGES = (
    *("apt", "gpgv", signed_index.KEYRING_PACKAGE, "dpkg", "bubblewrap", "qemu-user-static"),
    *("coreutils", "dash", "grep", "sed", "tar"),  # For apt-key, which is a shell script.
)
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


def provide(cache: Cache, fetcher: Fetcher, settings: Settings) -> None:
    """Put the programs that this host lacks on PATH. Those of its own that will do stay in use."""
    own = [each for each in os.get_exec_path() if f"/{KIND}/" not in each]
    if settings.engine == "none" or not (lacking := _lacking(os.pathsep.join(own), settings)):
        return
    try:
        packages = _lock(cache, fetcher, settings)
        debs = Debs(cache, fetcher, settings)
        key = digest([each.sha256 for each in packages], _BWRAP, _WITH_DEBIANS_USR)
        tree = cache.tree(KIND, key, partial(_assemble, packages, debs, cache))
    except BuildFailure:
        if "apt" in lacking and not settings.offline:
            raise
        return  # Whatever needs a program then says how to install it.
    folders = [str(tree / "programs" / name) for name in lacking]
    os.environ["PATH"] = os.pathsep.join([*folders, *own])


def is_provided(program: str) -> bool:
    """Say whether `program` is ours, and so sees Debian's /usr."""
    return f"/{KIND}/" in (shutil.which(program) or "")


def _lacking(path: str, settings: Settings) -> list[str]:
    find = partial(shutil.which, path=path)
    is_there = {
        "apt": find("apt-get") and find("dpkg-deb") and os.path.isfile(DEBIAN_KEYRING),
        "bwrap": settings.engine not in (None, "bwrap") or _is_new_enough(find("bwrap")),
        "qemu": host_architecture().startswith("arm")
        or all(static_qemu(machine, path) for machine in _MACHINES),
    }
    return [name for name, there in is_there.items() if not there]


def _is_new_enough(bwrap: str | None) -> bool:
    if not bwrap:
        return False
    return not _OLD_BWRAP.match(subprocess.run([bwrap, "--version"], capture_output=True).stdout)


def _lock(cache: Cache, fetcher: Fetcher, settings: Settings) -> tuple[DebianPackage, ...]:
    """Return the packages, which stay the same for as long as the cache keeps this note."""
    key = digest(host_architecture(), signed_index.SUITE, _PACKAGES)
    if not (packages := cache.load(KIND, key, tuple[DebianPackage, ...])):
        mirror = (settings.debian_mirror or default_mirror()).rstrip("/")
        found = signed_index.lock(fetcher, mirror, host_architecture(), _PACKAGES)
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
        if qemu.name.split("-")[1] in _MACHINES:
            put_file(folder, f"programs/qemu/{qemu.name}", qemu.read_bytes(), 0o755)
        qemu.unlink()
    loader = next(usr.glob("lib/*/ld-linux*.so.*")).relative_to(usr)
    script = _BWRAP.replace("@loader@", str(loader)).replace("@libraries@", str(loader.parent))
    put_file(folder, "programs/bwrap/bwrap", script, 0o755)
    for program in _IN_DEBIAN:
        script = _WITH_DEBIANS_USR.replace("@program@", program)
        put_file(folder, f"programs/apt/{os.path.basename(program)}", script, 0o755)
