"""Debian libraries that no build names: those of its requirements, and those opened at run time."""

from collections.abc import Sequence
from posixpath import basename

from builder.environment.plan import BuildPlan, Needs
from builder.environment.venv import PinnedWheel
from builder.errors import BuildFailure, Cause
from builder.events import Emit
from builder.pipeline.context import BuildContext
from builder.records.recipe import Recipe
from builder.sources.sdist import Sdist
from builder.targets.configure import owners
from builder.wheels.archive import WheelArchive, open_wheel
from builder.wheels.contents import library_stem, loaded_libraries
from builder.wheels.inspection import Inspection, inspect


def missing_libraries(
    ctx: BuildContext, plan: BuildPlan, wheels: Sequence[PinnedWheel]
) -> Needs | None:
    """Ask for the packages without which `wheels` would not load in the plan's root."""
    root = plan.system.root
    if not root.lock:
        return None
    packages: set[str] = set()
    sonames: list[str] = []
    for wheel in wheels:
        if built := wheel.pin.record:
            packages.update(built.apt_dependencies)
        elif "-linux_" in wheel.pin.filename:  # A manylinux wheel carries its libraries.
            sonames += _linked_to(ctx, wheel)
    present = owners(root.path, sonames) if sonames else {}
    if absent := [name for name in sonames if name not in present]:
        packages.update(_providers(ctx, absent))
    packages -= {*(package.name for package in root.lock), *plan.recipe.apt}
    return Needs(Recipe(apt=tuple(sorted(packages)))) if packages else None


def opened_at_run_time(
    ctx: BuildContext, sdist: Sdist, wheel: WheelArchive, inspection: Inspection, emit: Emit
) -> set[str]:
    """Name the packages with the libraries that a wheel opens through ctypes or cffi."""
    loaded = loaded_libraries(wheel)
    carried = {library_stem(basename(binary.path)) for binary in inspection.binaries}
    stems = loaded.any_version - carried
    files = {name for name in loaded.exactly if library_stem(name) not in carried}
    # Debian's Depends has what matters, but for a compiled wheel also what Debian's build links to.
    asks_debian = sdist.promised and not inspection.binaries and (stems or files or loaded.unnamed)
    project = ctx.preparer.indexes.project(sdist.name) if asks_debian else None
    if project and project.to_run:
        return set(project.to_run)
    if not (stems or files):
        return set()
    contents = ctx.preparer.contents(emit)
    found: dict[str, str] = {}
    # A name with no version comes last, since only a development package has that file.
    versioned_first = sorted(files, key=lambda name: (name.endswith(".so"), name))
    for kind, name in [
        *(("any-soname", s) for s in stems),
        *(("soname", f) for f in versioned_first),
    ]:
        for provider in contents.providers(kind, name)[:1]:
            found.setdefault(name if kind == "any-soname" else library_stem(name), provider.package)
    return set(found.values())


def _linked_to(ctx: BuildContext, wheel: PinnedWheel) -> list[str]:
    sonames = ctx.cache.load("linked-libraries", wheel.pin.sha256, list[str])
    if sonames is None:
        with (
            ctx.cache.scratch("inspect") as folder,
            open_wheel(wheel.wheel, wheel.pin.filename, ctx.settings) as archive,
        ):
            sonames = list(inspect(archive, ctx.target.platform, folder).external_libraries)
        ctx.cache.save("linked-libraries", wheel.pin.sha256, sonames)
    return sonames


def _providers(ctx: BuildContext, sonames: Sequence[str]) -> list[str]:
    try:
        contents = ctx.preparer.contents()
    except BuildFailure as failure:
        if failure.cause is not Cause.INDEX_UNAVAILABLE:
            raise
        return []  # The build may never load them.
    return [each.package for name in sonames for each in contents.providers("soname", name)[:1]]
