"""Which Debian packages, at which versions, a wheel needs or holds a copy of."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from posixpath import basename

import msgspec

from builder.errors import BuildFailure, Cause, UsageError
from builder.events import Emit, ignore
from builder.pipeline.context import BuildContext
from builder.records.model import Wheel
from builder.targets.configure import owners
from builder.targets.debian.locks import Packages
from builder.targets.debian.python_modules import SystemModules, read_system_modules
from builder.targets.in_place import require_installed
from builder.targets.prepared import Preparer
from builder.targets.roots import Root
from builder.util.files import sha256_of
from builder.util.trees import resolve_inside
from builder.wheels.contents import library_stem
from builder.wheels.opened import Opened

_LIBRARY = re.compile(r"lib[\w.+-]+\.so[.\d]*")
_MODULE = re.compile(r"\w{1,100}", re.ASCII)


def needed_packages(ctx: BuildContext, names: Collection[str], known: Packages = ()) -> Packages:
    """Look `names` up in `known`, and else in the target's lists, where those can be had."""
    found = {package.name: package for package in known}
    if not found.keys() >= {*names} and ctx.settings.engine != "none":
        with suppress(BuildFailure):
            locks = ctx.preparer.locks
            listed = locks.runtime(locks.current(ignore), sorted(names))
            found = {package.name: package for package in listed} | found
    return tuple(found[name] for name in sorted({*names} & found.keys()))


def require_packages(ctx: BuildContext, names: Sequence[str], flag: str, emit: Emit) -> None:
    """Raise unless a board can have the packages that `flag` names."""
    if ctx.settings.engine == "none":
        require_installed(names, rust=False)
        return
    try:
        ctx.preparer.locks.runtime(ctx.preparer.locks.current(emit), names)
    except BuildFailure as failure:
        if failure.cause is not Cause.MISSING_SYSTEM_PACKAGE:
            raise
        hint = "Check the name. For another archive than Debian's, add it to a target's file."
        raise UsageError(f"{flag}: {failure.message}", hint=hint, lines=failure.lines) from None


def system_modules(ctx: BuildContext, emit: Emit) -> SystemModules:
    """Read what --system-package brings."""
    if not (names := ctx.settings.system_package):
        return SystemModules()
    return read_system_modules(ctx.preparer.runtime_root(sorted(names), emit).path, names)


def packages_with_modules(ctx: BuildContext, modules: Iterable[str], emit: Emit) -> dict[str, str]:
    """Name the Debian package of each top-level module that has one, as far as can be told."""
    found: dict[str, str] = {}
    if ctx.target.platform.python_archive or ctx.settings.engine == "none":
        return found
    with suppress(BuildFailure):  # The package lists may be out of reach.
        for module in filter(_MODULE.fullmatch, modules):
            # Debian's policy names a package after its module. The index has only compiled ones.
            if package := ctx.preparer.locks.newest(
                [f"python3-{module.lower().replace('_', '-')}"]
            ):
                found[module] = package.name
            else:
                for provider in ctx.preparer.contents(emit).providers("module", module)[:1]:
                    found[module] = provider.package
    return found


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
