"""Packs one commit of a git repository, with its submodules, as a source archive.

Nothing is checked out: the files go from git's objects straight into the archive, so no hook,
filter or attribute of the repository takes effect.
"""

import io
import os
import posixpath
import re
import tarfile
from collections.abc import Iterator
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path
from typing import IO, NamedTuple
from urllib.parse import urlsplit

import msgspec

from builder.cache.store import digest
from builder.errors import BuildFailure, Cause
from builder.events import Emit, ignore
from builder.index.fetcher import Fetcher
from builder.index.repositories import Repository, parse_repository
from builder.index.urls import is_local, is_remote, shown
from builder.settings import Settings
from builder.sources.git_command import BareRepository
from builder.sources.history import add_history, asks_git, recent_objects
from builder.util.text import decode, format_size, printable

_FORMAT = 2
_DEEPEST_SUBMODULE = 8
_LINK, _SUBMODULE, _PROGRAM = "120000", "160000", "100755"
_LONGEST_LINK = 4096
LFS_POINTER = b"version https://git-lfs."


class _History(Enum):
    """How much of the history is packed."""

    AS_NEEDED = auto()
    # Earlier releases packed in one of these two ways, and their records pin those bytes.
    NONE = auto()
    COMMITS = auto()


class Checkout(msgspec.Struct, frozen=True):
    """One commit, packed. The archive is in the cache."""

    commit: str
    sha256: str
    has_history: bool
    """Whether it has a `.git`, because the project takes its version from git."""
    lfs_files: tuple[str, ...]
    """Those that hold only a pointer to their content."""


class _TreeItem(NamedTuple):
    mode: str
    object: str
    size: int
    path: str


def fetch_commit(
    repository: Repository, fetcher: Fetcher, settings: Settings, emit: Emit = ignore
) -> Checkout:
    """Put a revision in the cache. A branch or a tag is looked up anew, except under --offline."""
    cache, key = fetcher.cache, digest(_FORMAT, str(repository))
    known = cache.load("commits", key, Checkout)
    if known and (repository.commit or settings.offline) and cache.file(known.sha256):
        return known
    if settings.offline and not is_local(repository.url):
        message = (
            f"{shown(str(repository))} is not in the cache, and --offline forbids fetching it."
        )
        raise BuildFailure(Cause.INDEX_UNAVAILABLE, message, hint="Run once without --offline.")
    checkout = _pack(repository, _History.AS_NEEDED, fetcher, settings, emit)
    pinned = replace(repository, revision=checkout.commit)
    cache.save("commits", key, checkout)
    cache.save("commits", digest(_FORMAT, str(pinned)), checkout)
    return checkout


def fetch_recorded_commit(
    repository: Repository, sha256: str, fetcher: Fetcher, settings: Settings
) -> Path | None:
    """Pack a commit into the archive that a record pins, if it still gives those bytes."""
    fetch_commit(repository, fetcher, settings)
    for history in (_History.NONE, _History.COMMITS):
        if not (fetcher.cache.file(sha256) or settings.offline):
            _pack(repository, history, fetcher, settings, ignore)
    return fetcher.cache.file(sha256)


def _pack(
    repository: Repository, history: _History, fetcher: Fetcher, settings: Settings, emit: Emit
) -> Checkout:
    with fetcher.cache.scratch("git") as folder:
        with tarfile.open(folder / "tar", "w", format=tarfile.PAX_FORMAT, encoding="utf-8") as tar:
            packer = _Packer(tar, folder, fetcher, settings, emit)
            commit, has_history = packer.add_project(repository, history)
        archive = fetcher.cache.add_file(folder / "tar", move=True)
    return Checkout(commit, archive.name, has_history, tuple(packer.lfs_files))


class _Packer:
    def __init__(
        self, tar: tarfile.TarFile, scratch: Path, fetcher: Fetcher, settings: Settings, emit: Emit
    ) -> None:
        self.lfs_files: list[str] = []
        self._tar = tar
        self._scratch = scratch
        self._fetcher = fetcher
        self._settings = settings
        self._emit = emit
        self._top, self._time = "", 0
        self._repositories = self._members = self._size = 0

    def add_project(self, repository: Repository, history: _History) -> tuple[str, bool]:
        """Pack the repository. Return its commit, and whether its history was packed too."""
        url = self._fetcher.credentials.take(repository.url)
        git, commit = self._fetch(url, repository.revision or "HEAD")
        self._top = commit
        self._time = int(git.run("log", "-1", "--no-show-signature", "--format=%ct", commit))
        entries = list(_entries(git, commit))
        self._add_tree(git, url, commit, entries, "", 0)
        if history is _History.NONE or (
            history is _History.AS_NEEDED and not _asks_git(git, entries, repository.subdirectory)
        ):
            return commit, False
        self._fetch_everything(git, url)
        git.run("read-tree", commit)
        objects = recent_objects(git, commit) if history is _History.AS_NEEDED else []
        add_history(self._tar, self._member, git, commit, objects)
        return commit, True

    def _fetch(self, url: str, revision: str) -> tuple[BareRepository, str]:
        self._repositories += 1
        git = BareRepository(self._scratch / f"{self._repositories}.git")
        is_exact = re.fullmatch(r"HEAD|refs/.+|[0-9a-f]{40}", revision)
        # As in pip, a branch comes before a tag of its name. git would take the tag.
        names = [revision] if is_exact else [f"refs/heads/{revision}", revision]
        if self._fetch_one(git, url, names):
            names = ["refs/wanted"]
        else:  # No server takes an abbreviated commit, and some take no commit or depth at all.
            self._fetch_everything(git, url, *(["+HEAD:refs/wanted"] if revision == "HEAD" else []))
            names = ["refs/wanted"] if revision == "HEAD" else names
        for name in names:
            if commit := git.ask("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}"):
                return git, commit
        message = f"{shown(url)} has no branch, tag or commit {printable(revision)}."
        raise BuildFailure(Cause.NOT_FOUND, message, hint="Check what follows the @.")

    def _fetch_one(self, git: BareRepository, url: str, names: list[str]) -> bool:
        """Fetch the first of `names` that exists, without its ancestors, if the server can."""
        for name in names:
            try:
                arguments = ("--depth=1", f"{name}:refs/wanted")
                git.fetch(url, arguments, self._fetcher, self._settings, self._emit)
                return True
            except BuildFailure as failure:
                if failure.permanent or failure.cause in (Cause.LIMIT, Cause.HOST):
                    raise
                if failure.cause is not Cause.NOT_FOUND:
                    break
        return False

    def _fetch_everything(self, git: BareRepository, url: str, *more: str) -> None:
        deepen = ["--unshallow"] if (git.folder / "shallow").exists() else []
        arguments = (*deepen, "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", *more)
        git.fetch(url, arguments, self._fetcher, self._settings, self._emit)

    def _add_tree(
        self,
        git: BareRepository,
        url: str,
        commit: str,
        entries: list[_TreeItem],
        at: str,
        depth: int,
    ) -> None:
        self._count(entries, url)
        with git.start("cat-file", "--batch") as reader:
            assert reader.stdin and reader.stdout
            for entry in (each for each in entries if each.mode != _SUBMODULE):
                reader.stdin.write(f"{entry.object}\n".encode())
                reader.stdin.flush()
                reader.stdout.readline()
                self._add_file(at + entry.path, entry, reader.stdout)
                reader.stdout.readline()
        places = _submodule_urls(git, commit)
        for entry in (each for each in entries if each.mode == _SUBMODULE):
            self._tar.addfile(self._member(at + entry.path, kind=tarfile.DIRTYPE))
            if entry.path not in places:
                continue
            if depth >= _DEEPEST_SUBMODULE:
                message = f"Submodules are nested more than {_DEEPEST_SUBMODULE} deep."
                raise BuildFailure(Cause.LIMIT, message)
            inner_url = _submodule_url(places[entry.path], url)
            inner, pinned = self._fetch(inner_url, entry.object)
            listed = list(_entries(inner, pinned))
            self._add_tree(inner, inner_url, pinned, listed, f"{at}{entry.path}/", depth + 1)

    def _count(self, entries: list[_TreeItem], url: str) -> None:
        self._members += len(entries)
        self._size += sum(entry.size for entry in entries)
        most, largest = self._settings.max_members, self._settings.max_unpacked_size
        if self._members > most or self._size > largest:
            raise BuildFailure(
                Cause.LIMIT,
                f"{shown(url)} has over {most} files, or over {format_size(largest)}.",
                hint="Raise --max-members or --max-unpacked-size.",
            )

    def _add_file(self, path: str, entry: _TreeItem, content: IO[bytes]) -> None:
        if entry.size > _LONGEST_LINK:
            self._tar.addfile(self._member(path, entry.size, entry.mode), content)
        elif entry.mode == _LINK:
            member = self._member(path, kind=tarfile.SYMTYPE)
            member.linkname = os.fsdecode(content.read(entry.size))
            self._tar.addfile(member)
        else:
            if (data := content.read(entry.size)).startswith(LFS_POINTER):
                self.lfs_files.append(printable(path))
            self._tar.addfile(self._member(path, entry.size, entry.mode), io.BytesIO(data))

    def _member(
        self, path: str, size: int = 0, mode: str = "", kind: bytes = tarfile.REGTYPE
    ) -> tarfile.TarInfo:
        member = tarfile.TarInfo(f"{self._top}/{path}")
        member.size, member.type, member.mtime = size, kind, self._time
        member.mode = 0o755 if mode == _PROGRAM else 0o644
        return member


def _asks_git(git: BareRepository, entries: list[_TreeItem], subdirectory: str | None) -> bool:
    prefix = f"{subdirectory}/" if subdirectory else ""
    files = {
        entry.path.removeprefix(prefix): entry.object
        for entry in entries
        if entry.path.startswith(prefix) and entry.mode != _SUBMODULE
    }
    return asks_git(files, lambda name: decode(git.run("cat-file", "blob", files[name])))


def _entries(git: BareRepository, commit: str) -> Iterator[_TreeItem]:
    for line in git.run("ls-tree", "-r", "-z", "--long", commit).split(b"\0")[:-1]:
        facts, _, path = os.fsdecode(line).partition("\t")
        mode, _, name, size = facts.split()
        yield _TreeItem(mode, name, int(size) if size.isdecimal() else 0, path)


def _submodule_urls(git: BareRepository, commit: str) -> dict[str, str]:
    """Return by path the submodules that `git submodule update` would fetch."""
    text = git.ask("config", "--no-includes", f"--blob={commit}:.gitmodules", "--null", "--list")
    values = dict(item.partition("\n")[::2] for item in (text or "").split("\0"))
    names = (key.removesuffix(".path") for key in values if key.endswith(".path"))
    return {
        values[f"{name}.path"].rstrip("/"): values[f"{name}.url"]
        for name in names
        if f"{name}.url" in values and values.get(f"{name}.update") != "none"
    }


def _submodule_url(text: str, parent: str) -> str:
    """Resolve a submodule's URL. One from a server may not lead to what is the user's alone."""
    url = re.sub(r"^([\w.-]+@[\w.-]+):/?", r"ssh://\1/", text)
    try:
        base = urlsplit(parent)
        if url.startswith(("./", "../")):
            path = posixpath.normpath(posixpath.join(base.path, url))
            url = f"{base.scheme}://{base.netloc}{path}"
        url = parse_repository(f"git+file://{url}" if url[:1] == "/" else f"git+{url}").url
        is_beside = url.startswith("ssh:") and urlsplit(url).hostname == base.hostname
        if is_remote(url) or is_beside or is_local(parent):
            return url
        problem = "a server may not name a local folder, or another host that takes your SSH key"
    except ValueError:
        problem = "it is not an HTTP, SSH or file URL"
    raise BuildFailure(
        Cause.BAD_SDIST,
        f"The submodule {shown(text):.200} of {shown(parent)} is refused: {problem}.",
        hint="Check the repository out with its submodules, and name the folder.",
    )
