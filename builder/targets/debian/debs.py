"""Debian packages: fetched by hash, and unpacked once, as an ordinary user."""

import os
import shutil
import subprocess
import tarfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from builder.cache.store import Cache
from builder.errors import BuildFailure, Cause
from builder.events import Emit, Progress
from builder.index import addresses
from builder.index.fetcher import Fetcher
from builder.index.urls import filename_of
from builder.records.model import DebianPackage
from builder.settings import Settings
from builder.targets.debian import tools
from builder.targets.debian.snapshots import snapshot_urls
from builder.util.text import printable, without_credentials
from builder.util.trees import make_folder

_UNREAD = tuple(f"usr/share/{name}/" for name in ("doc", "man", "info", "locale", "lintian"))
_CONCURRENT_DOWNLOADS = 6


class Debs:
    def __init__(self, cache: Cache, fetcher: Fetcher, settings: Settings) -> None:
        self._cache = cache
        self._fetcher = fetcher
        self._settings = settings

    def fetch(self, package: DebianPackage) -> Path:
        """Return the `.deb`, from the cache, its own mirror, or a place that keeps old ones."""
        failures: list[BuildFailure] = []
        for url in self._places(package, failures):
            with _noting(failures):
                return self._fetcher.download(url, sha256=package.sha256)
        raise BuildFailure(
            Cause.INDEX_UNAVAILABLE,
            f"The Debian package {package.name} {package.version} cannot be had"
            f" ({printable(filename_of(package.url))}).",
            hint="Name a --snapshot-mirror that has this file. "
            "If Debian has replaced it, you can also move on with `builder targets update`.",
            lines=[failure.message for failure in failures],
        )

    def _places(self, package: DebianPackage, failures: list[BuildFailure]) -> Iterator[str]:
        """Yield the URLs to try, given the `failures` so far."""
        urls = [package.url]
        own = (self._settings.debian_mirror or "").rstrip("/")
        if pool := package.url.partition("/pool/")[2]:
            suffix = "-security" if own and pool.startswith("updates/") else ""
            mirrors = filter(None, (own + suffix, *self._settings.snapshot_mirror))
            urls += [f"{mirror.rstrip('/')}/pool/{pool}" for mirror in mirrors]
        yield from dict.fromkeys(filter(None, [*urls, addresses.archived(package.url)]))
        # The name of a package from the user's own source is not for Debian to see.
        mirror = addresses.default_mirror()
        debians = filter(None, (mirror, addresses.archived(mirror), without_credentials(own)))
        is_dropped = any(failure.cause is Cause.NOT_FOUND for failure in failures)
        if is_dropped and package.url.startswith(tuple(debians)):
            with _noting(failures):
                yield from snapshot_urls(package, self._fetcher)

    def unpacked(self, lock: Sequence[DebianPackage], step: str, emit: Emit) -> list[Path]:
        """A folder for each package, with its `data` and its `control` files."""
        total, done = sum(package.size for package in lock), 0
        pool = ThreadPoolExecutor(_CONCURRENT_DOWNLOADS)
        try:
            largest_first = sorted(lock, key=lambda package: -package.size)
            futures = {pool.submit(self._tree, package): package for package in largest_first}
            trees = {}
            for future in as_completed(futures):
                trees[futures[future]] = future.result()
                done += futures[future].size
                emit(Progress(step, done, total))
        finally:
            pool.shutdown(cancel_futures=True)
        return [trees[package] for package in lock]

    def _tree(self, package: DebianPackage) -> Path:
        def unpack(folder: Path) -> None:
            deb = self.fetch(package)
            try:
                _extract(deb, "--fsys-tarfile", folder / "data")
                _extract(deb, "--ctrl-tarfile", folder / "control")
            except tarfile.TarError as error:
                message = f"The Debian package {package.name} cannot be unpacked: {error}."
                raise BuildFailure(Cause.HOST, message) from None

        return self._cache.tree("debs", package.sha256, unpack)


@contextmanager
def _noting(failures: list[BuildFailure]) -> Iterator[None]:
    """Collect a failure that another place may make up for."""
    try:
        yield
    except BuildFailure as failure:
        if failure.cause not in (Cause.NOT_FOUND, Cause.INDEX_UNAVAILABLE):
            raise
        failures.append(failure)


def _extract(deb: Path, part: str, folder: Path) -> None:
    with (
        subprocess.Popen(
            [tools.find("dpkg-deb"), part, deb], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as reader,
        tarfile.open(fileobj=reader.stdout, mode="r|", bufsize=1 << 16) as archive,
    ):
        extract_members(archive, folder)
        # tarfile takes a stream that breaks off between two members for a whole one.
        reader.communicate()
    if reader.returncode:
        raise tarfile.TarError(f"dpkg-deb ended with status {reader.returncode}")


def extract_members(archive: tarfile.TarFile, folder: Path) -> None:
    """Unpack one of a package's tar files, less its documentation."""
    symlinks, folders = {}, cache(lambda name: make_folder(folder / name))
    folders("")
    for member in archive:
        name = _relative(member.name)
        if name.startswith(_UNREAD):
            continue
        folders(name if member.isdir() else name.rpartition("/")[0])
        path = f"{folder}/{name}"
        if member.issym():
            symlinks[path] = member.linkname
        elif member.islnk() and (original := folder / _relative(member.linkname)).is_file():
            os.link(original, path)
        elif member.isreg() and (content := archive.extractfile(member)):
            with open(path, "wb") as file:
                shutil.copyfileobj(content, file)
            os.chmod(path, 0o755 if member.mode & 0o100 else 0o644)
            os.utime(path, (member.mtime, member.mtime))
    # Last, when every folder exists, so that nothing is ever written through one.
    for path, destination in symlinks.items():
        if not os.path.lexists(path):
            os.symlink(destination, path)


def _relative(name: str) -> str:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise tarfile.TarError(f"{name!r} leaves the package")
    return "/".join(parts)
