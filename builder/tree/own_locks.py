"""The locks among a request's files that builder wrote, and the targets that they are for."""

from collections.abc import Collection, Iterable
from pathlib import Path

from builder.errors import UsageError
from builder.records.folder import is_our_lock, open_wheelhouse
from builder.records.wheelhouse import Wheelhouse
from builder.settings import Settings
from builder.targets.definition import all_platforms, base_name


def read_own_locks(paths: Iterable[Path]) -> dict[str, Wheelhouse]:
    """Read the first lock of ours for each target."""
    locks: dict[str, Wheelhouse] = {}
    for path in paths:
        if path.suffix.lower() == ".toml" and is_our_lock(path):
            lock = open_wheelhouse(path)
            locks.setdefault(lock.target, lock)
    return locks


def with_targets_of(locks: Collection[Wheelhouse], settings: Settings) -> Settings:
    """Return settings for the locks' targets, unless the user has named others."""
    if not locks or (settings.target_is_named and not _names_their_bases(locks, settings)):
        return settings
    return settings.replace(target=tuple(target_of_lock(lock, settings) for lock in locks))


def _names_their_bases(locks: Collection[Wheelhouse], settings: Settings) -> bool:
    """Say whether only --python is missing from the named targets."""
    return {base_name(lock.target) for lock in locks} == set(settings.target)


def target_of_lock(lock: Wheelhouse, settings: Settings) -> str:
    """Return the name or the file of a wheelhouse's target."""
    known, base = all_platforms(), base_name(lock.target)
    if lock.target in known:
        return lock.target
    archive = lock.platform.python_archive if lock.platform else None
    if base in known and archive and archive.url:
        from builder.targets.pythons.choice import with_python  # Slow, and seldom needed.

        python = f"{archive.url}#sha256={archive.sha256}"
        return with_python(settings.replace(target=(base,), python=(python,))).target[0]
    raise UsageError(
        f"{lock.lock or lock.folder} is for the target {lock.target}, which is not known here.",
        hint="Name its Python with --python." if base in known else "Name its file with --target.",
    )
