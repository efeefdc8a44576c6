"""Which Debian packages, at which versions, a wheel needs or holds a copy of."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from posixpath import basename

import msgspec

from builder.errors import BuildFailure, Cause, UsageError
from builder.events import Emit, ignore
from builder.pipeline.context import BuildContext
from builder.records.model import Wheel
from builder.targets.configure import owners
from builder.targets.debian.locks import Packages
from builder.targets.prepared import Preparer
from builder.targets.roots import Root
from builder.util.files import sha256_of
from builder.util.trees import resolve_inside
from builder.wheels.contents import library_stem
from builder.wheels.opened import Opened

_LIBRARY = re.compile(r"lib[\w.+-]+\.so[.\d]*")


def needed_packages(ctx: BuildContext, names: Collection[str], known: Packages = ()) -> Packages:
    """Look `names` up in `known`, and else in the target's lists, where those can be had."""
    found = {package.name: package for package in known}
    if not found.keys() >= {*names} and ctx.settings.engine != "none":
        with suppress(BuildFailure):
            locks = ctx.preparer.locks
            listed = locks.runtime(locks.current(ignore), sorted(names))
            found = {package.name: package for package in listed} | found
    return tuple(found[name] for name in sorted({*names} & found.keys()))


def named_packages(ctx: BuildContext, names: Sequence[str], flag: str, emit: Emit) -> Packages:
    """Lock a board that has the packages which `flag` names. Raise UsageError if none can."""
    try:
        return ctx.preparer.locks.runtime(ctx.preparer.locks.current(emit), names)
    except BuildFailure as failure:
        if failure.cause is not Cause.MISSING_SYSTEM_PACKAGE:
            raise
        hint = "Check the name. For another archive than Debian's, add it to a target's file."
        raise UsageError(f"{flag}: {failure.message}", hint=hint, lines=failure.lines) from None


def packages_with(libraries: Opened, preparer: Preparer, emit: Emit) -> list[str]:
    """Name a package for each library that Debian has."""
    # A name with no version comes last, since only a development package has that file.
    files = sorted(libraries.files, key=lambda name: (name.endswith(".so"), name))
    questions = [
        *(("any-soname", s) for s in sorted(libraries.stems)),
        *(("soname", f) for f in files),
    ]
    found: dict[str, str] = {}
    for kind, name in questions:
        if (stem := library_stem(name) if kind == "soname" else name) not in found:
            for provider in preparer.contents(emit).providers(kind, name)[:1]:
                found[stem] = provider.package
    return list(found.values())


def with_copied_libraries(wheel: Wheel, root: Root) -> Wheel:
    """Add to a wheel's Debian packages those whose libraries its own build copied from `root`."""
    copied: list[str] = []
    for member, sha256 in wheel.members.items():
        if _LIBRARY.fullmatch(name := basename(member)):
            originals = (
                resolve_inside(root.path, str(path.relative_to(root.path)))
                for pattern in (name, f"*/{name}", f"{root.platform.triplet}/*/{name}")
                for path in (root.path / "usr/lib").glob(pattern)
            )
            copied += (p.name for p in originals if p.is_file() and sha256_of(p) == sha256)
    names = {*wheel.debian_packages, *(owners(root.path, copied).values() if copied else ())}
    return msgspec.structs.replace(wheel, debian_packages=tuple(sorted(names)))
