"""What `builder targets` does to a target."""

from collections.abc import Collection

from builder.cache import upkeep
from builder.cache.store import Cache
from builder.records.model import DebianPackage
from builder.targets.debian.locks import NOTE_KIND, TargetLock, note_key, stored_lock, stored_tools
from builder.targets.definition import Target, all_targets
from builder.targets.roots import root_prefix


def changes(old: TargetLock | None, new: TargetLock) -> list[str]:
    """A line for each package that an update added, dropped or replaced."""

    def versions(packages: tuple[DebianPackage, ...]) -> dict[str, str]:
        return {package.name: package.version for package in packages}

    before, after = versions((old or new).packages), versions(new.packages)
    return [
        f"{name}: {before.get(name, 'absent')} -> {after.get(name, 'absent')}"
        for name in sorted(before | after)
        if before.get(name) != after.get(name)
    ]


def packages_of_its_own(cache: Cache, target: Target) -> set[str]:
    """The hashes of those packages in its lock that no other target's lock has."""

    def locked(each: Target) -> set[str]:
        lock = stored_lock(cache, each)
        packages = (*lock.packages, *(stored_tools(cache, each, lock) or ())) if lock else ()
        return {package.sha256 for package in packages}

    return locked(target).difference(*(locked(each) for each in all_targets() if each != target))


def remove(cache: Cache, target: Target, unpacked_packages: Collection[str]) -> tuple[int, int]:
    """Forget the lock, and drop what was made from it. Downloads stay: records pin them."""
    unpacked = {f"trees/debs/{sha256}" for sha256 in unpacked_packages}
    prefixes = (
        f"notes/{NOTE_KIND}/{note_key(target)}",
        f"trees/roots/{root_prefix(target.platform)}",
    )
    return upkeep.remove(
        cache, lambda entry, _: entry.name in unpacked or entry.name.startswith(prefixes)
    )
