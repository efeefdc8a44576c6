"""The cache's size, and pruning that spares whatever a running build uses.

Neither needs the cache to be entered, or any free space.
"""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from builder.cache.folder import AREAS, GATE, LEASES, is_entry, require_cache
from builder.cache.store import Cache, is_alive
from builder.errors import is_disk_full
from builder.util.files import remove_tree, walk

# A target's lock changes only when the user asks, so pruning leaves it.
_PERMANENT = "notes/targets/"
_PRUNED = ".pruned-"


@dataclass(frozen=True)
class CacheEntry:
    name: str
    """Its path in the cache: `files/AB/HASH`, `trees/KIND/KEY` or `notes/KIND/KEY`."""
    last_used: float
    files: dict[int, int]
    """Bytes on disk by inode, since trees share files through hard links."""

    @property
    def kind(self) -> str:
        area, kind, _ = self.name.split("/")
        return kind if area == "trees" else area


def entries(cache: Cache) -> list[CacheEntry]:
    """List what builder has stored, least recently used first."""
    require_cache(cache.folder)
    return sorted(_entries(cache), key=lambda entry: entry.last_used)


def sizes(found: list[CacheEntry]) -> dict[str, tuple[int, int]]:
    """Entries and bytes of each kind. A shared file counts for the first kind that has it."""
    seen: set[int] = set()
    totals: dict[str, tuple[int, int]] = {}
    for entry in sorted(found, key=lambda entry: entry.kind):
        count, size = totals.get(entry.kind, (0, 0))
        own = sum(size for inode, size in entry.files.items() if inode not in seen)
        totals[entry.kind] = count + 1, size + own
        seen.update(entry.files)
    return totals


def prune(cache: Cache, *, older_than: float | None, max_size: int | None) -> tuple[int, int]:
    """Remove entries unused for `older_than` seconds, and then the oldest until the rest fit."""
    cutoff = 0 if older_than is None else time.time() - older_than

    def is_unwanted(entry: CacheEntry, total: int) -> bool:
        too_much = max_size is not None and total > max_size
        return not entry.name.startswith(_PERMANENT) and (entry.last_used < cutoff or too_much)

    return remove(cache, is_unwanted)


def remove(cache: Cache, is_unwanted: Callable[[CacheEntry, int], bool]) -> tuple[int, int]:
    """Ask of each unused entry, given the cache's size by then. Gives entries and bytes freed."""
    require_cache(cache.folder)
    if not (cache.folder / "runs").is_dir():
        return 0, 0
    cache.remove_abandoned_runs()
    found = entries(cache)
    holders = Counter(inode for entry in found for inode in entry.files)
    start = total = sum(size for _, size in sizes(found).values())
    count = 0
    # The gate stops new leases. Entries are only renamed behind it, and deleted afterwards.
    with cache.lock(GATE):
        in_use = _leased(cache)
        for entry in found:
            if entry.name not in in_use and is_unwanted(entry, total):
                with suppress(FileNotFoundError):
                    _set_aside(cache.folder / entry.name)
                    count += 1
                if entry.name.startswith("trees/"):
                    lock = entry.name.removeprefix("trees/").replace("/", "-")
                    (cache.folder / "locks" / lock).unlink(missing_ok=True)
                holders.subtract(entry.files.keys())
                total -= sum(size for inode, size in entry.files.items() if not holders[inode])
    for path in cache.folder.glob(f"*/*/{_PRUNED}{'[0-9a-f]' * 16}"):
        _delete(path)
    return count, start - total


def _set_aside(path: Path) -> None:
    try:
        path.rename(path.with_name(_PRUNED + os.urandom(8).hex()))
    except OSError as error:
        if not is_disk_full(error):
            raise
        _delete(path)


def _delete(path: Path) -> None:
    if path.is_dir():
        remove_tree(path)
    else:
        path.unlink(missing_ok=True)


def _entries(cache: Cache) -> Iterator[CacheEntry]:
    for area in AREAS:
        for path in filter(partial(is_entry, area), (cache.folder / area).glob("*/[!.]*")):
            with suppress(OSError):
                statuses = [
                    path.lstat(),
                    *(each.stat(follow_symlinks=False) for each in walk(path)),
                ]
                files = {status.st_ino: status.st_blocks * 512 for status in statuses}
                yield CacheEntry(str(path.relative_to(cache.folder)), statuses[0].st_mtime, files)


def _leased(cache: Cache) -> set[str]:
    names: set[str] = set()
    for run in filter(is_alive, cache.runs()):
        with suppress(FileNotFoundError):
            names.update(os.fsdecode(Path(run, LEASES).read_bytes()).splitlines())
    return names
