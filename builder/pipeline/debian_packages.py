"""Which Debian packages, at which versions, a wheel needs or holds a copy of."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from posixpath import basename

from builder.errors import BuildFailure
from builder.events import ignore
from builder.pipeline.context import BuildContext
from builder.records.model import DebianPackage
from builder.targets.configure import owners
from builder.targets.roots import Lock, Root
from builder.util.files import sha256_of
from builder.util.trees import resolve_inside

# auditwheel changes a library that it copies, and names the copy after the original's sha256.
_LIBRARY = re.compile(r"(?P<stem>lib[\w.+-]+?)(?:-(?P<hash>[0-9a-f]{8}))?(?P<end>\.so[.\d]*)")


def needed_packages(ctx: BuildContext, names: Collection[str], known: Lock = ()) -> Lock:
    """Look `names` up in `known`, and else in the target's lists, where those can be had."""
    found = {package.name: package for package in known}
    if not found.keys() >= {*names} and ctx.preparer.engine.isolated:
        with suppress(BuildFailure):
            locks = ctx.preparer.locks
            listed = locks.runtime(locks.current(ignore), sorted(names))
            found = {package.name: package for package in listed} | found
    return tuple(found[name] for name in sorted({*names} & found.keys()))


def carried_packages(root: Root, members: Mapping[str, str]) -> Lock:
    """Find the packages of `root` whose shared libraries are among a wheel's `members`."""
    carried: set[DebianPackage] = set()
    for member, sha256 in members.items():
        if not (match := _LIBRARY.fullmatch(basename(member))):
            continue
        name = match["stem"] + match["end"]
        originals = (
            resolve_inside(root.path, str(path.relative_to(root.path)))
            for pattern in (name, f"*/{name}", f"{root.platform.triplet}/*/{name}")
            for path in (root.path / "usr/lib").glob(pattern)
        )
        for original in originals:
            if original.is_file() and sha256_of(original).startswith(match["hash"] or sha256):
                owner = owners(root.path, [original.name]).get(original.name)
                carried.update(package for package in root.lock if package.name == owner)
    return tuple(sorted(carried, key=lambda package: package.name))
