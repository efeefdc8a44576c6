"""Tells a cache from a folder of the user's, and what builder wrote in it from what it did not."""

import os
import pwd
import re
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from builder.errors import BuildFailure, Cause, UsageError

MARK = "BUILDER-CACHE"
GATE = "gate"
LEASES = "leases"
SEAL = "seal"
SEAL_AFTER_TAR = "seal-after-tar"
AREAS = ("files", "notes", "trees")
"""Each holds entries two levels down: `files/AB/HASH`, `notes/KIND/KEY` and `trees/KIND/KEY`."""

_TOP = (*AREAS, "locks", "runs")


def claim(folder: Path) -> None:
    """Make `folder` a cache, unless it is one. Raise if it is not this user's to use as one."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    require_cache(folder)
    _refuse_root(folder)
    if not (folder / MARK).exists():
        _make_private(folder)
        with suppress(OSError):  # On a full disk, the runs that fill it are yet to be removed.
            (folder / MARK).touch()
    for name in ("locks", "runs"):
        (folder / name).mkdir(exist_ok=True)


def require_cache(folder: Path) -> None:
    """Raise UsageError if `folder` is no cache, and holds anything that a cache would not."""
    gate = folder / "locks" / GATE  # Earlier releases left no mark, but each run made this.
    if (folder / MARK).is_file() or (gate.is_file() and not gate.stat().st_size):
        return
    if folder.is_dir() and (stray := next(_strays(folder), None)):
        raise UsageError(
            f"{folder} is not a cache of builder's: it holds {stray.relative_to(folder)}.",
            hint="Give --cache-dir a folder that is new or empty.",
        )


def require_writable(folder: Path) -> None:
    """Raise if this user may not change a part of the cache, as after a run by root."""
    for path in (folder, *folder.glob("*"), *folder.glob("*/*"), *folder.glob("*/*/*")):
        # What is in a run's folder is that run's, and what is in a tree is never changed.
        is_needed = path.name != MARK and folder / "runs" not in path.parents
        if is_needed and os.path.exists(path) and not os.access(path, os.R_OK | os.W_OK):
            message = f"You may not change {path}, which belongs to {_owner(path)}."
            raise BuildFailure(Cause.HOST, message, hint=f"Run: {_taking_over(folder)}")


def is_entry(area: str, path: Path) -> bool:
    """Say whether something two levels below one of AREAS has the form that builder gives it."""
    with suppress(OSError):
        if area == "files":
            return (
                bool(re.fullmatch("[0-9a-f]{64}", path.name)) and path.name[:2] == path.parent.name
            )
        if area == "trees":
            names = set(os.listdir(path))
            is_key = bool(re.search("[0-9a-f]{64}$", path.name))
            return names <= {"tree", SEAL, SEAL_AFTER_TAR} and (is_key or SEAL in names)
        if path.is_file():
            with path.open("rb") as note:
                return bool(re.fullmatch(b"[0-9a-f]{64}\n.", note.read(66)))
    return False


def new_run_name() -> str:
    return os.urandom(8).hex()


def is_run(path: Path) -> bool:
    """Say whether something in `runs` is the folder of a run, of this release or an earlier one."""
    if re.fullmatch("[0-9a-f]{16}", path.name):
        return True
    return bool(re.fullmatch("[a-z0-9_]{8}", path.name)) and os.path.isfile(path / LEASES)


def _strays(folder: Path) -> Iterator[Path]:
    yield from (path for path in folder.iterdir() if path.name not in (*_TOP, MARK, "lost+found"))
    yield from (path for name in _TOP if (path := folder / name).is_file())
    yield from (path for path in folder.glob("runs/*") if not is_run(path))
    for area in AREAS:
        yield from (path for path in folder.glob(f"{area}/*") if path.is_file())
        yield from (path for path in folder.glob(f"{area}/*/[!.]*") if not is_entry(area, path))


def _make_private(folder: Path) -> None:
    """Close a folder to others, unless it is shared on purpose or holds more than a cache."""
    status = folder.stat()
    is_shared = status.st_uid != os.geteuid() or status.st_mode & 0o022
    if not (is_shared or any(_strays(folder))):
        with suppress(PermissionError):  # Some file systems have no modes.
            folder.chmod(0o700)


def _refuse_root(folder: Path) -> None:
    """Raise if root would leave files in a user's cache that the user cannot change."""
    gate = folder / "locks" / GATE
    if os.geteuid() != 0 or not gate.exists() or gate.stat().st_uid == 0:
        return
    with tempfile.TemporaryFile(dir=gate.parent) as probe:
        if os.fstat(probe.fileno()).st_uid == gate.stat().st_uid:
            return  # Some mounts give every file to one user.
    raise BuildFailure(
        Cause.HOST,
        f"The cache at {folder} belongs to {_owner(gate)}, who could no longer use it "
        "after a run as root.",
        hint="Run builder as that user, or give root a cache of its own with --cache-dir. "
        f"To take this one over, run: {_taking_over(folder)}",
    )


def _owner(path: Path) -> str:
    uid = path.stat().st_uid
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"user {uid}"


def _taking_over(folder: Path) -> str:
    return shlex.join(["sudo", "chown", "-R", f"{os.geteuid()}:{os.getegid()}", str(folder)])
