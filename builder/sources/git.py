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
from pathlib import Path
from typing import IO, NamedTuple
from urllib.parse import urlsplit

import msgspec

from builder.cache.store import digest
from builder.errors import BuildFailure, Cause
from builder.index.fetcher import Fetcher
from builder.index.repositories import Repository, parse_repository
from builder.index.urls import is_local, is_remote, shown
from builder.settings import Settings
from builder.sources.folder import ASKS_GIT, PROJECT_FILES
from builder.sources.git_command import BareRepository
from builder.util.text import format_size, printable

_FORMAT = 1
_DEEPEST_SUBMODULE = 8
_LINK, _SUBMODULE, _PROGRAM = "120000", "160000", "100755"
_LONGEST_LINK = 4096
_LFS_POINTER = b"version https://git-lfs."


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


def fetch_commit(repository: Repository, fetcher: Fetcher, settings: Settings) -> Checkout:
    """Put a revision in the cache. A branch or a tag is looked up anew, except under --offline."""
    cache, key = fetcher.cache, digest(_FORMAT, str(repository))
    known = cache.load("commits", key, Checkout)
    if known and (repository.commit or settings.offline) and cache.file(known.sha256):
        return known
    if settings.offline and not is_local(repository.url):
        message = f"{repository} is not in the cache, and --offline forbids fetching it."
        raise BuildFailure(Cause.INDEX_UNAVAILABLE, message, hint="Run once without --offline.")
    with cache.scratch("git") as folder:
        with tarfile.open(folder / "tar", "w", format=tarfile.PAX_FORMAT, encoding="utf-8") as tar:
            packer = _Packer(tar, folder, fetcher, settings)
            commit, has_history = packer.add_project(repository)
        archive = cache.add_file(folder / "tar", move=True)
    checkout = Checkout(commit, archive.name, has_history, tuple(packer.lfs_files))
    cache.save("commits", key, checkout)
    cache.save("commits", digest(_FORMAT, str(replace(repository, revision=commit))), checkout)
    return checkout


class _Packer:
    def __init__(
        self, tar: tarfile.TarFile, scratch: Path, fetcher: Fetcher, settings: Settings
    ) -> None:
        self.lfs_files: list[str] = []
        self._tar = tar
        self._scratch = scratch
        self._fetcher = fetcher
        self._settings = settings
        self._top, self._time = "", 0
        self._repositories = self._members = self._size = 0

    def add_project(self, repository: Repository) -> tuple[str, bool]:
        """Pack the repository. Return its commit, and whether its history was packed too."""
        url = self._fetcher.credentials.take(repository.url)
        git, commit = self._fetch(url, repository.revision or "HEAD")
        self._top = commit
        self._time = int(git.run("log", "-1", "--no-show-signature", "--format=%ct", commit))
        entries = list(_entries(git, commit))
        names = {posixpath.join(repository.subdirectory or "", name) for name in PROJECT_FILES}
        found = [e for e in entries if e.path in names and e.mode != _SUBMODULE]
        self._add_tree(git, url, commit, entries, "", 0)
        texts = (git.run("cat-file", "blob", entry.object) for entry in found)
        has_history = any(ASKS_GIT.search(text.decode(errors="replace")) for text in texts)
        if has_history:
            self._fetch_everything(git, url)
            self._add_history(git, commit)
        return commit, has_history

    def _fetch(self, url: str, revision: str) -> tuple[BareRepository, str]:
        self._repositories += 1
        folder = self._scratch / f"{self._repositories}.git"
        git = BareRepository(folder, self._fetcher, self._settings)
        try:
            git.fetch(url, "--depth=1", f"{revision}:refs/wanted")
            name = "refs/wanted"
        except BuildFailure as failure:
            if failure.permanent or failure.cause in (Cause.LIMIT, Cause.HOST):
                raise
            # No server takes an abbreviated commit, and some take no commit or depth at all.
            self._fetch_everything(git, url, *(["+HEAD:refs/wanted"] if revision == "HEAD" else []))
            name = "refs/wanted" if revision == "HEAD" else revision
        if commit := git.ask("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}"):
            return git, commit
        message = f"{shown(url)} has no branch, tag or commit {printable(revision)}."
        raise BuildFailure(Cause.NOT_FOUND, message, hint="Check what follows the @.")

    def _fetch_everything(self, git: BareRepository, url: str, *more: str) -> None:
        deepen = ["--unshallow"] if (git.folder / "shallow").exists() else []
        git.fetch(url, *deepen, "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", *more)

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
            if (data := content.read(entry.size)).startswith(_LFS_POINTER):
                self.lfs_files.append(printable(path))
            self._tar.addfile(self._member(path, entry.size, entry.mode), io.BytesIO(data))

    def _add_history(self, git: BareRepository, commit: str) -> None:
        """Add a `.git` with what `git describe` reads: the commit, its ancestors and their tags."""
        form = "--format=%(objectname) %(refname)"
        tags = git.run("for-each-ref", f"--merged={commit}", form, "refs/tags")
        own = git.run("rev-list", "--objects", "--no-walk", "--no-object-names", commit)
        objects = {*own.split(), *git.run("rev-list", commit).split(), *tags.split()[::2]}
        plain = ("--compression=0", "--window=0", "--no-reuse-object", "--threads=1")
        listed = b"".join(name + b"\n" for name in sorted(objects))
        pack = git.run("pack-objects", *plain, str(self._scratch / "pack"), input=listed)
        git.run("read-tree", commit)
        self._tar.addfile(self._member(".git/refs", kind=tarfile.DIRTYPE))
        for name, data in (("HEAD", f"{commit}\n".encode()), ("packed-refs", tags)):
            self._tar.addfile(self._member(f".git/{name}", len(data)), io.BytesIO(data))
        packs = (self._scratch / f"pack-{pack.decode().strip()}.{end}" for end in ("idx", "pack"))
        files = {"index": git.folder / "index"} | {f"objects/pack/{p.name}": p for p in packs}
        for name, path in files.items():
            with path.open("rb") as file:
                self._tar.addfile(self._member(f".git/{name}", path.stat().st_size), file)

    def _member(
        self, path: str, size: int = 0, mode: str = "", kind: bytes = tarfile.REGTYPE
    ) -> tarfile.TarInfo:
        member = tarfile.TarInfo(f"{self._top}/{path}")
        member.size, member.type, member.mtime = size, kind, self._time
        member.mode = 0o755 if mode == _PROGRAM else 0o644
        return member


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
