"""The last check: the whole set is installed as on the board, and each distribution imported."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

import msgspec

from builder.environment.venv import PinnedWheel
from builder.errors import BuildFailure, WarningKind
from builder.events import Emit
from builder.pipeline.checks.imports import Importing, on_a_board
from builder.pipeline.checks.libraries import has_another_version
from builder.pipeline.checks.model import unchecked
from builder.pipeline.checks.trial import try_imports
from builder.pipeline.context import BuildContext
from builder.pipeline.debian_packages import needed_packages, packages_with_modules
from builder.records.model import BuildWarning, Verdict
from builder.records.wheelhouse import Member, NeededPackage, SystemDistribution, Wheelhouse
from builder.wheels.archive import open_wheel


def check_imports(
    house: Wheelhouse, ctx: BuildContext, emit: Emit, *, named: Collection[str] = ()
) -> Iterator[tuple[Member | None, BuildWarning]]:
    """Yield what importing the members shows. `named` are those that the user asked for.

    A member gains the Debian package of each library that its import looks for.
    """
    if not house.members:
        return
    wheels = pinned_wheels(house, ctx)
    try:
        import_with = partial(
            try_imports, ctx, wheels, commands_of=named, sees_system=house.sees_system
        )
        trials = import_with(house.apt_dependencies, emit)
        packages = sorted({*house.apt_dependencies, *(p for each in trials for p in each.packages)})
        on_boards = {board: import_with(packages, emit, board=board) for board in ctx.boards}
    except BuildFailure as failure:
        if not failure.cause.transient:
            raise
        yield None, unchecked("The wheels were not imported.", failure)
        return
    for at, (member, wheel, trial) in enumerate(zip(house.members, wheels, trials, strict=True)):
        everywhere = {board: each[at] for board, each in on_boards.items()}
        if packages := sorted({p for each in (trial, *everywhere.values()) for p in each.packages}):
            found = needed_packages(ctx, packages)
            member.needs += tuple(NeededPackage.of(each.name, each) for each in found)
        if not any(each.failures or each.unloadable for each in (trial, *everywhere.values())):
            continue
        with open_wheel(wheel.wheel, wheel.pin.filename, ctx.settings) as archive:
            is_named, platform = member.name in named, ctx.target.platform
            importing = Importing(archive, platform, trial, False, is_named, member.is_built)
            found_in = packages_with_modules(ctx, importing.sought_modules, emit)
            lacking = (each.lacks for each in member.warnings if each.lacks)
            outdated = [name for name in lacking if has_another_version(ctx, name, emit)]
            importing = replace(importing, from_debian=found_in, outdated=outdated)
            warnings = [each.warning for each in importing.problems()]
            for board, booted in everywhere.items():
                warnings += on_a_board(replace(importing, trial=booted), trial, board)
        said = {each.message for each in member.warnings}
        for warning in warnings:
            if warning.kind == WarningKind.NUMPY:
                yield member, _with_numpy_versions(warning, member, house)
            elif warning.message not in said or warning.verdict is not Verdict.WARNING:
                yield member, warning


def pinned_wheels(house: Wheelhouse, ctx: BuildContext) -> list[PinnedWheel]:
    """List the members' wheels, ready to be installed."""
    return [
        PinnedWheel.of(
            member.name,
            member.version,
            member.wheel.filename,
            ctx.cache.file(member.wheel.sha256)
            or ctx.cache.add_file(house.folder / member.wheel.filename),
        )
        for member in house.members
    ]


def numpy_of(house: Wheelhouse) -> Member | SystemDistribution | None:
    debians = (each for each in house.system_distributions if each.name == "numpy")
    return house.by_name.get("numpy") or next(debians, None)


def _with_numpy_versions(warning: BuildWarning, member: Member, house: Wheelhouse) -> BuildWarning:
    if not (held := numpy_of(house)):
        return warning
    pins = member.record.build_requirements if member.record else ()
    used = next((f"NumPy {pin.version}" for pin in pins if pin.name == "numpy"), "another NumPy")
    source = "" if member.record else f"--no-binary {member.name} and "
    return msgspec.structs.replace(
        warning,
        message=f"{warning.message} It was compiled for {used}, "
        f"and the wheelhouse holds {held.version}.",
        hint=f"Constrain numpy with -c, or build it with {source}"
        f"a --build-constraint file that says numpy=={held.version}.",
    )
