"""Debian packages: fetched by hash, and unpacked once, as an ordinary user."""

import os
import shutil
import subprocess
import tarfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from builder.cache.store import Cache
from builder.errors import BuildFailure, Cause
from builder.events import Emit, Progress
from builder.index.fetcher import Fetcher
from builder.records.model import DebianPackage
from builder.settings import Settings
from builder.targets.debian import tools
from builder.targets.debian.mirrors import archived
from builder.util.trees import make_folder

_UNREAD = tuple(f"usr/share/{name}/" for name in ("doc", "man", "info", "locale", "lintian"))
_CONCURRENT_DOWNLOADS = 6


class Debs:
    def __init__(self, cache: Cache, fetcher: Fetcher, settings: Settings) -> None:
        self._cache = cache
        self._fetcher = fetcher
        self._settings = settings

    def fetch(self, package: DebianPackage) -> Path:
        """The `.deb`, from the cache, its own mirror, or one that keeps old versions."""
        urls = [package.url]
        if pool := package.url.partition("/pool/")[2]:
            own = (self._settings.debian_mirror or "").rstrip("/")
            if own and pool.startswith("updates/"):
                own += "-security"
            mirrors = filter(None, (own, *self._settings.snapshot_mirror))
            urls += [f"{mirror.rstrip('/')}/pool/{pool}" for mirror in mirrors]
        reasons = []
        for url in _with_archive(urls):
            try:
                return self._fetcher.download(url, sha256=package.sha256)
            except BuildFailure as failure:
                if failure.cause not in (Cause.NOT_FOUND, Cause.INDEX_UNAVAILABLE):
                    raise
                reasons.append(failure.message)
        raise BuildFailure(
            Cause.INDEX_UNAVAILABLE,
            f"The Debian package {package.name} {package.version} cannot be had.",
            hint="If Debian has replaced it, name a --snapshot-mirror, "
            "or move on with `builder targets update`.",
            lines=reasons,
        )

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


def _with_archive(urls: Sequence[str]) -> Iterator[str]:
    yield from dict.fromkeys(urls)
    yield from filter(None, [archived(urls[0])])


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
    symlinks = {}
    make_folder(folder)
    for member in archive:
        name = _relative(member.name)
        if name.startswith(_UNREAD):
            continue
        path = folder / name
        make_folder(path if member.isdir() else path.parent)
        if member.issym():
            symlinks[path] = member.linkname
        elif member.islnk() and (original := folder / _relative(member.linkname)).is_file():
            os.link(original, path)
        elif member.isreg() and (content := archive.extractfile(member)):
            with path.open("wb") as file:
                shutil.copyfileobj(content, file)
            path.chmod(0o755 if member.mode & 0o100 else 0o644)
            os.utime(path, (member.mtime, member.mtime))
    # Last, when every folder exists, so that nothing is ever written through one.
    for path, destination in symlinks.items():
        if not os.path.lexists(path):
            path.symlink_to(destination)


def _relative(name: str) -> str:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise tarfile.TarError(f"{name!r} leaves the package")
    return "/".join(parts)
