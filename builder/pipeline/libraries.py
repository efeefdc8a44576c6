"""The Debian libraries that a build's own requirements link to."""

from collections.abc import Sequence

from builder.environment.plan import BuildPlan, Needs
from builder.environment.venv import PinnedWheel
from builder.errors import BuildFailure, Cause
from builder.pipeline.context import BuildContext
from builder.records.recipe import Recipe
from builder.targets.configure import owners
from builder.wheels.archive import open_wheel
from builder.wheels.inspection import inspect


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
