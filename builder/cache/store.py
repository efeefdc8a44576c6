"""Files, trees and notes: each is checked when it is read, and a damaged one counts as absent."""

import errno
import fcntl
import hashlib
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self, TypeVar

import msgspec

from builder.cache.folder import GATE, LEASES, claim, is_run, new_run_name, require_writable
from builder.cache.seals import is_sealed, seal
from builder.errors import MAKE_ROOM, BuildFailure, Cancelled, Cause, is_disk_full
from builder.util.files import atomic_write, remove_tree, require_room, sha256_of
from builder.util.locks import refusals, suspended_holder

T = TypeVar("T")

_MEND = "Mend that folder, or name another with BUILDER_CACHE_DIR."


def digest(*parts: object) -> str:
    """A key for any values that JSON can hold."""
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted", enc_hook=str)).hexdigest()


class Cache:
    """One run's use of the cache. Nothing that it has touched is pruned until it is closed."""

    def __init__(self, folder: Path, cancel: threading.Event | None = None) -> None:
        """Once `cancel` is set, a wait for another run raises Cancelled."""
        self.folder = Path(os.path.abspath(folder))
        self._cancel = cancel
        self._exits = ExitStack()
        self._checked_trees: set[Path] = set()

    def __enter__(self) -> Self:
        try:
            claim(self.folder)
            self.remove_abandoned_runs()  # First, since they may be what fills the disk.
            with self.lock(GATE):
                self._run = self.folder / "runs" / new_run_name()
                self._run.mkdir(mode=0o700)
                self._leases = self._exits.enter_context((self._run / LEASES).open("ab", 0))
                fcntl.flock(self._leases, fcntl.LOCK_EX)
        except OSError as error:
            if isinstance(error, PermissionError):
                require_writable(self.folder)
            raise BuildFailure(
                Cause.HOST,
                f"Cannot use the cache at {self.folder}: {error.strerror}.",
                hint=MAKE_ROOM if is_disk_full(error) else _MEND,
            ) from None
        self._exits.callback(remove_tree, self._run)
        return self

    def __exit__(self, *exception: object) -> None:
        self._exits.close()

    def runs(self) -> list[Path]:
        return list(filter(is_run, (self.folder / "runs").iterdir()))

    def remove_abandoned_runs(self) -> None:
        with self.lock(GATE):
            abandoned = [run for run in self.runs() if not is_alive(run)]
        for run in abandoned:
            remove_tree(run)

    @contextmanager
    def lock(self, name: str, *, shared: bool = False) -> Iterator[None]:
        """Wait for a lock that other threads and processes respect, and that dies with us."""
        with (self.folder / "locks" / name).open("ab") as file:
            told = None
            for _ in refusals(file, shared=shared):
                if self._cancel and self._cancel.is_set():
                    raise Cancelled
                if (pid := suspended_holder(file)) and pid != told:
                    _tell_of_suspended(told := pid)
            yield

    @contextmanager
    def scratch(self, purpose: str) -> Iterator[Path]:
        """A temporary folder on the cache's file system. After a crash the next run removes it."""
        folder = Path(tempfile.mkdtemp(prefix=f"{purpose}-", dir=self._run))
        try:
            yield folder
        finally:
            remove_tree(folder)

    def file(self, sha256: str) -> Path | None:
        """The file with this hash, if the cache has it whole."""
        if not re.fullmatch("[0-9a-f]{64}", sha256):
            return None
        path = self.path_of(sha256)
        with suppress(OSError):
            if sha256_of(path) == sha256:
                os.utime(path)
                return path
        return None

    def path_of(self, sha256: str) -> Path:
        """Return the place of a file that this run has already added or checked."""
        return self._lease("files", sha256[:2], sha256)

    def keep(self, hashes: Iterable[str]) -> None:
        """Count these files as used now, without reading them."""
        for sha256 in hashes:
            with suppress(OSError):
                os.utime(self.folder / "files" / sha256[:2] / sha256)

    def add_file(self, source: Path, *, move: bool = False) -> Path:
        """Store a file. The name of the result is its sha256. Only scratch files can be moved."""
        if not move:
            with self.scratch("copy") as folder:
                return self.add_file(shutil.copyfile(source, folder / "file"), move=True)
        sha256 = sha256_of(source)
        path = self.path_of(sha256)
        path.parent.mkdir(parents=True, exist_ok=True)
        return source.replace(path)

    def tree(self, kind: str, key: str, make: Callable[[Path], None]) -> Path:
        """A read-only folder. `make` fills an empty one, once among all concurrent runs."""
        entry = self._lease("trees", kind, key)
        if entry not in self._checked_trees:
            with self.lock(f"{kind}-{key}"):
                if not is_sealed(entry):
                    self._make_tree(entry, make)
            self._checked_trees.add(entry)
        return entry / "tree"

    def existing_tree(self, kind: str, key: str) -> Path | None:
        """Return a folder that `tree` has made, if the cache has it whole."""
        entry = self._lease("trees", kind, key)
        return entry / "tree" if is_sealed(entry) else None

    def writable_tree(self, kind: str, key: str) -> Path:
        """Return a folder that lasts, and that its users fill and check themselves."""
        entry = self._lease("trees", kind, key)
        (entry / "tree").mkdir(parents=True, exist_ok=True)
        os.utime(entry)
        return entry / "tree"

    def load(self, kind: str, key: str, shape: type[T]) -> T | None:
        """A note that `save` stored."""
        path = self._lease("notes", kind, key)
        with suppress(OSError, msgspec.DecodeError):
            checksum, _, body = path.read_bytes().partition(b"\n")
            if hashlib.sha256(body).hexdigest().encode() == checksum:
                os.utime(path)
                return msgspec.json.decode(body, type=shape)
        return None

    def save(self, kind: str, key: str, value: object) -> None:
        body = msgspec.json.encode(value)
        with atomic_write(self._lease("notes", kind, key)) as file:
            file.writelines((hashlib.sha256(body).hexdigest().encode(), b"\n", body))

    def _lease(self, *parts: str) -> Path:
        with self.lock(GATE, shared=True):
            self._leases.write("/".join(parts).encode() + b"\n")
        return self.folder.joinpath(*parts)

    def _make_tree(self, entry: Path, make: Callable[[Path], None]) -> None:
        with self.scratch("tree") as folder:
            tree = folder / "new" / "tree"
            tree.mkdir(parents=True)
            tree.chmod(0o755)
            try:
                make(tree)
            except BuildFailure as failure:
                require_room(folder)
                _blame_a_full_disk(failure)
                raise
            require_room(folder)  # What was made without room may be wrong, and would be kept.
            seal(tree.parent)
            entry.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                entry.rename(folder / "damaged")
            tree.parent.rename(entry)


def is_alive(run: Path) -> bool:
    """Whether the process that owns a run's folder still holds it."""
    try:
        with (run / LEASES).open("rb") as leases:
            fcntl.flock(leases, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError | PermissionError)
    return False


def _blame_a_full_disk(failure: BuildFailure) -> None:
    """A tool such as apt deletes what did not fit, so that only its output shows the cause."""
    if any(os.strerror(errno.ENOSPC) in line for line in failure.lines):
        message = "The disk of the cache, or of the temporary folder (TMPDIR), is full."
        raise BuildFailure(Cause.HOST, message, hint=MAKE_ROOM, lines=failure.lines) from None


def _tell_of_suspended(pid: int) -> None:
    import logging  # Slow to import. Unless the caller has set it up, it prints to stderr.

    message = (
        "Waiting for process %d, which is suspended and has locked the cache. Resume or end it."
    )
    logging.getLogger(__name__).warning(message, pid)
