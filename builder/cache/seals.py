"""Notices damage to a tree by names, modes, sizes and times, as git's index does.

Reading every file of a root would take seconds.
"""

import hashlib
import os
import stat
from contextlib import suppress
from pathlib import Path

from builder.cache.folder import SEAL, SEAL_AFTER_TAR

_Listing = list[tuple[str, os.stat_result]]


def seal(entry: Path) -> None:
    """Note beside the entry's tree what it holds."""
    listing = _listing(entry / "tree")
    (entry / SEAL).write_bytes(_fingerprint(listing))
    (entry / SEAL_AFTER_TAR).write_bytes(_fingerprint(listing, after_tar=True))


def is_sealed(entry: Path) -> bool:
    """Say whether the entry's tree is as it was sealed, and count it as used."""
    try:
        os.utime(entry)
        exact, listing = (entry / SEAL).read_bytes(), _listing(entry / "tree")
        if exact != _fingerprint(listing):
            return (entry / SEAL_AFTER_TAR).read_bytes() == _fingerprint(listing, after_tar=True)
    except OSError:
        return False
    if not (entry / SEAL_AFTER_TAR).exists():  # An earlier release made it.
        with suppress(OSError):
            (entry / SEAL_AFTER_TAR).write_bytes(_fingerprint(listing, after_tar=True))
    return True


def _fingerprint(listing: _Listing, *, after_tar: bool = False) -> bytes:
    """Hash a listing. tar drops the fractions of times and, unless root runs it, some modes."""
    dropped, unit = (0o7022, 10**9) if after_tar else (0, 1)
    facts = []
    for name, status in listing:
        facts.append(f"{name} {status.st_mode & ~dropped}")
        if not stat.S_ISDIR(status.st_mode):
            facts.append(f"{status.st_size} {status.st_mtime_ns // unit}")
    return hashlib.sha256(os.fsencode("\0".join(facts))).hexdigest().encode()


def _listing(tree: Path) -> _Listing:
    listing, pending = [], [""]
    while pending:
        folder = pending.pop()
        for name, status in _statuses(f"{tree}{folder}"):
            listing.append((f"{folder}/{name}", status))
            if stat.S_ISDIR(status.st_mode):
                pending.append(f"{folder}/{name}")
    return listing


def _statuses(folder: str) -> _Listing:
    """List a folder through its descriptor. `walk` uses full paths, which is slower on a root."""
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return []
    try:
        names = sorted(os.listdir(descriptor))
        return [(name, os.lstat(name, dir_fd=descriptor)) for name in names]
    finally:
        os.close(descriptor)
