"""A relocatable CPython from an archive: what it is, and how it goes into a root."""

import re
import shutil
from pathlib import Path

from builder.cache.store import Cache
from builder.cache.unpack import unpack
from builder.errors import BuildFailure, Cause
from builder.index.fetcher import Fetcher
from builder.platforms import ARCHIVE_PREFIX, Platform, PythonArchive
from builder.settings import Settings
from builder.targets.pythons.interpreter import Interpreter
from builder.util.trees import link_tree, put_file, resolve_inside, vacate

# An archive names the compiler, flags and folders of the machine that it was built on.
_FOR_THIS_ROOT = f"""

def _for_this_root(values):
    built_at = values["prefix"].rstrip("/")
    for name, value in values.items():
        if built_at and isinstance(value, str) and (value + "/").startswith(built_at + "/"):
            values[name] = {ARCHIVE_PREFIX!r} + value[len(built_at):]
    flags = "-DNDEBUG -g -fwrapv -O2 -Wall"
    values.update(CC="gcc", CXX="g++", LINKCC="gcc", MAINCC="gcc", AR="ar", RANLIB="ranlib")
    values.update(LDSHARED="gcc -shared", BLDSHARED="gcc -shared", LDCXXSHARED="g++ -shared")
    values.update(CFLAGS="-Wsign-compare " + flags, OPT=flags, CCSHARED="-fPIC", ARFLAGS="rcs")
    for name in ("CFLAGS", "CPPFLAGS", "LDFLAGS"):
        values["CONFIGURE_" + name] = ""
        values["PY_" + name] = values[name] = values[name] if name == "CFLAGS" else ""

_for_this_root(build_time_vars)
del _for_this_root
"""


def fetch(archive: PythonArchive, cache: Cache, fetcher: Fetcher) -> Path:
    if path := cache.file(archive.sha256):
        return path
    if archive.url:
        return fetcher.download(archive.url, sha256=archive.sha256)
    raise BuildFailure(
        Cause.NOT_FOUND,
        f"The cache does not have the target's Python, {archive.filename}.",
        hint="Name the archive with --python.",
    )


def unpacked(file: Path, filename: str, cache: Cache, settings: Settings) -> Path:
    """Return the top folder of an archive in the cache."""

    def make(folder: Path) -> None:
        unpack(file, filename, folder / "python", settings)
        # Bytecode may be stale, and the packages are those of whoever made the archive.
        for pattern in ("lib/python3*/site-packages/*/", "lib/python3*/**/__pycache__"):
            for each in list(folder.glob(f"python/{pattern}")):
                shutil.rmtree(each, ignore_errors=True)
        for each in list(folder.glob("python/lib/python3*/site-packages/*.pth")):
            each.unlink(missing_ok=True)

    return cache.tree("pythons", file.name, make) / "python"


def install(tree: Path, root: Path, platform: Platform) -> None:
    """Put an unpacked Python in a root, ahead of Debian's, and have it use the root's compiler."""
    python = Interpreter.of(platform)
    link_tree(tree, root, ARCHIVE_PREFIX)
    for name in {"python", "python3", f"python{platform.python_series}", python.name}:
        vacate(root, f"/usr/local/bin/{name}").symlink_to(python.path)
    for file in _files(root, python.stdlib, "_sysconfigdata_*.py"):
        _replace(root, file, file.read_bytes() + _FOR_THIS_ROOT.encode())
    prefix = f"prefix={ARCHIVE_PREFIX}".encode()
    for file in _files(root, f"{ARCHIVE_PREFIX}/lib/pkgconfig", "python*.pc"):
        _replace(root, file, re.sub(rb"(?m)^prefix=.*", prefix, file.read_bytes()))


def _files(root: Path, folder: str, pattern: str) -> list[Path]:
    return [file for file in resolve_inside(root, folder).glob(pattern) if not file.is_symlink()]


def _replace(root: Path, file: Path, content: bytes) -> None:
    put_file(root, str(file.relative_to(root)), content)
