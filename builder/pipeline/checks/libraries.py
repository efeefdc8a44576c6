"""The Debian packages that have the libraries which a wheel links to, or opens as it runs."""

import re
from collections.abc import Iterable, Sequence

from builder.environment.venv import PinnedWheel
from builder.errors import BuildFailure, Cause
from builder.events import Emit, ignore
from builder.pipeline.checks.model import Libraries, Subject
from builder.pipeline.context import BuildContext
from builder.pipeline.debian_packages import packages_with
from builder.records.recipe import Recipe
from builder.targets.configure import owners
from builder.targets.roots import Root
from builder.wheels.archive import open_wheel
from builder.wheels.inspection import inspect
from builder.wheels.opened import Opened, opened_libraries

_VERSIONED = re.compile(r"lib(.+)\.so\.[\d.]+")


def debian_libraries(ctx: BuildContext, subject: Subject, emit: Emit) -> Libraries:
    preparer, build, inspection = ctx.preparer, subject.build, subject.inspection
    linked, found, lacking = inspection.external_libraries, {}, {}
    if linked:
        # Most wheels need only what a root has, and then the large Contents index can wait.
        root = build.run.prepared.system.root if build else preparer.runtime_root([], emit)
        found = owners(root.path, linked)
    for soname in (name for name in linked if name not in found):
        # A library that only the build's own folder had is no namesake's in Debian.
        is_sought = _VERSIONED.fullmatch(soname) or not build
        if is_sought and (packages := preparer.contents(emit).providers("soname", soname)):
            found[soname] = packages[0].package
        else:
            lacking[soname] = has_another_version(ctx, soname, emit)
    opened = opened_libraries(subject.archive, inspection)
    for_opened = _for_opened(ctx, subject, opened, emit)
    is_unknown = opened.unnamed and not (for_opened or inspection.binaries)
    return Libraries(_worth_naming([*found.values(), *for_opened]), lacking, is_unknown)


def has_another_version(ctx: BuildContext, soname: str, emit: Emit) -> bool:
    """Say whether the target has the library of a soname that it lacks."""
    versioned = _VERSIONED.fullmatch(soname)
    return bool(versioned and ctx.preparer.contents(emit).providers("library", versioned[1]))


def _for_opened(ctx: BuildContext, subject: Subject, opened: Opened, emit: Emit) -> list[str]:
    # A local project only shares its name with Debian's.
    is_published = not subject.build or subject.build.run.prepared.plan.sdist.promised
    # Debian's Depends has what matters, but for a compiled wheel also what Debian's build links to.
    if opened != Opened() and is_published and not subject.inspection.binaries:
        project = ctx.preparer.indexes.project(subject.archive.name)
        if project and project.to_run:
            return list(project.to_run)
    return packages_with(opened, ctx.preparer, emit)


def _worth_naming(packages: Iterable[str]) -> frozenset[str]:
    """Leave out those that are on every Debian system."""
    return frozenset(packages) - {"libc6", "libgcc-s1"}


def needed_by_requirements(
    ctx: BuildContext, wheels: Sequence[PinnedWheel], root: Root, recipe: Recipe
) -> tuple[str, ...]:
    """List the packages without which build requirements would not load in a build's root."""
    if not root.lock:
        return ()
    packages: set[str] = set()
    sonames: list[str] = []
    for wheel in wheels:
        if built := wheel.pin.record:
            packages.update(built.apt_dependencies)
        elif "-linux_" in wheel.pin.filename:  # A manylinux wheel carries its libraries.
            sonames += _linked_to(ctx, wheel)
    absent = frozenset(sonames).difference(owners(root.path, sonames) if sonames else ())
    try:
        packages.update(packages_with(Opened(files=absent), ctx.preparer, ignore))
    except BuildFailure as failure:  # The build may never load them.
        if failure.cause is not Cause.INDEX_UNAVAILABLE:
            raise
    return tuple(sorted(packages - {*(package.name for package in root.lock), *recipe.apt}))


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
