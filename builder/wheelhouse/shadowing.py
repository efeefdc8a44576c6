"""Checks that Debian's modules still import where a wheel shadows one that they use."""

from collections.abc import Iterator

from builder.errors import WarningKind
from builder.events import Emit, Noted
from builder.pipeline.checks.imports import describe_failure
from builder.pipeline.checks.trial import try_system_modules
from builder.pipeline.context import BuildContext
from builder.records.model import BuildWarning, Verdict
from builder.records.wheelhouse import Member, Wheelhouse
from builder.targets.debian.python_modules import SystemModules
from builder.wheelhouse.imports import pinned_wheels
from builder.wheels import contents
from builder.wheels.archive import open_wheel


def check_shadowing(
    house: Wheelhouse, system: SystemModules, ctx: BuildContext, emit: Emit
) -> Iterator[tuple[Member, BuildWarning]]:
    """Yield each member that keeps one of Debian's modules from being imported."""
    shadowed = dict(_shadowed(house, system, ctx)) if system.packages else {}
    if not shadowed:
        return
    for name, member in shadowed.items():
        emit(Noted(f"{member.name} {member.version} shadows the modules of Debian's {name}."))
    users = {
        module: package
        for package in system.packages.values()
        if package.modules and package.name not in shadowed
        if system.needed_by(package) & shadowed.keys()
        for module in sorted(package.modules)
    }
    apt, wheels = house.apt_dependencies, pinned_wheels(house, ctx)
    failures = try_system_modules(ctx, [*users], wheels, apt, emit)
    # Some want a board or a display, and fail with no wheel at all.
    anyway = try_system_modules(ctx, [*failures], [], apt, emit)
    blamed = set()
    for module, failure in failures.items():
        if module in anyway and anyway[module].message == failure.message:
            continue
        suspects = sorted(system.needed_by(users[module]) & shadowed.keys())
        text = failure.message.lower()
        named = [name for name in suspects if shadowed[name].name in text]
        for name in (each for each in named or suspects if each not in blamed):
            blamed.add(name)
            member, versions = shadowed[name], system.packages[name].distributions
            pins = [f"{d.name}=={d.version}" for d in versions if d.name == member.name]
            way = f"Ask for {pins[0]}, as Debian has it" if pins else f"Do without {member.name}"
            warning = BuildWarning(
                WarningKind.NUMPY if failure.blames_numpy else WarningKind.IMPORT,
                f"It would shadow Debian's {name}, and break {users[module].name}: "
                + describe_failure(failure),
                Verdict.BROKEN,
                hint=f"{way}, or leave out --system-package and take those modules as wheels.",
            )
            yield member, warning


def _shadowed(
    house: Wheelhouse, system: SystemModules, ctx: BuildContext
) -> Iterator[tuple[str, Member]]:
    """Yield each Debian package that has a project or a module of the same name as a member."""
    for member, wheel in zip(house.members, pinned_wheels(house, ctx), strict=True):
        with open_wheel(wheel.wheel, wheel.pin.filename, ctx.settings) as archive:
            modules = contents.importable(archive.name, archive.names).outermost
        for package in system.packages.values():
            if package is system.owners.get(member.name) or package.modules.intersection(modules):
                yield package.name, member
